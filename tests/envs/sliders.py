"""A body on a rail, as people write MuJoCo envs by hand and as dm_control holds one."""

from types import SimpleNamespace

import gymnasium as gym
import mujoco
import numpy as np

XML = """<mujoco><option timestep="0.004"/><worldbody>{}
<body name="cart" pos="0 0 1"><joint name="rail" type="slide" axis="1 0 0"/><geom size="0.1"/></body>
</worldbody></mujoco>"""


class Slider(gym.Env):
    observation_space = gym.spaces.Dict(cart_pos=gym.spaces.Box(-np.inf, np.inf, (1,)))
    action_space = gym.spaces.Box(-1.0, 1.0, (1,))

    def __init__(self, substeps=5, **attributes):
        self.substeps = substeps
        vars(self).update(attributes)
        self.build()

    def build(self, extra=""):
        self.model = mujoco.MjModel.from_xml_string(XML.format(extra))
        self.data = mujoco.MjData(self.model)

    def state(self):
        return self.model, self.data

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        mujoco.mj_resetData(*self.state())
        self.state()[1].qvel[0] = 1.0
        return {"cart_pos": np.float32([-7.0])}, {}

    def step(self, action):
        mujoco.mj_step(*self.state(), self.substeps)
        return {"cart_pos": np.float32([-7.0])}, 0.0, False, False, {}


class Composed(Slider):
    """Has a new model after each reset. As a `maze`, that has other parts."""

    maze = False

    def build(self, extra=""):
        model = mujoco.MjModel.from_xml_string(XML.format(extra))
        self.physics = SimpleNamespace(model=SimpleNamespace(ptr=model), data=SimpleNamespace(ptr=mujoco.MjData(model)))

    def state(self):
        return self.physics.model.ptr, self.physics.data.ptr

    def reset(self, *, seed=None, options=None):
        self.build('<geom size="0.1" pos="0 5 0"/>' * ((seed or 0) % 3 if self.maze else 0))
        return super().reset(seed=seed)
