"""Stands in for SAPIEN on a machine without Vulkan."""
