import gymnasium as gym
from toy_lab import config

for id, kind in {"Toy-Direct": "DirectRLEnv", "Toy-Managed": "ManagerBasedRLEnv"}.items():
    gym.register(id, f"isaaclab.envs:{kind}", kwargs={"env_cfg_entry_point": config})


def parse_env_cfg(task_name, overrides=()):
    made = gym.spec(task_name).kwargs["env_cfg_entry_point"]()
    made.gain *= 2 if "presets=strong" in overrides else 1
    return made
