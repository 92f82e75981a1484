"""The commands that look at a task or a reward without a run, and their results as text."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Context, Option

import rewardsmith

from ..data.metrics import number
from . import options as o
from .output import bar_hidden, emit, say, show_progress
from .text import baseline_rows, guide_rows, table

if TYPE_CHECKING:
    from ..api.check import CheckResult
    from ..api.port import PortResult


def check(
    context: Context,
    task: o.Task,
    reward: Annotated[str | None, Argument(metavar="[REWARD.py|native]")] = None,
    against: Annotated[str | None, Option(metavar="OTHER.py|native", help="Compare with another reward.")] = None,
    review: Annotated[str | None, Option(metavar="MODEL", help="Have a model read it against the goal.")] = None,
    guide: o.Guide = None,
    method: o.Method = None,
    sim: o.Sim = None,
    set_: o.Set = None,
    as_json: o.Json = False,
) -> None:
    """Describe and exercise the env; with a reward, or native for the env's own, criticise it. Needs no model."""
    result = rewardsmith.check(task, reward, against=against, review=review, guide=guide, **o.settings(context))
    emit(result, env_check(result) if reward is None and result.ok else reward_check(result), as_json)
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
    guide: o.Guide = None,
    set_: o.Set = None,
    as_json: o.Json = False,
) -> None:
    """Print exactly what a model would be sent first."""
    sent = rewardsmith.prompt(task, guide=guide, **o.settings(context))
    emit({"prompt": sent}, sent.removesuffix("\n"), as_json)


def port(
    context: Context,
    task: o.Task,
    out: Annotated[Path, Option(metavar="FILE", help="The reward file to write. It must not exist yet.")],
    source: o.Source = None,
    model: o.Model = None,
    max_usd: o.MaxUsd = None,
    sim: o.Sim = None,
    prompts: o.Prompts = None,
    set_: o.Set = None,
    as_json: o.Json = False,
) -> None:
    """Have a model rewrite the env's own reward as named terms, equal to it on stored episodes. Needs --source."""
    with show_progress() as listener:

        def confirm(question: str) -> bool:
            with bar_hidden(listener):
                say(f"{question} [y/N] ", end="")
                return sys.stdin.readline().strip().lower() in ("y", "yes")

        at_terminal = sys.stdin is not None and sys.stdin.isatty()
        given = o.settings(context)
        result = rewardsmith.port(task, out=out, confirm=confirm if at_terminal else None, listener=listener, **given)
    emit(result, port_result(result), as_json)


COMMANDS = (check, prompt, port)


def env_check(result: "CheckResult") -> str:
    rows = [
        ["Simulator", f"{result.sim}"],
        ["Horizon", f"{result.horizon} steps"],
        ["Actions", f"{result.action_space}"],
    ]
    fields = "\n".join(f"  {field.text}" for field in result.fields)
    parts = [f"Fields:\n{fields}", table(rows + baseline_rows(result.baselines) + guide_rows(result.guide)[:1])]
    return "\n\n".join([*parts, *(f"Warning: {warning}" for warning in result.warnings)])


def reward_check(result: "CheckResult") -> str:
    about = "" if result.guide else " about the env"
    parts = [f"Warning{about}: {warning}" for warning in result.warnings]
    parts += [f"The guide: {result.guide.figures}."] if result.guide and result.guide.kept else []
    parts += [] if result.native_terms is None else [_native_terms(result.native_terms)]
    for finding in result.findings:
        where = f", line {finding.line}" if finding.line else ""
        remedy = f"\n  {finding.remedy}" if finding.remedy else ""
        trace = "".join(f"\n    {line}" for line in finding.trace)
        parts.append(f"{finding.severity} {finding.code}{where}\n  {finding.message}{trace}{remedy}")
    parts += [f"Not checked: {codes}. {reason}" for codes, reason in result.not_checked_by_reason()]
    if (steps := result.exploit_steps) and (steps.training or steps.sampling):
        ways = ((steps.training, "a short training"), (steps.sampling, "sampled play"))
        parts.append(f"Looked for an exploit in {' and '.join(f'{n:,} steps of {way}' for n, way in ways if n)}.")
    if result.alignment is not None:
        screen = " A search would screen it out." if result.screened_out else ""
        parts.append(f"Alignment of returns with the measures: {result.alignment:.2f}, from -1 to 1.{screen}")
    if against := result.against:
        parts.append(against.describe("this reward", "the other"))
        parts.append(f"STARC distance: {number(against.distance)} (0 is the same objective, 2 the opposite).")
        for episode in against.disagreements:
            this, other = episode["places"]
            places = f"This reward puts an episode above {this:.0%} of the rest, and the other above {other:.0%}:"
            parts.append(f"{places}\n  this:  {episode['first']}\n  other: {episode['second']}")
    return "\n\n".join(filter(None, [*parts, result.verdict]))


def _native_terms(weights: dict[str, float]) -> str:
    if not weights:
        return "No entries of `info` add up to the env's reward, so it is one term, `native`."
    terms = " ".join(
        f"{'-' if weight < 0 else '+'} {'' if abs(weight) == 1 else f'{abs(weight):.6g} * '}{name}"
        for name, weight in weights.items()
    )
    rest = " (`remainder` is what `info` does not account for)" if "remainder" in weights else ""
    return (
        f"On the stored steps, the env's reward is this sum of entries of `info`{rest}:\n  {terms.removeprefix('+ ')}"
    )


def port_result(result: "PortResult") -> str:
    terms = ", ".join(f"`{name}`" for name in result.terms)
    endings = ", ".join(f"{count} {ending}" for ending, count in result.endings.items())
    said = (
        f"Wrote {result.out}, with the terms {terms}.\nIt equals the env's own reward at all {result.steps:,} steps of "
        f"{result.episodes} stored episodes ({endings}). The largest difference is {number(result.largest_difference)}."
    )
    return "\n".join([said, *(f"Not covered: {gap}" for gap in result.not_covered)])
