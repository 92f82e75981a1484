"""Train the rewards of a folder of cases, and print how each seed's last policy does. No reward is criticised.

python benchmarks/label_cases.py tests/cases/maze            # every reward
python benchmarks/label_cases.py tests/cases/maze 'sound_*'  # some, by name
"""

import argparse
import tempfile
from pathlib import Path

from rewardsmith.api.inputs import read_reward, resolve
from rewardsmith.rl.config import resolve_config
from rewardsmith.search.jobs import open_jobs
from rewardsmith.search.scheduler import train_all
from rewardsmith.search.trials import Trial


def summary(training: Trial) -> str:
    """The last policy, not the best one: a flawed reward may pass through success on its way to an exploit."""
    if training.fault:
        return f"stopped by {training.fault.code}: {training.fault.message}"
    result = training.log.evaluations[-1].result
    score = "unknown" if result.score is None else f"{result.score:.2f}"
    endings = ", ".join(f"{name} {share:.2f}" for name, share in result.endings.items())
    return f"success {result.success:.2f}  score {score}  length {result.length:.0f}  endings: {endings}"


def label(task: Path, rewards: list[Path], seeds: int, workers: int) -> None:
    with (
        tempfile.TemporaryDirectory(prefix="label-cases-") as temporary,
        resolve(task, {"workers": workers}) as resolved,
        open_jobs(resolved.task, Path(temporary)) as jobs,
    ):
        config = resolve_config(jobs.probe(resolved.task))
        for path in rewards:
            reward, folder = jobs.reward(read_reward(path)), Path(temporary, "rewards", path.stem)
            trainings = train_all(jobs, [Trial(reward, seed, config, folder / str(seed)) for seed in range(seeds)])
            for seed, training in enumerate(trainings):
                print(f"{path.stem:28} seed {seed}  {summary(training)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="holds task.toml and rewards/*.py")
    parser.add_argument("names", nargs="*", default=["*"], help="names of rewards, or glob patterns")
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--workers", type=int, default=1)
    args = parser.parse_args()

    rewards: list[Path] = []
    for name in args.names:
        found = sorted((args.folder / "rewards").glob(f"{name}.py"))
        if not found:
            parser.error(f"no reward in {args.folder / 'rewards'} matches {name}.py")
        rewards += [path for path in found if path not in rewards]
    label(args.folder / "task.toml", rewards, args.seeds, args.workers)


if __name__ == "__main__":
    main()
