"""A two-link reaching arm on PyBullet."""
