"""Push a puck to a goal without leaving the table.

`resets` says when an env starts again: `after` the physics of the next step (as in Ant), `before` it (as in
ShadowHand), or `at_once` (as in AnymalTerrain). `fault` is Python to run when an action equals `trigger`.
"""

from types import SimpleNamespace

from isaacgym import gymapi

# isort: split
import torch


class Puck:
    device, num_obs, num_actions, control_freq_inv = "cpu", 6, 2, 2

    def __init__(self, cfg):
        self.cfg, self.num_envs, self.max_episode_length = cfg, cfg["numEnvs"], cfg["episodeLength"]
        self.gym, self.sim_params, count = gymapi.Gym(), SimpleNamespace(dt=0.05), self.num_envs
        self.sim = self.gym.create_sim(count, self.sim_params.dt)
        self.obs_buf, self.rew_buf = torch.zeros(count, 6), torch.zeros(count)
        self.reset_buf, self.progress_buf = torch.ones(count).long(), torch.zeros(count).long()
        self.dof_state = torch.zeros(count * 2, 2)
        self.dof_pos, self.dof_vel = self.dof_state.view(count, 2, 2).unbind(-1)
        self.dof_limits, self.goal_indices = torch.ones(2), torch.arange(count)
        self.rigid_body_states = self.sim.bodies
        self._goal, self.successes, self.last_pos = torch.zeros(count, 2), torch.zeros(count), torch.zeros(count, 2)
        self.goal_rot = torch.tensor([0.0, 0, 0, 1]).repeat(count, 1)
        self.extras, self.states = {}, {}

    def reset(self):
        return {"obs": self.obs_buf.clone()}

    def zero_actions(self):
        return torch.zeros(self.num_envs, self.num_actions)

    def step(self, actions):
        self.pre_physics_step(actions.clamp(-1, 1))
        for _ in range(self.control_freq_inv):
            self.gym.simulate(self.sim)
        self.post_physics_step()
        self.timeout_buf = (self.progress_buf >= self.max_episode_length - 1) & (self.reset_buf != 0)
        self.extras["time_outs"] = self.timeout_buf
        return {"obs": self.obs_buf.clamp(-5, 5)}, self.rew_buf, self.reset_buf, self.extras

    def pre_physics_step(self, actions):
        self._reset_if("before")
        self.actions = actions.clone()
        self.sim.force = 4 * actions
        if (actions == self.cfg["trigger"]).any():
            exec(self.cfg["fault"])

    def post_physics_step(self):
        self.progress_buf += 1
        self._reset_if("after")
        self.compute_observations()
        self.compute_reward(self.actions)
        self._reset_if("at_once")
        self.last_pos[:] = self.dof_pos

    def _reset_if(self, moment):
        ids = self.reset_buf.nonzero().flatten()
        if self.cfg["resets"] == moment and len(ids):
            self.dof_pos[ids], self.dof_vel[ids] = 0.4 * torch.rand(len(ids), 2) - 0.2, 0.0
            self._goal[ids] = torch.rand(len(ids), 2) - 0.5
            self.gym.set_dof_state_tensor_indexed(self.sim, self.dof_state, ids)
            self.progress_buf[ids] = self.reset_buf[ids] = 0
            self.successes[ids] = 0

    def compute_observations(self):
        self.dof_state[:] = self.gym.dof_state(self.sim).view(-1, 2)
        self.states["to_goal"] = self._goal - self.dof_pos
        self.obs_buf[:] = torch.cat([self.dof_pos, self.dof_vel, self.states["to_goal"]], dim=1)

    def compute_reward(self, actions):
        self.dist_rew = -self.states["to_goal"].norm(dim=1)
        self.successes += self.dist_rew > -0.1
        self.rew_buf[:] = self.dist_rew
        self.reset_buf[(self.dof_pos.abs() > 1).any(dim=1) | (self.progress_buf >= self.max_episode_length - 1)] = 1
