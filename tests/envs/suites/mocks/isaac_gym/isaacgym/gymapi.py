"""A puck on two slides in each env, with the habits of the GPU pipeline: of two writes of the state between steps
only the last counts, and bodies follow their joints only when the physics runs."""

from types import SimpleNamespace


class Gym:
    def create_sim(self, count, dt):
        import torch

        dofs, bodies = torch.zeros(count, 2, 2), torch.zeros(count, 3, 13)
        return SimpleNamespace(dofs=dofs, bodies=bodies, force=torch.zeros(count, 2), dt=dt, frames=0, written=None)

    def set_dof_state_tensor_indexed(self, sim, state, ids):
        sim.written = ids, state.view(-1, 2, 2)[ids]

    def dof_state(self, sim):
        state = sim.dofs.clone()
        if sim.written:
            state[sim.written[0]] = sim.written[1]
        return state

    def simulate(self, sim):
        sim.dofs, sim.written = self.dof_state(sim), None
        sim.dofs[..., 1] += sim.dt * (sim.force - 4 * sim.dofs[..., 1])
        sim.dofs[..., 0] += sim.dt * sim.dofs[..., 1]
        sim.bodies[:, 1, :2] = sim.dofs[..., 0]
        sim.frames += 1

    def get_frame_count(self, sim):
        return sim.frames

    def get_env(self, sim, index):
        return [("puck", ["slide_x", "slide_y"], ["rail", "disc"]), ("goal", [], ["flag"])]

    def get_actor_count(self, env):
        return len(env)

    def get_actor_handle(self, env, index):
        return index

    def get_actor_name(self, env, actor):
        return env[actor][0]

    def get_actor_dof_names(self, env, actor):
        return env[actor][1]

    def get_actor_rigid_body_names(self, env, actor):
        return env[actor][2]
