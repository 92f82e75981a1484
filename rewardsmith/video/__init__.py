"""Videos and contact sheets of trained policies."""
