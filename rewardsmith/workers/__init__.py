"""Confined processes that run envs and generated code."""
