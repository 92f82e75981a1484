"""Stands in for ManiSkill."""
