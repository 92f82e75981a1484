"""Time, memory and disk at ten times the candidates, rounds, horizon and fields; the speed of `--help` and `show`."""

import tempfile
from pathlib import Path

from measuring import QUICK, ROOT, command, measure, spread, table

TASK = ROOT / "tests/toys/line.toml"
BASE = {"candidates": 3, "rounds": 1, "horizon": 20, "fields": 20}


def search(out: Path, candidates: int, rounds: int, horizon: int, fields: int) -> list[float]:
    flags = ["--candidates", candidates, "--rounds", rounds, "--horizon", horizon, "--model", "builtin", "--out", out]
    flags += [part for n in range(fields) for part in ("--set", f"fields.extra_{n}=s.x * {n}")]
    done = command("run", TASK, *flags, *(["--steps", 2048] if QUICK else []))
    return [done.cpu, done.peak_mb, sum(path.stat().st_size for path in out.rglob("*") if path.is_file()) / 2**20]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        base = search(Path(folder, "base"), **BASE)
        rows = [["base", *(f"{value:.1f}" for value in base)]]
        for name, size in BASE.items():
            grown = search(Path(folder, name), **{**BASE, name: 10 * size})
            rows.append(
                [
                    f"{name} {size} to {10 * size}",
                    *(f"{a:.1f} ({a / b:.1f}x)" for a, b in zip(grown, base, strict=True)),
                ]
            )
        table(["Search", "CPU s", "Largest process, MB", "Disk, MB"], rows)
        quick = {"--help": ["--help"], "show, 30 candidates": ["show", Path(folder, "candidates")]}
        rows = [
            [name, spread([measure("-m", "rewardsmith", *words).wall for _ in range(5)], 2)]
            for name, words in quick.items()
        ]
        table(["Command", "Wall s"], rows)
