"""Checks a reward without training it, by re-scoring stored episodes. The checks are listed in `checks`."""
