"""Checks a reward on stored episodes, and searches for its exploit. The checks are listed in `checks`."""
