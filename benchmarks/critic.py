"""How many labelled flaws the critic finds, and how long `check` takes from cold."""

import tempfile
import tomllib
from pathlib import Path

from measuring import ROOT, command, spread, table

from rewardsmith.api.inputs import resolve
from rewardsmith.search.jobs import open_jobs

CASES = ROOT / "tests/cases"
INCENTIVES = {"idle-pays", "early-end-pays", "loiter-pays", "farmable", "misranks"}
WARNINGS = INCENTIVES | {"dead-term", "constant-condition", "dominant-term"}
HOPPING = "def reward(s):\n    return {'speed': s.rootx_qvel, 'alive': 1.0}\n"


def score(cases: Path, folder: Path) -> list[object]:
    expected = tomllib.loads((cases / "rewards/expected.toml").read_text())
    labels = {name: set(case["any_of"]) for name, case in expected.items() if set(case["any_of"]) <= WARNINGS}
    with resolve(cases / "task.toml", {}) as resolved, open_jobs(resolved.task, folder) as jobs:
        jobs.probe(resolved.task)
        verdicts = {name: jobs.criticise((cases / f"rewards/{name}.py").read_text()) for name in labels}
        codes = {name: {finding.code for finding in verdict.findings} for name, verdict in verdicts.items()}
    flawed = [name for name in labels if labels[name]]
    missed = [name for name in flawed if not codes[name] & labels[name]]
    accused = [name for name in labels if not labels[name] and codes[name] & INCENTIVES]
    found = f"{len(flawed) - len(missed)} of {len(flawed)}"
    return [cases.name, found, f"{len(accused)} of {len(labels) - len(flawed)}", ", ".join(missed + accused)]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        rows = [score(cases, Path(scratch, cases.name)) for cases in (CASES, CASES / "maze", CASES / "mujoco")]
        table(["Cases", "Flaws found", "Sound rewards accused", "Wrong"], rows)
        Path(scratch, "hopping.py").write_text(HOPPING)
        checks = {
            "puck": (CASES / "task.toml", CASES / "rewards/sound_memory.py"),
            "Hopper, 1,000 steps": (ROOT / "benchmarks/tasks/hopper-native.toml", Path(scratch, "hopping.py")),
            "hopper-backflip": ("hopper-backflip", Path(scratch, "hopping.py")),
        }
        rows = [[name, spread([command("check", *files).wall for _ in range(3)])] for name, files in checks.items()]
        table(["`check` from cold", "Wall s"], rows)
