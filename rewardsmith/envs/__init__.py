"""Simulators behind one protocol, and the bundled tasks."""
