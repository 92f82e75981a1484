"""Memory and disk of a search with SAC, at ten times the steps and at 2,000 observation entries.

Two candidates race for one round, and the winner is confirmed on one seed. The folder is measured five times a second.
"""

import tempfile
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

from measuring import QUICK, command, table

ENV = """
import gymnasium as gym
import numpy as np

class Wide(gym.Env):
    def __init__(self, size):
        self.action_space, self.observation_space = gym.spaces.Box(-1, 1, (1,)), gym.spaces.Box(-9, 9, (size,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.obs = self.np_random.uniform(-0.1, 0.1, self.observation_space.shape).astype("f")
        return self.obs.copy(), {"x": self.obs[0]}

    def step(self, action):
        self.obs[0] += 0.05 * action[0]
        return self.obs.copy(), 0.0, False, False, {"x": self.obs[0]}
"""
TASK = """
goal = "Move right until x is 1."
env = "wide.py:Wide"
horizon = 50
fields.x.from = "info['x']"
measure = { success = "s.x >= 1.0", score = "s.x", score_by = "last" }
train = { algo = "sac", net = [16], minibatch = 16 }
search = { model = "builtin", rounds = 1, candidates = 2, confirm_seeds = 1, workers = 1, clips = 0 }
"""


def megabytes(folder: Path) -> float:
    total = 0
    with suppress(FileNotFoundError):
        for path in folder.rglob("*"):
            total += path.stat().st_size
    return total / 2**20


def search(folder: Path, size: int, steps: int) -> list[str]:
    out, most = folder / f"{size}-{steps}", 0.0
    flags = ["--steps", 1024 if QUICK else steps, "--set", f"env_kwargs.size={size}", "--out", out]
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(command, "run", folder / "task.toml", *flags)
        while wait([running], 0.2).not_done:
            most = max(most, megabytes(out))
    sizes = running.result().peak_mb, most, megabytes(out), megabytes(out / "candidates") / 2
    return [f"{size:,}", f"{steps:,}", *(f"{value:.0f}" for value in sizes)]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        Path(name, "wide.py").write_text(ENV)
        Path(name, "task.toml").write_text(TASK)
        rows = [search(Path(name), size, steps) for size in (20, 2000) for steps in (10_000, 100_000)]
    table(["Entries", "Steps", "Largest process, MB", "Most on disk, MB", "At the end", "For each candidate"], rows)
