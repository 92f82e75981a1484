"""A reward, wrapper and policy that work without this package."""
