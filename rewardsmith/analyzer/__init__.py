"""Turns training records into feedback."""
