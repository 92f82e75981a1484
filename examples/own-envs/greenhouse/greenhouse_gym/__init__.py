from gymnasium.envs.registration import register

register("Greenhouse-v0", entry_point="greenhouse_gym.env:make_env", max_episode_steps=48)
