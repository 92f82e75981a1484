"""Task files and their settings."""
