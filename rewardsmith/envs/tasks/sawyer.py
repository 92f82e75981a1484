"""A Meta-World v3 task as an ordinary Gymnasium env. Exports copy this file, so it stands alone."""

import pickle
from typing import Any

import gymnasium as gym
import mujoco
import numpy as np

# Meta-World pins an old MuJoCo, but runs on the current one.
INSTALL = "pip install --no-deps metaworld==3.1.2"
HORIZON = 500
FRAME = 18  # entries that describe one moment: the hand, the gripper and two objects
# The least distance in x and y, in m, at which the benchmark will start a task's object from its goal.
CLEARANCES = {
    **dict.fromkeys(("assembly", "disassemble", "peg-insert-side", "shelf-place", "stick-pull", "stick-push"), 0.1),
    **dict.fromkeys(("basketball", "coffee-pull", "coffee-push", "hand-insert", "pick-out-of-hole", "soccer"), 0.15),
    **dict.fromkeys(("pick-place", "pick-place-wall", "push", "push-back", "push-wall"), 0.15),
    **dict.fromkeys(("reach", "reach-wall", "sweep-into"), 0.15),
    "box-close": 0.25,
}
# Points that matter to a task and are not observed, by their key in `info`. Each is the middle of some sites or geoms.
FINGERTIPS = {"fingertips_pos": ("site", ["leftEndEffector", "rightEndEffector"])}
POINTS = {
    "assembly": {"ring_pos": ("site", ["RoundNut"])},
    "disassemble": {"ring_pos": ("site", ["RoundNut"])},
    "hammer": {"hammer_head_pos": ("geom", ["HammerHead"])},
    "peg-insert-side": {"peg_head_pos": ("site", ["pegHead"])},
    "reach": FINGERTIPS,
    "reach-wall": FINGERTIPS,
    "stick-pull": {"stick_end_pos": ("site", ["stick_end"])},
    "stick-push": {"stick_end_pos": ("site", ["stick_end"])},
}


class Sawyer(gym.Env):
    """Draws a new layout from its own generator at each reset, and observes the goal.

    The observation is the benchmark's: this step's frame, the last step's, and the goal. So is the reward.
    `info` holds `success`, the task's `POINTS`, and `gripped` where success depends on it. The benchmark's other keys
    are terms of that reward.
    The MuJoCo model stays inside `benchmark`, or its hundreds of named parts would all become fields.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 80}  # noqa: RUF012

    def __init__(self, name: str, render_mode: str | None = None, width: int = 480, height: int = 480) -> None:
        try:
            import metaworld  # type: ignore[import-untyped,import-not-found,unused-ignore]
        except ModuleNotFoundError as error:
            if error.name != "metaworld":
                raise
            raise ImportError(f"Meta-World is not installed. Run: {INSTALL}") from None
        if name not in (names := [known.removesuffix("-v3") for known in metaworld.ALL_V3_ENVIRONMENTS]):
            raise ValueError(f"There is no task `{name}`. Choose from {', '.join(sorted(names))}.")
        self.name, self.render_mode = name, render_mode
        self.points, self.senses_grip = POINTS.get(name, {}), name == "stick-push"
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
        return benchmark._get_obs(), self._info(False)

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.benchmark.step(np.asarray(action, np.float32))
        return obs, float(reward), terminated, truncated, self._info(bool(info["success"]))

    def render(self) -> Any:
        return self.benchmark.render()

    def close(self) -> None:
        self.benchmark.close()

    def _info(self, success: bool) -> dict[str, Any]:
        info: dict[str, Any] = {"success": success}
        for key, (kind, names) in self.points.items():
            info[key] = sum(getattr(self.benchmark.data, kind)(name).xpos for name in names) / len(names)
        if self.senses_grip:
            info["gripped"] = bool(self.benchmark.touching_main_object)
        return info

    def _draw_layout(self) -> np.ndarray:
        """Where the object starts, and then the goal if that varies too."""
        space = self.benchmark._random_reset_space
        while True:
            layout = self.np_random.uniform(space.low, space.high)
            if self.name not in CLEARANCES:
                return layout
            goal = layout[3:5] if self.name != "sweep-into" else self.benchmark.goal[:2]
            # Given a layout that it rejects, the benchmark's reset would never return.
            if np.linalg.norm(layout[:2] - goal) >= CLEARANCES[self.name]:
                return layout

    def _lay_out(self, layout: np.ndarray) -> None:
        data = {"env_cls": type(self.benchmark), "rand_vec": layout, "partially_observable": False}
        self.benchmark.set_task(self._task_type(f"{self.name}-v3", pickle.dumps(data)))


def make(name: str, **options: Any) -> gym.Env:
    """`name` is the benchmark's, without `-v3`; the options are `render_mode`, `width` and `height`."""
    return gym.wrappers.TimeLimit(Sawyer(name, **options), HORIZON)
