"""Ranking results, and intervals over seeds."""
