"""What the screens save, and how often they drop a round's best. Usage: screen.py RUN...

In each finished search, every candidate that a screen would have dropped is trained in full anyway, with the run's
seed, and ranked against the best of its round that the screen passed.
"""

import json
import sys
import tempfile
from collections import Counter
from itertools import groupby
from pathlib import Path

from measuring import table

from rewardsmith.rl.config import resolve_config
from rewardsmith.runs.folder import Candidate, RunFolder
from rewardsmith.runs.task_files import current_task
from rewardsmith.search.jobs import open_jobs
from rewardsmith.search.scheduler import train_all
from rewardsmith.search.trials import Trial
from rewardsmith.stats.ranking import is_better, rank

SCREENS = ("alignment", "preference")


def failed_screens(run: RunFolder, candidate: Candidate) -> set[str]:
    checks = (json.loads(path.read_bytes()) for path in run.paths.candidate(candidate.id).glob("check-*/result.json"))
    return {screen for check in checks for screen in check.get("failed_screens", [])}


def tally(run: RunFolder, counts: dict[str, Counter[str]]) -> None:
    task = current_task(run)
    fit = [c for c in run.candidates() if c.status in ("trained", "stopped", "screened-out")]
    results = {c.id: c.result for c in fit if c.status == "trained" and c.result}
    with tempfile.TemporaryDirectory() as folder, open_jobs(task, Path(folder)) as jobs:
        config = resolve_config(jobs.probe(task))
        dropped = [c for c in fit if c.id not in results and failed_screens(run, c)]
        trials = [Trial(jobs.reward(c.code or ""), task.search.seed, config, Path(folder, c.id)) for c in dropped]
        results |= {t.folder.name: t.log.result for t in train_all(jobs, trials) if t.log.result}
    for _, members in groupby(fit, key=lambda candidate: candidate.round):
        batch = list(members)
        order = rank({c.id: results[c.id] for c in batch if c.id in results})
        best = [id for id in order if not is_better(results[order[0]], results[id])]
        for screen, count in counts.items():
            out = {c.id for c in batch if screen in failed_screens(run, c)}
            count.update(rounds=1, candidates=len(batch), dropped=len(out), lost=set(best) <= out)
            count.update(steps=len(out) * task.train.budget, all_steps=len(batch) * task.train.budget)


if __name__ == "__main__":
    counts: dict[str, Counter[str]] = {screen: Counter() for screen in SCREENS}
    for path in sys.argv[1:]:
        tally(RunFolder(Path(path)), counts)
    rows = [
        [
            s,
            f"{c['dropped']} of {c['candidates']}",
            f"{c['steps']:,} of {c['all_steps']:,}",
            f"{c['lost']} of {c['rounds']}",
        ]
        for s, c in counts.items()
    ]
    table(["Screen", "Candidates dropped", "Steps saved, of training all in full", "Rounds that lost their best"], rows)
