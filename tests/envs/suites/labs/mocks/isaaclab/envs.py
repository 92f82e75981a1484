"""A mock of Isaac Lab 3.0's envs, with their order of step, reward and reset."""

from types import SimpleNamespace as Names

import gymnasium as gym
import torch
from toy_lab import Toy


class _Env(Toy, gym.Env):
    running = False

    def __init__(self, cfg, **kwargs):
        if _Env.running:
            raise RuntimeError("Simulation context already exists. Cannot create a new one.")
        _Env.running = True
        super().__init__(cfg, lambda tensor: Names(torch=tensor), [1, 2, 3, 0])
        self.observation_space = self.action_space = gym.spaces.Box(-1.0, 1.0)
        self.sim = Names(forward=lambda: None)
        vars(self.scene).update(articulations={"arm": self.arm}, rigid_objects={"puck": self.puck})
        self.scene.rigid_object_collections = {}

    def close(self):
        _Env.running = False


class DirectRLEnv(_Env):
    def reset(self, seed=None, options=None):
        self._reset_idx(torch.arange(self.num_envs))
        # As several real tasks do, to spread their resets out.
        self.episode_length_buf.random_(self.max_episode_length)
        return self._compute_observations(), self.extras

    def step(self, action):
        self.move(action)
        reward = self._get_rewards()
        self.reset_the_done()
        return self._compute_observations(), reward, self.reset_terminated, self.reset_time_outs, self.extras

    def _get_rewards(self):
        return self.own_reward()

    def _compute_observations(self):
        return {"policy": self.seen()}


class _Observations:
    """Two frames. As in the real manager, all envs' histories advance together, and a reset one fills at its next."""

    def __init__(self, env):
        self._env, self._group_obs_term_delay_buffer = env, {}
        self._group_obs_term_history_buffer = {"last": torch.full((env.num_envs, 2), torch.nan)}

    def compute(self, update_history=False):
        now, history = self._env.seen(), self._group_obs_term_history_buffer
        before = torch.where(history["last"].isnan(), now, history["last"])
        if update_history:
            history["last"].copy_(now)
        return {"policy": torch.cat([now, before], dim=1)}


class ManagerBasedRLEnv(_Env):
    def __init__(self, cfg, **kwargs):
        super().__init__(cfg)
        self.observation_manager = _Observations(self)

    def reset(self, env_ids=slice(None), *, seed=None, options=None):
        self._reset_idx(env_ids)
        return self.observation_manager.compute(update_history=True), self.extras

    def step(self, action):
        self.move(action)
        reward = self.reward_manager.compute(dt=self.step_dt)
        self.reset_the_done()
        obs = self.observation_manager.compute(update_history=True)
        return obs, reward, self.reset_terminated, self.reset_time_outs, self.extras

    def _reset_idx(self, env_ids):
        super()._reset_idx(env_ids)
        self.observation_manager._group_obs_term_history_buffer["last"][env_ids] = torch.nan
