"""FetchReach from Gymnasium-Robotics."""

import gymnasium as gym
import gymnasium_robotics
import mujoco

gym.register_envs(gymnasium_robotics)
# Gymnasium-Robotics 1.4.2 compares these with NumPy integers, which MuJoCo 4.2 never finds equal.
mujoco.mjtJoint.__eq__ = lambda self, other: int(self) == int(other)


def make_env(**kwargs):
    return gym.make("FetchReach-v4", **kwargs)
