"""Reward code: its contract, the barriers that it passes, and how its terms are combined."""
