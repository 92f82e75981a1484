"""The size of an export, and what its wrapper adds to a step beyond the env, the reward and the measures."""

import importlib
import importlib.util
import json
import sys
import tempfile
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

from measuring import QUICK, ROOT, command, measure, table

PUSHER = """
goal = "Push the cylinder to the goal."
env = "Pusher-v5"

[fields]
gap = "np.linalg.norm(s.object_pos - s.goal_pos, axis=-1)"
reach = "np.linalg.norm(s.tips_arm_pos - s.object_pos, axis=-1)"

[measure]
success = "s.gap < 0.08"
score = "-s.gap"
score_by = "last"
"""
PUSHER_REWARD = """
def reward(s, prev):
    effort = np.square(s.action).sum(axis=-1)
    return {"push": 10 * (prev.gap - s.gap), "reach": -0.5 * s.reach, "effort": -0.01 * effort}
"""
EXAMPLES, OWN = ROOT / "rewardsmith/prompts/examples", ROOT / "examples/own-envs"
# The task, its reward, and a package that it needs.
CASES = {
    "Pusher-v5": ("pusher.toml", "pusher.py", "mujoco"),
    "metaworld-drawer-open": ("metaworld-drawer-open", EXAMPLES / "metaworld-drawer-open.py", "metaworld"),
    "hopper-forward": ("hopper-forward", EXAMPLES / "hopper-forward.py", "mujoco"),
    "pybullet-arm": (OWN / "pybullet-arm/task.toml", OWN / "pybullet-arm/reward.py", "pybullet"),
    "greenhouse": (OWN / "greenhouse/task.toml", OWN / "greenhouse/reward.py", "numpy"),
}
BRIEFLY = ("--steps", 1024, "--set", "critic.explore_steps=0", "--set", "train.eval_episodes=2")
STEPS = 1000 if QUICK else 10_000
# How the names begin of the wrapper's functions that hold the task's measures.
MEASURES = ("is_success", "is_failure", "step_score", "ends_episode", "rule_")


def time_steps(export: str) -> dict[str, float]:
    """Median microseconds a step: in the env, the reward and measures, the task's `expr` fields, and all else."""
    sys.path.insert(0, export)
    wrapper, spent = importlib.import_module("wrapper"), {"env": 0.0, "task": 0.0, "fields": 0.0}

    def timed(owner: Any, name: str, account: str) -> None:
        function = getattr(owner, name)

        def call(*arguments: Any) -> Any:
            began = perf_counter()
            result = function(*arguments)
            spent[account] += perf_counter() - began
            return result

        setattr(owner, name, call)

    env = wrapper.make_env()
    timed(env.env.env if type(env.env).__name__ == "InProject" else env.env, "step", "env")
    timed(wrapper.load("reward.py"), "reward", "task")
    for name in [name for name in vars(wrapper) if name.startswith((*MEASURES, "derive"))]:
        timed(wrapper, name, "task" if name.startswith(MEASURES) else "fields")
    env.reset(seed=0)
    env.action_space.seed(0)
    rows = []
    for action in [env.action_space.sample() for _ in range(STEPS)]:
        spent.update(dict.fromkeys(spent, 0.0))
        began = perf_counter()
        ends = env.step(action)[2:4]
        rows.append({"wrapper": perf_counter() - began - sum(spent.values()), **spent})
        if any(ends):
            env.reset()
    return {key: 1e6 * median(row[key] for row in rows) for key in rows[0]}


def row(name: str, folder: Path) -> list[object]:
    task, reward = (folder / each if (folder / each).exists() else each for each in CASES[name][:2])
    command("train", task, reward, *BRIEFLY, "--out", folder / f"{name}-run")
    command("export", folder / f"{name}-run", "--out", export := folder / name)
    lines = {file.name: len(file.read_bytes().splitlines()) for file in export.glob("*.py")}
    times = measure(Path(__file__).resolve(), "--time", export, *["--quick"] * QUICK).output
    return [
        name,
        sum(lines.values()),
        lines["wrapper.py"],
        *(f"{times[key]:.0f}" for key in ("wrapper", "fields", "task", "env")),
    ]


if __name__ == "__main__" and "--time" in sys.argv:
    print(json.dumps(time_steps(sys.argv[2])))
elif __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        Path(temporary, "pusher.toml").write_text(PUSHER)
        Path(temporary, "pusher.py").write_text(PUSHER_REWARD)
        rows = [row(name, Path(temporary)) for name, case in CASES.items() if importlib.util.find_spec(case[2])]
    times = ["Wrapper, µs a step", "Field expressions", "Reward and measures", "Env"]
    table(["Task", "Lines of Python", "In wrapper.py", *times], rows)
