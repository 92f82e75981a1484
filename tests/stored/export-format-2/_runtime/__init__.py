"""Computes the state as it was computed in training."""
