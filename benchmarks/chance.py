"""How often a search crowns a reward that teaches nothing, and how often one that teaches: `chance.py`.

Each search has one candidate and its own seed. `noise` varies, so only the test against untrained networks can stop it.
"""

import tempfile
from pathlib import Path

from measuring import QUICK, ROOT, table

import rewardsmith

SEARCHES = 3 if QUICK else 100
TASK = ROOT / "tests/cases/projects/zero-reward/task.toml"
REWARDS = {
    "constant": "0.0 * s.x",
    "noise": "np.sin(1e6 * s.x) * (s.x < 1.0) * 1e-3",
    "sound": "s.x - prev.x + 1.0 * (s.x >= 1.0)",
}


def crowned(folder: Path, reward: str, seeds: int) -> int:
    (replies := folder / "replies").mkdir()
    (replies / "1.md").write_text(f"```python\ndef reward(s, prev):\n    return {reward}\n```")
    (folder / "grid.toml").write_text(
        f"tasks = ['{TASK}']\nmodels = ['replay/replies']\nrepeats = {SEARCHES}\n"
        f"[search]\ncandidates = 1\nconfirm_seeds = {seeds}\n[train]\nsteps = 2048\neval_episodes = 16\n"
        "[critic]\nexplore_steps = 0\nscreen = 'off'\n"
    )
    return rewardsmith.sweep(folder / "grid.toml", out=folder / "out").counts.get("finished", 0)


if __name__ == "__main__":
    rows = []
    for name, reward in REWARDS.items():
        counts = []
        for seeds in (2, 3):
            with tempfile.TemporaryDirectory() as folder:
                counts.append(f"{crowned(Path(folder), reward, seeds)} of {SEARCHES}")
        rows.append([name, *counts])
    table(["Reward", "Crowned, with 2 seeds", "With 3"], rows)
