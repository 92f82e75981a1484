"""Stands in for NVIDIA's package, which cannot be installed from a registry. It runs under Python 3.8 too."""

import sys

if "torch" in sys.modules:
    raise ImportError("isaacgym has to be imported before torch.")
print("Loading the bindings, noisily")
