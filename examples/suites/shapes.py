"""Two Isaac Lab tasks built from primitive shapes. They fetch no assets, and run on Newton without Isaac Sim."""

import gymnasium as gym
import isaaclab.envs.mdp as mdp
import isaaclab.sim as sim_utils
import torch
from isaaclab.actuators import ImplicitActuatorCfg
from isaaclab.assets import ArticulationCfg
from isaaclab.envs import DirectRLEnv, DirectRLEnvCfg, ManagerBasedRLEnvCfg
from isaaclab.managers import (
    EventTermCfg,
    ObservationGroupCfg,
    ObservationTermCfg,
    RewardTermCfg,
    SceneEntityCfg,
    TerminationTermCfg,
)
from isaaclab.scene import InteractiveSceneCfg
from isaaclab.utils import configclass
from isaaclab_newton.physics import MJWarpSolverCfg, NewtonCfg

HINGE = SceneEntityCfg("robot", joint_names=["hinge"])


@sim_utils.clone
def spawn_cartpole(path, cfg, translation=None, orientation=None, **kwargs):
    """A fixed rail, a cart that slides along x, and a pole of 1 m on the cart."""
    from pxr import UsdGeom, UsdPhysics

    root = sim_utils.create_prim(path, "Xform", translation=translation, orientation=orientation)
    stage = root.GetStage()
    UsdPhysics.ArticulationRootAPI.Apply(root)
    for name, mass, height, inertia in (("rail", 1.0, 0.0, 0.01), ("cart", 1.0, 0.0, 0.01), ("pole", 0.1, 0.5, 0.008)):
        body = sim_utils.create_prim(f"{path}/{name}", "Xform", translation=(0.0, 0.0, height))
        UsdGeom.Sphere.Define(stage, f"{path}/{name}/shape").CreateRadiusAttr(0.05)
        UsdPhysics.RigidBodyAPI.Apply(body)
        UsdPhysics.MassAPI.Apply(body).CreateMassAttr(mass)
        UsdPhysics.MassAPI(body).CreateDiagonalInertiaAttr((inertia,) * 3)
    UsdPhysics.FixedJoint.Define(stage, f"{path}/anchor").CreateBody1Rel().SetTargets([f"{path}/rail"])
    for kind, name, axis, parent, child, offset in (
        (UsdPhysics.PrismaticJoint, "slider", "X", "rail", "cart", 0.0),
        (UsdPhysics.RevoluteJoint, "hinge", "Y", "cart", "pole", -0.5),
    ):
        joint = kind.Define(stage, f"{path}/{name}")
        joint.CreateAxisAttr(axis)
        joint.CreateBody0Rel().SetTargets([f"{path}/{parent}"])
        joint.CreateBody1Rel().SetTargets([f"{path}/{child}"])
        joint.CreateLocalPos1Attr((0.0, 0.0, offset))
    return root


@configclass
class Scene(InteractiveSceneCfg):
    robot = ArticulationCfg(
        prim_path="{ENV_REGEX_NS}/Robot",
        spawn=sim_utils.SpawnerCfg(func=spawn_cartpole),
        init_state=ArticulationCfg.InitialStateCfg(pos=(0.0, 0.0, 2.0)),
        actuators={"motor": ImplicitActuatorCfg(joint_names_expr=["slider"], stiffness=0.0, damping=2.0)},
    )


def newton():
    return sim_utils.SimulationCfg(dt=0.02, render_interval=2, physics=NewtonCfg(solver_cfg=MJWarpSolverCfg()))


@configclass
class ParkCfg(DirectRLEnvCfg):
    decimation, episode_length_s = 2, 2.0
    action_space, observation_space = 1, 3
    sim = newton()
    scene = Scene(num_envs=16, env_spacing=8.0)


class Park(DirectRLEnv):
    """A direct task: bring the cart to `goal`, which is drawn anew for each episode."""

    def __init__(self, cfg, **kwargs):
        super().__init__(cfg, **kwargs)
        self.robot = self.scene["robot"]
        self.goal = torch.zeros(self.num_envs, device=self.device)

    def _pre_physics_step(self, actions):
        self.force = 10.0 * actions.clamp(-1.0, 1.0)

    def _apply_action(self):
        self.robot.set_joint_effort_target_index(target=self.force, joint_ids=[0])

    def _cart(self):
        return self.robot.data.joint_pos.torch[:, 0], self.robot.data.joint_vel.torch[:, 0]

    def _get_observations(self):
        return {"policy": torch.stack([*self._cart(), self.goal], dim=1)}

    def _get_rewards(self):
        return -(self._cart()[0] - self.goal).abs()

    def _get_dones(self):
        return self._cart()[0].abs() > 3.0, self.episode_length_buf >= self.max_episode_length

    def _reset_idx(self, env_ids):
        super()._reset_idx(env_ids)
        still = torch.zeros(len(env_ids), 2, device=self.device)
        self.robot.write_joint_position_to_sim_index(position=still, env_ids=env_ids)
        self.robot.write_joint_velocity_to_sim_index(velocity=still, env_ids=env_ids)
        self.goal[env_ids] = 3.0 * torch.rand(len(env_ids), device=self.device) - 1.5


@configclass
class BalanceCfg(ManagerBasedRLEnvCfg):
    """A manager-based task: keep the pole up. The policy sees the last two frames."""

    @configclass
    class Actions:
        push = mdp.JointEffortActionCfg(asset_name="robot", joint_names=["slider"], scale=10.0)

    @configclass
    class Observations:
        @configclass
        class Policy(ObservationGroupCfg):
            history_length = 2
            positions = ObservationTermCfg(func=mdp.joint_pos_rel)
            velocities = ObservationTermCfg(func=mdp.joint_vel_rel)

        policy = Policy()

    @configclass
    class Events:
        start = EventTermCfg(
            func=mdp.reset_joints_by_offset,
            mode="reset",
            params={"position_range": (-0.1, 0.1), "velocity_range": (-0.1, 0.1)},
        )

    @configclass
    class Rewards:
        alive = RewardTermCfg(func=mdp.is_alive, weight=1.0)

    @configclass
    class Terminations:
        time_out = TerminationTermCfg(func=mdp.time_out, time_out=True)
        fallen = TerminationTermCfg(
            func=mdp.joint_pos_out_of_manual_limit, params={"asset_cfg": HINGE, "bounds": (-0.6, 0.6)}
        )

    decimation, episode_length_s = 2, 4.0
    sim = newton()
    scene = Scene(num_envs=16, env_spacing=8.0)
    actions, observations, events = Actions(), Observations(), Events()
    rewards, terminations = Rewards(), Terminations()


gym.register("Shapes-Park-Direct", Park, kwargs={"env_cfg_entry_point": ParkCfg})
gym.register("Shapes-Balance", "isaaclab.envs:ManagerBasedRLEnv", kwargs={"env_cfg_entry_point": BalanceCfg})
