"""Proposes reward code: by a language model, by a built-in search, or by tuning constants."""
