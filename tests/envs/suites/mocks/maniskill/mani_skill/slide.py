"""A hand drags a cube to a mark. It keeps BaseEnv's order: act, count, evaluate, observe, reward, and never reset.

Like the real one it writes its tensors in place, ends on success, and rebuilds its scene if `reconfiguration_freq`.
"""

from types import SimpleNamespace

import gymnasium as gym
import torch
from sapien.render import RenderMaterial


def body(count, kind="dynamic", name=""):
    pose = SimpleNamespace(p=torch.zeros(count, 3), q=torch.eye(4)[:1].repeat(count, 1))
    speeds = {"linear_velocity": torch.zeros(count, 3), "angular_velocity": torch.zeros(count, 3)}
    return SimpleNamespace(
        name=name, px_body_type=kind, pose=pose, get_net_contact_forces=lambda: torch.zeros(count, 3), **speeds
    )


def cannot_grasp(actor):
    raise NotImplementedError


class Slide:
    control_timestep, device = 0.05, torch.device("cpu")
    single_action_space = gym.spaces.Box(-1.0, 1.0, (2,))

    def __init__(self, num_envs, obs_mode, sim_backend, render_backend, reconfiguration_freq=0):
        if sim_backend == "cpu" and num_envs > 1:
            raise RuntimeError("The CPU backend has one env.")
        self.num_envs, self.obs_mode, self.rebuilds = num_envs, obs_mode, reconfiguration_freq
        self.elapsed_steps, self.evaluations, self.rewards = torch.zeros(num_envs, dtype=torch.int32), 0, 0
        self._build()

    def _build(self):
        count = self.num_envs
        RenderMaterial(base_color=[1, 0, 0, 1]).set_roughness(0.5)
        self.cube, self.mark, hand = body(count), body(count, "kinematic"), body(count, name="hand")
        robot = SimpleNamespace(
            max_dof=2,
            active_joints=[SimpleNamespace(name="along"), SimpleNamespace(name="across")],
            links=[body(count, name="base"), hand],
            qpos=hand.pose.p[:, :2],
            qvel=hand.linear_velocity[:, :2],
        )
        self.agent = SimpleNamespace(robot=robot, tcp=hand, is_grasping=cannot_grasp)
        actors = {"floor": body(1, "static"), "cube": self.cube, "the mark": self.mark}
        self.scene = SimpleNamespace(state_dict_registry=SimpleNamespace(actors=actors, articulations={"arm": robot}))

    def reset(self, seed=None, options=None):
        ids = (options or {}).get("env_idx", torch.arange(self.num_envs))
        if self.rebuilds:
            self._build()
        draws = None if seed is None else torch.Generator().manual_seed(seed)
        self.cube.pose.p[ids], self.agent.tcp.pose.p[ids], self.elapsed_steps[ids] = 0.0, 0.0, 0
        self.mark.pose.p[ids, 0] = 0.3 + 0.1 * torch.rand(len(ids), generator=draws)
        info = self.get_info()
        return self._observe(info), {**info, "reconfigure": False}

    def step(self, action):
        for moved in (self.cube, self.agent.tcp):
            moved.linear_velocity[:, :2] = 2 * action
            moved.pose.p += self.control_timestep * moved.linear_velocity
        self.elapsed_steps += 1
        info = self.get_info()
        obs = self._observe(info)
        reward = self.get_reward(obs=obs, action=action, info=info)
        return obs, reward, info["success"] | info["fail"], torch.zeros(self.num_envs, dtype=torch.bool), info

    def get_info(self):
        self.evaluations += 1
        gap, off = (self.mark.pose.p - self.cube.pose.p).norm(dim=1), self.cube.pose.p[:, 1].abs() > 0.45
        return {"elapsed_steps": self.elapsed_steps, "success": gap < 0.06, "fail": off, "step": gap, "note": "text"}

    def get_reward(self, obs, action, info):
        self.rewards += 1
        return 1 - info["step"]

    def _get_obs_extra(self, info):
        return {"to_mark": self.mark.pose.p - self.cube.pose.p}

    def _observe(self, info):
        return torch.cat([self.agent.robot.qpos, *self._get_obs_extra(info).values()], dim=1)

    def close(self):
        self.scene = self.agent = None
