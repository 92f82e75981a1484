"""Our PPO, one trial at a time and three together, beside SB3's on the CPU with the same rewards and settings."""

from measuring import QUICK, ROOT, command, spread, table

CASES = {
    "Hopper-v5, its own reward": (ROOT / "benchmarks/tasks/hopper-native.toml", "native", 300_000, "native_return", 0),
    "puck": (ROOT / "tests/cases/task.toml", ROOT / "tests/cases/rewards/sound_potential.py", 60_000, "success", 2),
}

if __name__ == "__main__":
    rows = []
    for name, (task, reward, steps, figure, digits) in CASES.items():
        for trainer in ("sb3", "auto", "population"):
            flags = ["--steps", 6000 if QUICK else steps, "--seeds", 3, "--workers", 1, "--trainer", trainer]
            done = command("train", task, reward, *flags)
            figures = [seed[figure] for seed in done.output["per_seed"]]
            rows.append([name, trainer, f"{figure} {spread(figures, digits)}", f"{done.cpu:.0f}"])
    table(["Task", "Trainer", "Result", "CPU s for 3 seeds"], rows)
