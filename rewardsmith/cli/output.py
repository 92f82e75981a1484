"""Results as plain text, and standard output, faults and exit statuses."""

import dataclasses
import json
import os
import re
import shlex
import signal
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import typer

from ..data.metrics import Result, measures, number
from ..errors import RewardsmithError
from ..runs.figures import TITLES, columns, figure, is_measured, over_seeds, peak_note, peak_text, run_columns, seeds
from ..runs.summary import Best, CandidateSummary, Confirmed, RemarkSummary, RunSummary, Spent

T = TypeVar("T")

_EXIT = {"finished": 0, "no-signal": 1, "failed": 1}
_INTERRUPTED = "Interrupted. Finished work is kept, and `rewardsmith resume` goes on with a run."
# The progress bar hides it.
_SHOW_CURSOR = "\x1b[?25h\n"
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


if TYPE_CHECKING:
    from ..api.check import CheckResult
    from ..api.doctor import Health
    from ..api.results import Method
    from ..api.run import TrainResult
    from ..search.estimate import Estimate


def table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def run_summary(run: RunSummary) -> str:
    facts = [["Run", run.run], ["Status", run.status], ["Model", run.model or "none"], ["Simulator", run.sim or "-"]]
    facts += [["Method", run.method]] if run.method != "default" else []
    facts += [["Warm-started", f"from the policy of {run.warm_start}"]] if run.warm_start else []
    parts = [table([*facts, ["Spent", _spent(run.spent)]]), run.message, *(f"Warning: {w}" for w in run.warnings)]
    if run.candidates:
        parts.append(candidates(run.candidates, run_columns(run)))
    parts += [remark(each) for each in run.remarks if not each.withdrawn]
    for judge in ("person", "model"):
        if choices := [f"{each.better} > {each.worse}" for each in run.preferences if each.by == judge]:
            parts.append(f"A {judge} preferred: {', '.join(choices)}")
    if best := run.best:
        parts += [f"# {best.reward_path}\n{best.code.strip()}"] if best.code else []
        parts.append(table(_best(run, best)))
        parts += [peak_note(best.confirmed)] if best.confirmed else []
        parts += [peak_note(best.warm, "Warm-started training")] if best.warm and best.warm.peak else []
    return "\n\n".join(filter(None, parts))


def candidates(shown: Sequence[CandidateSummary], names: Sequence[str] = ()) -> str:
    """`names` are the measures to show; by default, those that the candidates have."""
    names = names or columns(shown)
    head = ["id", "status", "steps", *(TITLES[name] for name in names), "parents", "notes"]
    return table([head, *(_candidate(candidate, names) for candidate in shown)])


def remark(said: RemarkSummary) -> str:
    lines = [f"Remark {said.id}{' (withdrawn)' if said.withdrawn else ''}: {said.text}"]
    if rule := said.rule:
        lines.append(f"  {'Rule' if rule.approved else 'Draft, not approved'}: {rule.text}")
        lines += [f"  In force meanwhile: {rule.in_force}"] if rule.in_force and not rule.approved else []
        rows = [["", id, number(value), "" if rule.met[id] else "misses it"] for id, value in rule.values.items()]
        lines += [table(rows)] if rows else []
    return "\n".join(lines)


def methods(listed: Sequence["Method"], markdown: bool) -> str:
    if markdown:
        cells = [[f"`{method.name}`", method.about, method.paper, method.departs] for method in listed]
        head = [["Method", "What it does", "Paper", "Where ours departs"], ["---"] * 4]
        return "\n".join(f"| {' | '.join(row)} |" for row in head + cells)
    rows = []
    for method in listed:
        rows += [[method.name, method.about], ["", f"Paper: {method.paper}. {method.departs}"]]
    return table(rows)


def training(result: "TrainResult") -> str:
    rows = [["Run", result.run], ["Spent", f"{result.env_steps:,} env steps, {result.cpu_seconds:.0f} CPU seconds"]]
    rows += _baselines(result.baselines) + _confirmed("Trained", result)
    rows.append(["Env's own return", f"{number(result.native_return)} on {seeds(len(result.per_seed))}"])
    return "\n\n".join(filter(None, [*(f"Warning: {w}" for w in result.warnings), table(rows), peak_note(result)]))


def estimate(result: "Estimate") -> str:
    minutes = f"{result.wall_seconds / 60:.1f} min on {result.workers} workers"
    rows = [["Model", result.model or ""], ["Simulator", result.sim], ["Training", f"{result.env_steps:,} env steps"]]
    rows.append(["Time", f"about {minutes}" + (", and the wait for replies" if result.llm_calls else "")])
    if result.llm_calls:
        tokens = f"about {result.input_tokens:,} tokens in and {result.output_tokens:,} out"
        cost = "unknown: set the prices in [llm]" if result.usd is None else f"about ${result.usd:.2f}"
        rows += [["Calls", f"{result.llm_calls}, {tokens}; more with repairs or long reasoning"], ["Cost", cost]]
    return table(rows)


def health(result: "Health") -> str:
    return table([[check.status, check.name, f"{check.detail}. {check.remedy}"] for check in result.checks])


def env_check(result: "CheckResult") -> str:
    rows = [["Simulator", result.sim], ["Horizon", f"{result.horizon} steps"], ["Actions", result.action_space]]
    fields = "\n".join(f"  {field.text}" for field in result.fields)
    parts = [f"Fields:\n{fields}", table(rows + _baselines(result.baselines))]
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


def _best(run: RunSummary, best: Best) -> list[list[str]]:
    rows = [["Best", f"{best.id}, by {best.selected_by}"]]
    if best.selected and run.model and is_measured(best.selected):
        rows.append(["In the search", measures(best.selected)])
    rows += _baselines(run.baselines)
    if not best.confirmed:
        # A search on `fail` alone has no measure to confirm by.
        confirmable = best.selected and (best.selected.success, best.selected.score) != (None, None)
        return [*rows, ["Confirmed", "not yet; `resume` does that" if confirmable else "nothing to confirm"]]
    rows += _confirmed("From scratch," if best.warm else "Confirmed", best.confirmed)
    rows += _confirmed("Warm-started,", best.warm) if best.warm else []
    count = seeds(len(best.confirmed.per_seed))
    return rows + [["Confirmed rule", f"{number(value)} on {count}; {rule}"] for rule, value in best.rules.items()]


def _candidate(c: CandidateSummary, names: Sequence[str]) -> list[str]:
    notes = (
        f"of {c.duplicate_of}"
        if c.duplicate_of
        else ", ".join(dict.fromkeys([*(f.code for f in c.findings), *c.diagnoses]))
    )
    figures = [figure(getattr(c, name), name) for name in names]
    return [c.id, c.status, f"{c.env_steps:,}", *figures, " ".join(c.parents), notes]


def _baselines(baselines: Mapping[str, Result]) -> list[list[str]]:
    titles = {"random": "Random play", "idle": "Doing nothing"}
    return [[titles[name], measures(result)] for name, result in baselines.items() if is_measured(result)]


def _confirmed(title: str, confirmed: Confirmed) -> list[list[str]]:
    rows, count = [], seeds(len(confirmed.per_seed))
    for name, words in TITLES.items():
        if found := over_seeds(confirmed, name):
            said = f"{figure(found.mean, name)} on {count}"
            if found.interval:
                low, high = (figure(end, name) for end in found.interval)
                said += f" (95% interval {low} to {high}); by seed {', '.join(figure(v, name) for v in found.values)}"
            rows.append([f"{title} {words}", said])
    if rows and confirmed.peak:
        rows.append([f"{title} peak" if title.endswith(",") else "Peak", peak_text(confirmed.peak)])
    return rows


def _spent(spent: Spent) -> str:
    parts = [f"{spent.env_steps:,} env steps", f"{spent.cpu_seconds:.0f} CPU seconds"]
    if spent.llm_calls:
        parts.append(f"{spent.llm_calls} model calls")
        if spent.input_tokens is not None and spent.output_tokens is not None:
            parts.append(f"{spent.input_tokens:,} tokens in and {spent.output_tokens:,} out")
        parts.append("cost unknown" if spent.usd is None else f"${spent.usd:.2f}")
    return ", ".join(parts)


def printable(message: str) -> str:
    """Text from a model or a file, without the characters that would command a terminal."""
    return _CONTROL.sub("\N{REPLACEMENT CHARACTER}", message)


def emit(result: T, as_text: Callable[[T], str], as_json: bool) -> None:
    print(json.dumps(result, default=dataclasses.asdict, indent=1) if as_json else printable(as_text(result)))


def finish_run(summary: RunSummary, as_json: bool) -> NoReturn:
    status = _EXIT.get(summary.status, 3)
    shown = summary if as_json else dataclasses.replace(summary, message="")
    if as_json or status != 3 or summary.candidates:
        emit(shown, run_summary, as_json)
    going_on = f"\nTo go on: rewardsmith resume {shlex.quote(summary.run)}" if status == 3 else ""
    if summary.message:
        print(printable(summary.message + going_on), file=sys.stderr)
    raise typer.Exit(status)


def main_with_faults(app: typer.Typer) -> NoReturn:
    """Run a command, turning each kind of fault into one message and its exit status."""
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    # A shell starts a background job with SIGINT ignored, and `kill -INT` should still stop it.
    _on_stop_signals(_interrupt)
    try:
        status = app(prog_name="rewardsmith", standalone_mode=False) or 0
    except RewardsmithError as error:
        _fail(error.code, error.message, error.exit_status)
    except (typer.Abort, KeyboardInterrupt):
        status = 130
    except typer.TyperException as error:
        _fail("usage", _usage(error), 2)
    except OSError as error:
        where = f" {error.filename}" if error.filename else ""
        _fail("file-system", f"Cannot use the file or folder{where}: {error.strerror or error}.", 2)
    except Exception:
        _fail("bug", f"{traceback.format_exc()}\nThis is a bug in rewardsmith. Finished work is kept.", 70)
    if status == 130:
        _fail("interrupted", _INTERRUPTED, 130)
    sys.exit(status)


def _on_stop_signals(handler: Callable[..., Any] | signal.Handlers) -> None:
    for stop_signal in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop_signal, handler)


def _interrupt(*_: object) -> NoReturn:
    _on_stop_signals(_leave_now)
    raise KeyboardInterrupt


def _leave_now(*_: object) -> NoReturn:
    """A second Ctrl-C skips the tidying up. That is safe: files are written atomically, and workers end with us."""
    _on_stop_signals(signal.SIG_IGN)
    # Not `print`, which the signal may have broken into.
    with suppress(OSError):
        os.write(1, _as_json("interrupted", _INTERRUPTED).encode())
        os.write(2, f"{_SHOW_CURSOR if os.isatty(2) else ''}{_INTERRUPTED}\n".encode())
    os._exit(130)


def _usage(error: Any) -> str:
    message, context = error.format_message(), getattr(error, "ctx", None)
    return message if message.startswith("Usage:") or not context else f"{message} See `{context.command_path} --help`."


def _fail(code: str, message: str, status: int) -> NoReturn:
    # A signal now would cut the report short or double it. Afterwards, one ends an exit that hangs.
    _on_stop_signals(signal.SIG_IGN)
    with suppress(OSError):  # The log may be on the disk that is full.
        print(printable(message), file=sys.stderr, flush=True)
    print(_as_json(code, message), end="", flush=True)
    _on_stop_signals(lambda *_: os._exit(status))
    sys.exit(status)


def _as_json(code: str, message: str) -> str:
    return json.dumps({"error": {"code": code, "message": message}}) + "\n" if "--json" in sys.argv[1:] else ""
