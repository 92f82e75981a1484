import gymnasium as gym
import numpy as np
import pybullet as p

from .utils import load_config, sample_target

JOINTS, TIP = [0, 1], 2


class ReachEnv(gym.Env):
    """Drive two joint velocities so that the fingertip reaches a target."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}

    def __init__(self, config="configs/reach.yaml", render_mode=None):
        self.cfg = load_config(config)
        self.render_mode = render_mode
        p.connect(p.DIRECT)
        p.setGravity(0, 0, -9.81)
        p.setTimeStep(self.cfg["timestep"])
        self.dt = self.cfg["timestep"] * self.cfg["substeps"]
        self.arm = p.loadURDF(self.cfg["urdf"], useFixedBase=True)
        ball = p.createVisualShape(p.GEOM_SPHERE, radius=self.cfg["tolerance"], rgbaColor=[0, 0.8, 0, 1])
        self.marker = p.createMultiBody(baseVisualShapeIndex=ball)
        self.action_space = gym.spaces.Box(-1, 1, (2,), np.float32)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (10,), np.float32)

    def _obs(self):
        states = p.getJointStates(self.arm, JOINTS)
        q, qd = np.array([s[0] for s in states]), np.array([s[1] for s in states])
        self.tip = np.array(p.getLinkState(self.arm, TIP, computeForwardKinematics=True)[0][:2])
        return np.concatenate([np.cos(q), np.sin(q), qd, self.target, self.target - self.tip]).astype(np.float32)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        for joint, q in zip(JOINTS, self.cfg["home"], strict=True):
            p.resetJointState(self.arm, joint, q + self.np_random.uniform(-0.1, 0.1), 0)
        self.target = sample_target(self.np_random, **self.cfg["target"])
        p.resetBasePositionAndOrientation(self.marker, [*self.target, 0], [0, 0, 0, 1])
        self.steps = 0
        return self._obs(), {}

    def step(self, action):
        speeds = np.clip(action, -1, 1) * self.cfg["max_speed"]
        p.setJointMotorControlArray(self.arm, JOINTS, p.VELOCITY_CONTROL, targetVelocities=speeds, forces=[20, 20])
        for _ in range(self.cfg["substeps"]):
            p.stepSimulation()
        self.steps += 1
        obs = self._obs()
        distance = float(np.linalg.norm(self.target - self.tip))
        info = {"distance": distance, "is_success": distance < self.cfg["tolerance"]}
        return obs, float(info["is_success"]), False, self.steps >= self.cfg["max_steps"], info

    def render(self):
        view = p.computeViewMatrix([0.1, 0, 1.5], [0.1, 0, 0], [0, 1, 0])
        projection = p.computeProjectionMatrixFOV(50, 1, 0.1, 3)
        rgba = p.getCameraImage(160, 160, view, projection)[2]
        return np.asarray(rgba, np.uint8).reshape(160, 160, 4)[..., :3]

    def close(self):
        if p.isConnected():
            p.disconnect()
