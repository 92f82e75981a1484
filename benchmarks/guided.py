"""What guided training reaches with a model's guides and rewards: `guided.py [CASE ...] [--quick]`.

Each case trains the reward in `examples/guides/TASK` with the guide beside it, on three seeds, with default settings.
It runs the training job itself, so CPU time is that of learning and evaluation, without the probe and the critic.
A figure is the policy's own success on held-out episodes. The guide's is measured on those of the first seed.
"""

import os
import sys
import tempfile
import time
from pathlib import Path

# NumPy reads these as it loads.
os.environ.update(dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"))

from measuring import QUICK, ROOT, describe, spread, table

from rewardsmith.critic.guide import _Player
from rewardsmith.data.description import Description, holdout_episodes
from rewardsmith.data.episodes import summarise
from rewardsmith.data.metrics import TrainingLog
from rewardsmith.envs.guide import load_guide
from rewardsmith.envs.make import make_task_env
from rewardsmith.envs.seeding import derive_seeds
from rewardsmith.reward.spec import RewardSpec
from rewardsmith.rl.config import resolve_config
from rewardsmith.rl.jobs import train
from rewardsmith.rl.trial_slice import TrialState
from rewardsmith.workers.job import Context

SEEDS = range(1 if QUICK else 3)
METAWORLD = ("hammer", "basketball", "bin-picking")
# The task and its settings. A figure on 20 episodes, as `highway-dense` asks for, would say little.
CASES = {
    **{name: (f"metaworld-{name}", {"steps": 80_000}) for name in METAWORLD},
    "generic": ("metaworld-peg-insert-side", {"steps": 80_000, "sim": "generic"}),
    "highway": ("highway-dense", {"steps": 12_000, "eval_episodes": 60}),
}


def described(task: str, settings: dict[str, object]) -> Description:
    env = describe(task, {**settings, **({"steps": 512, "eval_episodes": 2} if QUICK else {})})
    return Description(**{**vars(env), "task": env.task.updated("train", guided=True)})


def guides_success(env: Description, guide: str) -> float:
    with make_task_env(env.task, 16) as task_env:
        task_env.skip_native_reward(True)
        player = _Player(task_env, load_guide(guide, env.names, task_env.actions))
        played = player.play(derive_seeds(holdout_episodes(env.task), SEEDS[0], "holdout"))
    return summarise([episode.outcome for episode in played]).success


def trained(env: Description, reward: str, guide: str, seed: int) -> tuple[float, float]:
    """The success, and the CPU seconds."""
    began, trial = time.process_time(), TrialState(RewardSpec(reward), seed, TrainingLog(), guide)
    with tempfile.TemporaryDirectory() as out:
        (done,) = train.function(Context({}, Path(out)), env, resolve_config(env), [trial], 1.0, True, False).trials
    return done.record.holdout.success, time.process_time() - began


if __name__ == "__main__":
    rows = []
    for case in [name for name in sys.argv[1:] if name != "--quick"] or CASES:
        task, settings = CASES[case]
        env = described(task, settings)
        reward, guide = ((ROOT / "examples/guides" / task / name).read_text() for name in ("reward.py", "guide.py"))
        runs = []
        for seed in SEEDS:
            runs.append(trained(env, reward, guide, seed))
            print(f"{case}, seed {seed}: success {runs[-1][0]:.2f} in {runs[-1][1]:.0f} CPU s", flush=True)
        successes, seconds = zip(*runs, strict=True)
        figures = spread(successes, 2), f"{guides_success(env, guide):.2f}", spread(seconds, 0)
        rows.append([task, env.task.train.sim, f"{env.task.train.steps:,}", *figures])
        print(*rows[-1], sep=" | ", flush=True)
    table(["Task", "Simulator", "Steps", "Guided success", "The guide's own", "CPU s"], rows)
