"""A mock of mjlab 1.6's env, with its order of step, reward, events and reset."""

import torch
from toy_lab import Toy

DRIFT = 0.001


class ManagerBasedRlEnv(Toy):
    def __init__(self, cfg, device):
        super().__init__(cfg, lambda tensor: tensor, [0, 1, 2, 3])
        vars(self.scene).update(entities={"arm": self.arm, "puck": self.puck})
        self.scene.entities["terrain"] = self.scene.terrain

    def reset(self, *, seed=None, env_ids=None, options=None):
        self._reset_idx(torch.arange(self.num_envs) if env_ids is None else env_ids)
        return {"actor": self.seen()}, self.extras

    def step(self, action):
        self.move(action)
        reward = self.reward_manager.compute(dt=self.step_dt)
        self.reset_the_done()
        # Commands move on after the reward.
        self.goal += DRIFT
        return {"actor": self.seen()}, reward, self.reset_terminated, self.reset_time_outs, self.extras
