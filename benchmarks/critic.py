"""How many labelled flaws the critic names, how long `check` takes from cold, and its share of a search.

python benchmarks/critic.py                        # every set of cases, and the times
python benchmarks/critic.py tests/cases/held-out/* # only these sets

A flaw is named if a finding has one of its label's codes, and named first if the first finding does. A sound reward
is accused if it gets any incentive warning.
"""

import sys
import tempfile
import tomllib
from collections.abc import Iterator
from pathlib import Path

from measuring import QUICK, ROOT, command, spread, table

from rewardsmith.api.inputs import resolve
from rewardsmith.files import read_json
from rewardsmith.runs.layout import RESULT, Layout
from rewardsmith.search.jobs import temporary_jobs
from rewardsmith.search.short_training import criticise_thoroughly

CASES = ROOT / "tests/cases"
INCENTIVES = {"idle-pays", "early-end-pays", "loiter-pays", "farmable", "misranks"}
WARNINGS = INCENTIVES | {"dead-term", "constant-condition", "dominant-term"}
HOPPING = "def reward(s):\n    return {'speed': s.rootx_qvel, 'alive': 1.0}\n"


def score(cases: Path) -> Iterator[list[object]]:
    """A row for the critic as a search runs it, and one for `check`."""
    expected = tomllib.loads((cases / "rewards/expected.toml").read_text())
    labels = {name: set(case["any_of"]) for name, case in expected.items() if set(case["any_of"]) <= WARNINGS}
    flawed = [name for name in labels if labels[name]]
    with resolve(cases / "task.toml", {}) as resolved, temporary_jobs(resolved.task) as jobs:
        jobs.probe(resolved.task)
        critics = {"search": jobs.criticise, "check": lambda source: criticise_thoroughly(jobs, source)[0]}
        for where, critic in list(critics.items())[: 1 if QUICK else None]:
            codes = {}
            for name in labels:
                codes[name] = [each.code for each in critic((cases / f"rewards/{name}.py").read_text()).findings]
                print(cases.name, where, name, sorted(labels[name]), codes[name], file=sys.stderr, flush=True)
            missed = [name for name in flawed if labels[name].isdisjoint(codes[name])]
            first = [name for name in flawed if labels[name].intersection(codes[name][:1])]
            accused = [name for name in labels if not labels[name] and INCENTIVES.intersection(codes[name])]
            named, sound = f"{len(flawed) - len(missed)} of {len(flawed)}", len(labels) - len(flawed)
            yield [cases.name, where, named, len(first), f"{len(accused)} of {sound}", ", ".join(missed + accused)]


def time_from_cold() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "hopping.py").write_text(HOPPING)
        checks = {
            "puck": (CASES / "task.toml", CASES / "rewards/sound_memory.py"),
            "Hopper, 1,000 steps": (ROOT / "benchmarks/tasks/hopper-native.toml", Path(scratch, "hopping.py")),
            "hopper-backflip": ("hopper-backflip", Path(scratch, "hopping.py")),
        }
        rows = [[name, spread([command("check", *files).wall for _ in range(3)])] for name, files in checks.items()]
        table(["`check` from cold", "Wall s"], rows)


def share_of_a_search() -> None:
    """The critic's jobs are the probe, each round's bank, and each candidate's check."""
    rows = []
    for name, task in {"puck": CASES / "task.toml", "cheetah-run": "cheetah-run"}.items():
        with tempfile.TemporaryDirectory() as scratch:
            run = Path(scratch, "run")
            whole = command("run", task, "--model", "builtin", "--set", "search.clips=0", "--out", run).cpu
            paths = Layout(run)
            jobs = [*paths.probes(), *paths.banks(), *run.glob("candidates/*/check-*")]
            critic = sum(read_json(job / RESULT)["cpu_seconds"] for job in jobs)
        rows.append([name, f"{whole:.0f}", f"{critic:.1f}", f"{critic / whole:.1%}"])
    table(["A search from cold", "CPU s", "The critic's", "Share"], rows)


if __name__ == "__main__":
    given = [Path(name) for name in sys.argv[1:] if Path(name).is_dir()]
    sets = given or [CASES, CASES / "maze", CASES / "mujoco", *sorted(CASES.glob("held-out/*/"))]
    rows = [row for cases in sets for row in score(cases.resolve())]
    table(["Cases", "As in", "Flaws named", "Named first", "Sound rewards accused", "Wrong"], rows)
    if not given:
        time_from_cold()
        share_of_a_search()
