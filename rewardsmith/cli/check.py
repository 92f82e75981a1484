"""The commands that look at a task or a reward without training, and their results as text."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Context, Option

import rewardsmith

from ..data.metrics import number
from . import options as o
from .output import emit
from .text import baseline_rows, table

if TYPE_CHECKING:
    from ..api.check import CheckResult


def check(
    context: Context,
    task: o.Task,
    reward: Annotated[Path | None, Argument(metavar="[REWARD.py]")] = None,
    against: Annotated[Path | None, Option(metavar="OTHER.py", help="Compare with another reward.")] = None,
    review: Annotated[str | None, Option(metavar="MODEL", help="Have a model read it against the goal.")] = None,
    method: o.Method = None,
    sim: o.Sim = None,
    set_: o.Set = None,
    as_json: o.Json = False,
) -> None:
    """Describe and exercise the env; with a reward, criticise it. Needs no model."""
    result = rewardsmith.check(task, reward, against=against, review=review, **o.settings(context))
    emit(result, env_check(result) if reward is None else reward_check(result), as_json)
    raise typer.Exit(0 if result.ok else 1)


def prompt(
    context: Context,
    task: o.OptionalTask = None,
    env: o.Env = None,
    goal: o.Goal = None,
    horizon: o.Horizon = None,
    steps: o.Steps = None,
    method: o.Method = None,
    prompts: o.Prompts = None,
    source: o.Source = None,
    set_: o.Set = None,
    as_json: o.Json = False,
) -> None:
    """Print exactly what a model would be sent first."""
    sent = rewardsmith.prompt(task, **o.settings(context))
    emit({"prompt": sent}, sent.removesuffix("\n"), as_json)


COMMANDS = (check, prompt)


def env_check(result: "CheckResult") -> str:
    rows = [["Simulator", result.sim], ["Horizon", f"{result.horizon} steps"], ["Actions", result.action_space]]
    fields = "\n".join(f"  {field.text}" for field in result.fields)
    parts = [f"Fields:\n{fields}", table(rows + baseline_rows(result.baselines))]
    return "\n\n".join([*parts, *(f"Warning: {warning}" for warning in result.warnings)])


def reward_check(result: "CheckResult") -> str:
    parts = [f"Warning about the env: {warning}" for warning in result.warnings]
    for finding in result.findings:
        where = f", line {finding.line}" if finding.line else ""
        remedy = f"\n  {finding.remedy}" if finding.remedy else ""
        parts.append(f"{finding.severity} {finding.code}{where}\n  {finding.message}{remedy}")
    parts += [f"Not checked: {entry['code']}. {entry['reason']}" for entry in result.not_checked]
    if result.alignment is not None:
        screen = " A search would screen it out." if result.screened_out else ""
        parts.append(f"Alignment of returns with the measures: {result.alignment:.2f}, from -1 to 1.{screen}")
    if against := result.against:
        parts.append(f"STARC distance: {number(against.distance)} (0 is the same objective, 2 the opposite).")
        for episode in against.disagreements:
            this, other = episode["places"]
            places = f"This reward puts an episode above {this:.0%} of the rest, and the other above {other:.0%}:"
            parts.append(f"{places}\n  this:  {episode['first']}\n  other: {episode['second']}")
    verdict = "The reward is refused." if not result.ok else "No errors." if result.findings else "Nothing found."
    return "\n\n".join([*parts, verdict])
