from dataclasses import asdict

import pytest

from rewardsmith.data.metrics import Result
from rewardsmith.files import write_json
from rewardsmith.runs.folder import FORMAT, Candidate, RunState
from rewardsmith.runs.summary import Confirmed, Peak, SeedResult
from rewardsmith.sweeps.cells import Cell, cell_folder, write_cells
from rewardsmith.task.settings import Measure, SearchSettings, Task, TrainSettings


class Sweep:
    """A sweep's folder with chosen results. A score is ten times its figure; random play's figure is 0.1."""

    def __init__(self, path):
        self.path, self.cells = path, []

    def add(self, task, arm, *figures, **options):
        return [self.run(task, arm, figure, **options) for figure in figures]

    def list(self, task, arm, varied=None):
        baseline = next((name for name in ("native", "sparse") if arm.startswith(name)), None)
        repeat = sum((cell.task, cell.arm) == (task, arm) for cell in self.cells)
        method = None if baseline else arm
        self.cells.append(Cell(f"c{len(self.cells)}", task, arm, method, None, baseline, varied or {}, repeat))
        write_cells(self.path, self.cells)
        return self.cells[-1]

    def run(
        self,
        task,
        arm,
        figure,
        status="finished",
        steps=1000,
        rounds=2,
        usd=0.25,
        rated=True,
        varied=None,
        fails=None,
        peak=None,
    ):
        """With no `figure`, nothing was confirmed. `fails` is the confirmed fail rate, and `peak` a figure."""
        folder = cell_folder(self.path, cell := self.list(task, arm, varied))

        def result(value):
            return Result(100, value if rated else None, None, 10 * value, 1.0)

        measure = Measure(success="s.x > 1" if rated else None, score="s.x", fail=None if fails is None else "s.x < 0")
        settings = {"train": TrainSettings(steps=steps), "search": SearchSettings(rounds=rounds)}
        stored = Task("A goal.", "trap.py:make", measure=measure, **settings).to_dict()
        write_json(folder / "run.json", {"format": FORMAT, "task": stored, "homes": [], "files": {}})
        for round in range(1, rounds + 1):
            seen = result(0.1 if figure is None else 0.9 * round / rounds)
            candidate = Candidate(f"r{round}c1", round, status="trained", result=seen, env_steps=steps)
            write_json(folder / "candidates" / candidate.id / "candidate.json", asdict(candidate))
            write_json(
                folder / f"candidates/{candidate.id}/stage-1/result.json", {"env_steps": steps, "cpu_seconds": 2}
            )
        if not cell.baseline:
            write_json(folder / "calls/r1c1-a0.json", {"input_tokens": 70, "output_tokens": 30, "usd": usd})
        baselines = {name: asdict(result(0.1)) for name in ("random", "idle")}
        state = RunState(status, "A message." * (status != "finished"), baselines=baselines)
        if figure is not None:
            whole = result(figure)
            seeds = [SeedResult(seed, whole.success, None, whole.score, None, 100, fails) for seed in range(3)]
            top = peak and Peak(result(peak).success, result(peak).score, 500, fails, parts=peak > figure)
            confirmed = Confirmed(whole.success, None, whole.score, None, seeds, None, None, fail_rate=fails, peak=top)
            state.confirmations = {candidate.id: asdict(confirmed)}
            state.best = None if status == "no-signal" else candidate.id
            write_json(folder / "confirm/c/seed-1/stage-1/result.json", {"env_steps": 3 * steps, "cpu_seconds": 6})
        write_json(folder / "state.json", asdict(state))
        return folder


@pytest.fixture
def sweep(tmp_path):
    return Sweep(tmp_path / "my sweep")
