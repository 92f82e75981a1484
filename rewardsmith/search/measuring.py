"""Measuring a person's rules on trained policies."""

from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..core.rules import Rule
from ..runs.layout import EPISODES
from ..workers.job import Job, JobFailed
from .lab import Lab


def measure_rules(lab: Lab, rules: Sequence[Rule], stages: Iterable[Path]) -> list[list[dict[str, Any]]]:
    """For each stage's policy and each rule, its `value` or its `problem`. The stage's folder keeps them."""

    def start(stage: Path, rule: Rule) -> Future[dict[str, Any]]:
        args, inputs = {"rule": asdict(rule), "fields": lab.env.names}, {EPISODES: stage / EPISODES}
        return lab.submit(Job("rewardsmith.analyzer.rules:measure_rule", args, stage / rule.key, inputs, urgent=True))

    def read(job: Future[dict[str, Any]]) -> dict[str, Any]:
        try:
            return job.result()
        except JobFailed as error:
            return {"value": None, "problem": error.message}

    return [list(map(read, jobs)) for jobs in [[start(stage, rule) for rule in rules] for stage in stages]]
