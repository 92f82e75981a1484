"""Language-model providers and what their calls cost."""
