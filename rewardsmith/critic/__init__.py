"""Judges reward code before it is trained."""
