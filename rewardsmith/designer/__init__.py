"""Proposes reward code."""
