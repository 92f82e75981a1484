"""What a reward teaches alone, with default settings: `alone.py [CASE ...] [--seeds N ...] [--quick]`.

Each seed is one `rewardsmith train`, whose figure is on held-out episodes. Exploration, which only the critic needs,
is off.
"""

import argparse

from measuring import QUICK, ROOT, command, spread, table

# The task, its reward, and any flags.
CASES = {
    "cheetah-run": ("cheetah-run", "native"),
    "puck": (ROOT / "tests/cases/task.toml", ROOT / "tests/cases/rewards/sound_potential.py", "--steps", "auto"),
    "minigrid-doorkey": ("minigrid-doorkey", ROOT / "rewardsmith/prompts/examples/minigrid-doorkey.py"),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["puck"] if QUICK else list(CASES))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0] if QUICK else [2, 3, 4])
    parser.add_argument("--quick", action="store_true", help="one seed and a tiny budget, to show that it runs")
    given, rows = parser.parse_args(), []
    for case in given.cases:
        flags = ["--workers", 1, "--set", "critic.explore_steps=0", *(["--steps", 2048] if QUICK else [])]
        runs = []
        for seed in given.seeds:
            runs.append(run := command("train", *CASES[case], "--seed", seed, *flags))
            (own,) = run.output["per_seed"]
            figures = f"success {own['success']:.2f}, {own['env_steps']:,} steps ({own['stop'] or 'exact'})"
            print(f"{case}, seed {seed}: {figures}, {run.cpu:.0f} CPU s, {run.peak_mb:.0f} MB", flush=True)
        steps = spread([run.output["env_steps"] for run in runs], 0)
        rows.append(
            [case, spread([run.output["success"] for run in runs], 2), steps, spread([run.cpu for run in runs], 0)]
        )
    table(["Task", "Success", "Steps", "CPU s"], rows)
