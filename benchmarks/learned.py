"""Each method that blends or learns its reward, beside its control: `learned.py [ARM ...]`.

Finished arms are kept. Those that a model labels wait for replies through `manual`.
"""

import sys
from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from measuring import ROOT, table

import rewardsmith

KEPT, SEEDS = ROOT / "runs/benchmarks/learned", 3
ANGLE = {"expr": "s.obs[:, 2]", "about": "tilt of the pole", "unit": "rad"}
# Each task, and the settings that all its arms share.
TASKS = {
    "puck": (ROOT / "tests/cases/task.toml", {"steps": 60_000}),
    "DoorKey 8x8": ("minigrid-doorkey", {"steps": 150_000, "env_kwargs.size": 8}),
    "DoorKey 10x10": ("minigrid-doorkey", {"steps": 300_000}),
    "Reacher": (
        {
            "goal": "Keep the fingertip on the target.",
            "env": "Reacher-v5",
            "fields": {"gap": {"expr": "np.linalg.norm(s.obs[:, 8:10], axis=-1)"}},
            "measure": {"score": "-s.gap", "score_by": "sum"},
        },
        {"steps": 60_000},
    ),
    "CartPole": (
        {
            "goal": "Keep the pole up.",
            "env": "CartPole-v1",
            "horizon": 200,
            "fields": {"angle": ANGLE},
            "measure": {"success": "~s.terminated", "success_when": "always"},
        },
        {"steps": 40_000},
    ),
    "MountainCar": (
        {"goal": "Reach the flag.", "env": "MountainCar-v0", "measure": {"success": "s.obs[:, 0] >= 0.5"}},
        {"steps": 60_000},
    ),
    "Pendulum": (
        {
            "goal": "Swing the red rod up, and hold it pointing straight up from its black pivot.",
            "env": "Pendulum-v1",
            "measure": {"score": "s.obs[:, 0]", "score_by": "mean"},
        },
        {"steps": 100_000, "gamma": 0.95},
    ),
    "hopper-forward": ("hopper-forward", {"steps": 150_000}),
    "ant-wave-leg": ("ant-wave-leg", {"steps": 60_000}),
    "craftax-wood": ("craftax-wood", {"steps": 30_000}),
}
# Whether a part should join `default`: a model's reward with it and without, on tasks that had no say in the part.
# The budgets are too small for the reward alone to be sure. A part joins if it is ahead on every task.
JOINING = {
    "alone": {},
    "e3b": {"parts.novelty": "e3b"},
    "alignment": {"parts.reward_model": "alignment"},
    "redistribution": {"parts.reward_model": "redistribution"},
}
# `alignment` was ahead by one failed seed on two tasks, and by under 0.01 on the third. So it is tried again on other
# seeds, and joins if it is ahead on every task there too, with a paired interval over all of them that excludes 0.
AGAIN = {f"{part}-again": JOINING[part] | {"seed": SEEDS, "seeds": 8} for part in ("alone", "alignment")}
PROGRESS = "prev.distance - s.distance"
FARMABLE = f'"outcome": {PROGRESS} + s.success, "hurry": 20 * np.maximum({PROGRESS}, 0)'
EFFORT = "0.5 * np.mean(s.action**2, axis=-1)"
FACTORS = '"gap": s.gap, "speed": np.abs(s.obs[:, 6:8]).sum(axis=-1), "effort": (s.action**2).sum(axis=-1)'
AT_THE_END = """MEMORY = {"score": 0.0}

def reward(s, prev, mem):
    mem.score = mem.score - s.gap
    return {"score": mem.score * s.truncated}
"""
HINTS = '"outcome": 1.0 * s.success, "helpful": -5 * np.abs(s.angle), "reversed": 30 * np.abs(s.angle) - 6'
SUCCESS = '"outcome": 1.0 * s.success'
ROCKING = "def guide(s):\n    return np.where(s.obs[:, 1] > 0, 2, 0)\n"
ROD = {"parts.wanted": "a red rod pointing straight up", "parts.unwanted": "a red rod hanging straight down"}


class Arm(NamedTuple):
    """`reward` is a baseline, whole code, or the entries of the terms. `guide` is code, or another arm."""

    task: str
    reward: str
    settings: Mapping[str, object] = MappingProxyType({})
    guide: str | None = None


def labelled(method: str, rounds: int, labels: int, **more: object) -> dict[str, object]:
    return {"method": method, "parts.label_rounds": rounds, "parts.labels": labels, **more}


ARMS = {
    "oni": Arm("DoorKey 8x8", SUCCESS, {"method": "oni", "model": "manual"}),
    "llm-proxy": Arm("puck", "", labelled("llm-proxy", 3, 50, model="manual")),
    "rl-vlm-f": Arm("Pendulum", "", labelled("rl-vlm-f", 2, 20, model="manual")),
    "gated": Arm("puck", FARMABLE, {"method": "gated"}),
    "gated-summed": Arm("puck", FARMABLE),
    "carl": Arm("puck", f'"progress": {PROGRESS}, "soft_calm": 1 - {EFFORT}', {"method": "carl"}),
    "carl-summed": Arm("puck", f'"progress": {PROGRESS}, "effort": -{EFFORT}'),
    "puck-sparse": Arm("puck", "sparse"),
    "lare": Arm("Reacher", FACTORS, {"method": "lare"}),
    "lare-at-the-end": Arm("Reacher", AT_THE_END),
    "behaviour-alignment": Arm("CartPole", HINTS, {"method": "behaviour-alignment"}),
    "alignment-fixed": Arm("CartPole", HINTS),
    **{name: Arm("MountainCar", "", {"method": name}, ROCKING) for name in ("otr", "perceptual", "viper")},
    "mountaincar-sparse": Arm("MountainCar", "sparse"),
    "doorkey-sparse": Arm("DoorKey 8x8", "sparse"),
    **{
        f"curiosity-{kind}": Arm("DoorKey 8x8", SUCCESS, {"method": "curiosity", "parts.novelty": kind})
        for kind in ("e3b", "rnd", "re3")
    },
    "learn": Arm("DoorKey 8x8", SUCCESS, {"method": "learn"}),
    "rl-vlm-f-measures": Arm("Pendulum", "", {"method": "rl-vlm-f", "parts.labeller": "measures"}),
    "vlm-rl": Arm("Pendulum", "", labelled("vlm-rl", 2, 30, **ROD)),
    "pendulum-score": Arm("Pendulum", "sparse"),
    # `sparse` alone solves MountainCar and often the smaller DoorKey, so these have tasks where it does not help.
    **{f"{n}-pendulum": Arm("Pendulum", "", {"method": n}, "pendulum-score") for n in ("otr", "perceptual", "viper")},
    "large-sparse": Arm("DoorKey 10x10", "sparse"),
    "large-oni": Arm("DoorKey 10x10", SUCCESS, {"method": "oni", "model": "manual"}),
    "large-curiosity": Arm("DoorKey 10x10", SUCCESS, {"method": "curiosity"}),
    "llm-proxy-measures": Arm("puck", "", {"method": "llm-proxy", "parts.labeller": "measures"}),
    **{
        f"{task}-{part}": Arm(task, (ROOT / "examples" / task / "reward.py").read_text(), settings)
        for task in ("hopper-forward", "ant-wave-leg", "craftax-wood")
        for part, settings in (JOINING | AGAIN).items()
    },
}


def written(name: str, code: str) -> str:
    KEPT.mkdir(parents=True, exist_ok=True)
    (KEPT / name).write_text(code)
    return str(KEPT / name)


def measure(name: str, arm: Arm) -> list[object]:
    task, shared = TASKS[arm.task]
    code = arm.reward if "def " in arm.reward else f"def reward(s, prev):\n    return {{{arm.reward}}}\n"
    reward = arm.reward if arm.reward == "sparse" else written(f"{name}.py", code)
    guide = arm.guide and (KEPT / arm.guide if arm.guide in ARMS else written(f"{name}-guide.py", arm.guide))
    settings = {"algo": "ppo", "seeds": SEEDS, "critic.explore_steps": 0, **shared, **arm.settings}
    try:
        result = rewardsmith.train(task, reward, guide=guide, out=KEPT / name, **settings)
    except rewardsmith.RewardsmithError as error:
        return [name, arm.task, error.message.splitlines()[0], ""]
    figures = [each.score if each.success is None else each.success for each in result.per_seed]
    random = result.baselines["random"]
    return [
        name,
        arm.task,
        ", ".join(f"{each:.2f}" for each in figures),
        f"{random.rate if random.score is None or random.success is not None else random.score:.2f}",
    ]


if __name__ == "__main__":
    rows = [measure(name, ARMS[name]) for name in [word for word in sys.argv[1:] if word in ARMS] or ARMS]
    table(["Arm", "Task", "Success, or else score, by seed", "Random play"], rows)
