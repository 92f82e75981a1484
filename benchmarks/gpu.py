"""The GPU's tests, 16 policies beside one, and a whole search, at a GPU's default sizes: `gpu.py [DEVICE]`.

It runs on `drone-hover`, which needs only torch, and on MuJoCo Warp where that is installed. On `cpu` it runs at a
small size, only to show that it runs.
"""

import importlib.util
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from measuring import ROOT, Measured, command, table

from rewardsmith.llm.extract import extract_code

DEVICE = next((word for word in sys.argv[1:] if not word.startswith("-")), "cpu")
POLICIES, ROLLOUTS = 16, 6 if DEVICE == "cpu" else 300
ENVS = 256 if DEVICE == "cpu" else 4096
SIZE = {"device": DEVICE, "steps": ROLLOUTS * 24 * ENVS, "train.envs": ENVS, "train.trainer": "population"}
# For each task, its settings and the package that it needs besides torch.
TASKS = {"drone-hover": ({}, "torch"), "cheetah-run": ({"sim": "warp"}, "mujoco_warp")}
# The test files that take a device, by the packages that they need.
TESTS = {
    ("pytest",): "envs/test_device_array.py rl/test_many_envs.py",
    ("pytest", "sb3_contrib"): "rl/test_ppo.py rl/test_trials_together.py rl/test_pausing.py rl/test_learners.py",
    ("pytest", "mujoco_warp"): "envs/test_warp_sim.py envs/test_warp_runs.py",
}


def has(what: str, *packages: str) -> bool:
    if lacking := [package for package in packages if importlib.util.find_spec(package) is None]:
        print(f"Skipped {what}, for lack of {' and '.join(lacking)}.", flush=True)
    return not lacking


def tests_pass() -> bool:
    files = [f"tests/{name}" for needs, names in TESTS.items() if has(names, *needs) for name in names.split()]
    variables = {**os.environ, "REWARDSMITH_TEST_DEVICE": DEVICE}
    return not (
        files and subprocess.run([sys.executable, "-m", "pytest", "-q", *files], cwd=ROOT, env=variables).returncode
    )


def run(folder: Path, name: str, task: str, *arguments: object, **more: object) -> Measured:
    settings = {**SIZE, **TASKS[task][0], "critic.explore_steps": 0, **more}
    flags = [part for key, value in settings.items() for part in ("--set", f"{key}={value}")]
    return command(name, task, *arguments, *flags, cache=folder / "cache")


def measure(task: str, folder: Path) -> list[object]:
    """A seed is a policy with its own copy of the reward, as a candidate is."""
    replies, reward = ROOT / "benchmarks/replies" / task, folder / "reward.py"
    reward.write_text(extract_code((replies / "r1c1-a0.reply.md").read_text()))
    run(folder, "train", task, reward, steps=24 * ENVS)  # It compiles the kernels.
    one, many = (run(folder, "train", task, reward, "--seeds", count) for count in (1, POLICIES))
    search = run(folder, "run", task, "--model", f"replay/{replies}", "--rounds", 1, clips=0)
    confirmed = (search.output["best"] or {}).get("confirmed") or {}
    times = (f"{seconds:.1f}" for seconds in (one.wall, many.wall, many.wall / one.wall, search.wall))
    return [task, *times, search.output["status"], confirmed.get("success")]


if __name__ == "__main__":
    passed, rows = tests_pass(), []
    for task, (_, package) in TASKS.items():
        if has(task, package):
            with tempfile.TemporaryDirectory() as temporary:
                rows.append(measure(task, Path(temporary)))
    print(f"On {DEVICE}, with {ENVS:,} envs and {SIZE['steps']:,} steps for each policy.\n")
    table(["Task", "1 policy, s", f"{POLICIES} policies, s", "Ratio", "A search, s", "Status", "Success"], rows)
    sys.exit(0 if passed else "Some tests failed.")
