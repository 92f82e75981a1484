"""Explains how a training went, as feedback for the next round."""
