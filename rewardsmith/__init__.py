"""Turn a goal in words and an RL environment into a reward function, a policy and evidence."""
