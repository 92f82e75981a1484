"""The scene and managers under both mocks: a puck that is pushed along x towards a goal, and a one-joint arm.

Like the real simulators, it reuses its buffers, spreads its envs over a grid and draws from torch's global generator.
"""

from types import SimpleNamespace as Names

import torch

EDGE = 1.0
TURNED = (0.8, 0.0, 0.0, 0.6)  # w, x, y, z


def config():
    return Names(
        seed=None, episode_length_s=2.0, scene=Names(num_envs=4096), sim=Names(device="cuda:0"), gain=0.1, stages=0
    )


class Data:
    """`wrap` and `order` are how the simulator hands out arrays and quaternions."""

    def __init__(self, env, wrap, order):
        self._env, self._wrap, self._order = env, wrap, order

    def __getattr__(self, name):
        env, value = self._env, self._env.buffers.setdefault(name, torch.zeros(self._env.num_envs, 3))
        if "quat" in name:
            value = torch.tensor(TURNED)[self._order].expand(env.num_envs, 4)
        elif name.endswith("pos_w"):
            value.copy_(env.scene.env_origins)[:, 0] += env.x
        elif name in ("joint_pos", "joint_vel", "qfrc_actuator", "applied_effort"):
            value = env.x[:, None]
        return self._wrap(value[:, None] if name.startswith("body") else value)


class Terrain:
    """Its levels lie side by side along y."""

    def __init__(self, env):
        self.terrain_origins = torch.arange(50.0)[:, None, None] * torch.tensor([0.0, 7.0, 0.0])
        self.terrain_levels, self.terrain_types = torch.zeros(2, env.num_envs, dtype=torch.long)
        self.env_origins = env.scene.env_origins.zero_()

    def update_env_origins(self, env_ids, move_up, move_down):
        self.terrain_levels[env_ids] = (self.terrain_levels[env_ids] + 1 * move_up).clamp(max=49)
        self.env_origins[env_ids] = self.terrain_origins[self.terrain_levels[env_ids], self.terrain_types[env_ids]]


class Toy:
    def __init__(self, cfg, wrap, order):
        torch.manual_seed(cfg.seed or 0)
        self.cfg, self.num_envs, self.step_dt, self.device = cfg, cfg.scene.num_envs, 0.1, "cpu"
        self.max_episode_length = round(cfg.episode_length_s / self.step_dt)
        self.single_action_space = Names(shape=(1,), low=-torch.inf, high=torch.inf)
        self.x, self.goal = torch.zeros(self.num_envs), torch.zeros(self.num_envs)
        self.episode_length_buf = torch.zeros(self.num_envs, dtype=torch.long)
        self.buffers, self.extras, self.rewards_run = {}, {}, 0
        data = Data(self, wrap, order)
        common = {"data": data, "site_names": (), "is_fixed_base": False, "is_articulated": False}
        self.puck = Names(**common)
        self.arm = Names(**common, joint_names=["elbow"], body_names=["hand"], actuators=data)
        self.arm.is_fixed_base = self.arm.is_articulated = True
        self.scene = Names(env_origins=torch.arange(self.num_envs)[:, None] * torch.tensor([5.0, 7.0, 0.0]), sensors={})
        pose = torch.cat([torch.ones(3), torch.tensor(TURNED)[order]]).expand(self.num_envs, 7)
        terms = {"target": Names(command=self.goal[:, None]), "hand": Names(command=pose, pose_command_b=pose)}
        terms["joints"] = Names(command=torch.arange(7.0).expand(self.num_envs, 7), pose_of_joints=None)
        self.command_manager = Names(active_terms=list(terms), get_term=terms.get)
        self.reward_manager = Names(compute=lambda dt: self.own_reward())
        # With `stages`, each episode that is played moves an env up a level of terrain, and `stage` follows the steps.
        self.common_step_counter, self.stage = 0, torch.zeros(self.num_envs)
        self.curriculum_manager = Names(active_terms=["terrain", "stage"] if cfg.stages else [])
        self.scene.terrain = Terrain(self) if cfg.stages else Names(terrain_origins=None)

    @property
    def unwrapped(self):
        return self

    def own_reward(self):
        self.rewards_run += 1
        return -(self.x - self.goal).abs()

    def move(self, action):
        self.x += self.cfg.gain * action[:, 0].clamp(-1, 1)
        self.episode_length_buf += 1
        self.common_step_counter += 1
        self.reset_terminated = self.x.abs() > EDGE
        self.reset_time_outs = self.episode_length_buf >= self.max_episode_length
        self.reset_buf = self.reset_terminated | self.reset_time_outs

    def reset_the_done(self):
        if len(ids := self.reset_buf.nonzero().squeeze(-1)):
            self._reset_idx(ids)

    def _reset_idx(self, env_ids):
        if self.cfg.stages:
            self.scene.terrain.update_env_origins(env_ids, self.episode_length_buf[env_ids] > 5, None)
            self.stage[env_ids] = float(self.common_step_counter)
        self.x[env_ids] = 0.1 * torch.rand_like(self.x[env_ids])
        self.goal[env_ids] = 0.5 + 0.2 * torch.rand_like(self.x[env_ids])
        self.episode_length_buf[env_ids] = 0

    def seen(self):
        return torch.stack([self.x, self.goal], dim=1)

    def close(self):
        pass
