"""The Jinja2 templates that are sent to language models."""
