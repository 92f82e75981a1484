"""What jobs produce and store: episodes, metrics, policies and the description of an env."""
