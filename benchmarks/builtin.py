"""Searches with `builtin` on envs of several kinds, beside their `--dry-run` estimates. Kept in runs/benchmarks."""

import shutil

from measuring import QUICK, ROOT, command, table

TASKS = {
    "puck": ROOT / "tests/cases/task.toml",
    **{name: ROOT / f"benchmarks/tasks/{name}.toml" for name in ("cartpole", "mountain-car", "pendulum")},
    "cheetah-run": "cheetah-run",
}

if __name__ == "__main__":
    rows = []
    for name, task in list(TASKS.items())[: 2 if QUICK else None]:
        flags, out = (
            ["--model", "builtin", *(["--rounds", 1] if QUICK else [])],
            ROOT / "runs/benchmarks" / f"builtin-{name}",
        )
        shutil.rmtree(out, ignore_errors=True)
        estimate = command("run", task, *flags, "--dry-run").output["wall_seconds"]
        done = command("run", task, *flags, "--out", out)
        best = done.output["best"]
        result = (
            "{success:.2f} ({interval[0]:.2f} to {interval[1]:.2f})".format(**best["confirmed"])
            if best
            else "no signal"
        )
        random = f"{done.output['baselines']['random']['success']:.2f}"
        rows.append(
            [
                name,
                result,
                random,
                f"{done.wall:.0f}",
                f"{estimate:.0f} ({estimate / done.wall:.2f}x)",
                f"{done.peak_mb:.0f}",
            ]
        )
    table(["Task", "Confirmed success", "Random play", "Wall s", "Dry run's estimate", "Largest process, MB"], rows)
