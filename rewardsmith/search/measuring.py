"""Measuring a person's rules on trained policies."""

from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from ..analyzer.jobs import measure_rule
from ..runs.layout import EPISODES
from ..stats.ranking import Rule
from ..workers.job import Job, JobFailed
from .lab import Lab


def measure_rules(lab: Lab, rules: Sequence[Rule], stages: Iterable[Path]) -> list[list[dict[str, Any]]]:
    """For each stage's policy and each rule, its `value` or its `problem`. The stage's folder keeps them."""

    def start(stage: Path, rule: Rule) -> Future[dict[str, Any]]:
        call = measure_rule(rule, lab.env.names)
        return lab.submit(Job(call, stage / rule.key, {EPISODES: stage / EPISODES}, urgent=True))

    def read(job: Future[dict[str, Any]]) -> dict[str, Any]:
        try:
            return job.result()
        except JobFailed as error:
            return {"value": None, "problem": error.message}

    return [list(map(read, jobs)) for jobs in [[start(stage, rule) for rule in rules] for stage in stages]]
