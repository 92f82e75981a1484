"""Trains and evaluates policies."""
