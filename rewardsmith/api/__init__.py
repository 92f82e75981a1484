"""The Python API. Each command is one function here; the package exports them."""
