"""A Meta-World v3 task as an ordinary Gymnasium env. Exports copy this file, so it stands alone."""

import pickle
from typing import Any

import gymnasium as gym
import mujoco
import numpy as np

# Meta-World pins an old MuJoCo, but runs on the current one.
INSTALL = "pip install --no-deps metaworld==3.1.2"
NAMES = (
    "button-press",
    "door-close",
    "door-unlock",
    "drawer-close",
    "drawer-open",
    "handle-press",
    "handle-press-side",
    "sweep-into",
    "window-close",
    "window-open",
)
HORIZON = 500
FRAME = 18  # entries that describe one moment: the hand, the gripper and two objects
SWEEP_CLEARANCE = 0.15  # m from the hole, within which the benchmark never starts the block


class Sawyer(gym.Env):
    """Draws a new layout from its own generator at each reset, and observes the goal.

    The observation is the benchmark's: this step's frame, the last step's, and the goal. So is the reward.
    `info` holds only `success`, since the benchmark's other keys are terms of that reward.
    The MuJoCo model stays inside `benchmark`, or its hundreds of named parts would all become fields.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 80}  # noqa: RUF012

    def __init__(self, name: str, render_mode: str | None = None, width: int = 480, height: int = 480) -> None:
        if name not in NAMES:
            raise ValueError(f"There is no task `{name}`. Choose from {', '.join(NAMES)}.")
        try:
            import metaworld  # type: ignore[import-untyped,import-not-found,unused-ignore]
        except ModuleNotFoundError as error:
            if error.name != "metaworld":
                raise
            raise ImportError(f"Meta-World is not installed. Run: {INSTALL}") from None
        self.name, self.render_mode = name, render_mode
        self._task_type: Any = metaworld.Task
        kind: Any = metaworld.ALL_V3_ENVIRONMENTS[f"{name}-v3"]
        self.benchmark = kind(render_mode=render_mode, width=width, height=height)
        # The benchmark clips the goal that it shows to this space, and in some tasks the true goal lies outside.
        self.benchmark.goal_space = gym.spaces.Box(-np.inf, np.inf, (3,), np.float64)
        self._lay_out(self.benchmark._random_reset_space.low)
        self.observation_space = self.benchmark.sawyer_observation_space
        self.action_space = self.benchmark.action_space
        self.dt = self.benchmark.dt
        if render_mode:
            view = {"lookat": np.array([0.0, 0.7, 0.1]), "distance": 1.3, "azimuth": 135.0, "elevation": -30.0}
            self.benchmark.mujoco_renderer.default_cam_config = view

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._lay_out(self._draw_layout())
        benchmark = self.benchmark
        benchmark.reset()
        # Its first observation can predate the layout: window-close would show the window already shut.
        mujoco.mj_forward(benchmark.model, benchmark.data)
        benchmark._prev_obs = benchmark._get_obs()[:FRAME]
        return benchmark._get_obs(), {"success": False}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.benchmark.step(np.asarray(action, np.float32))
        return obs, float(reward), terminated, truncated, {"success": bool(info["success"])}

    def render(self) -> Any:
        return self.benchmark.render()

    def close(self) -> None:
        self.benchmark.close()

    def _draw_layout(self) -> np.ndarray:
        space = self.benchmark._random_reset_space
        while True:
            layout = self.np_random.uniform(space.low, space.high)
            # Given a layout that it rejects, the benchmark's reset would never return.
            if self.name != "sweep-into" or np.linalg.norm(layout[:2] - self.benchmark.goal[:2]) >= SWEEP_CLEARANCE:
                return layout

    def _lay_out(self, layout: np.ndarray) -> None:
        data = {"env_cls": type(self.benchmark), "rand_vec": layout, "partially_observable": False}
        self.benchmark.set_task(self._task_type(f"{self.name}-v3", pickle.dumps(data)))


def make(name: str, **options: Any) -> gym.Env:
    """`name` is one of `NAMES`; the options are `render_mode`, `width` and `height`."""
    return gym.wrappers.TimeLimit(Sawyer(name, **options), HORIZON)
