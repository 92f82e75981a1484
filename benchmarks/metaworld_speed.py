"""Training on Meta-World with the `batch` adapter beside the `generic` one, in CPU time of the whole command."""

import tempfile
from pathlib import Path

from measuring import QUICK, ROOT, Measured, command, ratios, spread, table

STEPS = 8_000 if QUICK else 60_000
SEEDS = range(1 if QUICK else 2)
TASK = "metaworld-drawer-open"
REWARD = ROOT / "examples/rewards/metaworld-drawer-open.py"
# The rollouts of the task's full budget, and a critic whose share of the time stays small.
SETTINGS = ("train.envs=16", "train.rollout=208", "critic.explore_steps=0", "train.eval_episodes=4")


def train(sim: str, seed: int, cache: Path) -> Measured:
    settings = [part for setting in SETTINGS for part in ("--set", setting)]
    flags = ("--sim", sim, "--steps", STEPS, "--seed", seed, "--workers", 1)
    return command("train", TASK, REWARD, *flags, *settings, cache=cache)


def main() -> None:
    with tempfile.TemporaryDirectory() as cache:
        runs = {sim: [train(sim, seed, Path(cache)) for seed in SEEDS] for sim in ("generic", "batch")}
    rates = {sim: [run.output["env_steps"] / run.output["cpu_seconds"] for run in done] for sim, done in runs.items()}
    whole = {sim: [run.cpu for run in done] for sim, done in runs.items()}
    rows = [
        [sim, spread(rates[sim], 0), ratios(rates[sim], rates["generic"]), spread(whole[sim]), spread(scores, 3)]
        for sim, done in runs.items()
        for scores in [[run.output["score"] for run in done]]
    ]
    table([f"{TASK}, {STEPS:,} steps", "Steps per CPU s", "Times generic", "CPU s, whole command", "Score"], rows)


if __name__ == "__main__":
    main()
