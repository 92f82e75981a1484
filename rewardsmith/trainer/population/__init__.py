"""PPO in torch for many policies at once, each with its own slice of one batch of envs."""
