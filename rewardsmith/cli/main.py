"""The commands, in the order of `--help`. Each is a thin call into the Python API.

A flag that is named after a setting, `--set` and the Ray flags reach the API through `context`: see `options`.
"""

import shlex
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer
from typer import Argument, Context, Option

import rewardsmith

from ..errors import InputError
from ..files import read_json
from ..runs.clips import Clip, Clips
from ..runs.steering import draft_path
from ..runs.summary import RunSummary
from . import agent, check, init, text
from . import options as o
from .interactive import terminal_user
from .output import emit, printable, run_app, say, show_progress

Format = StrEnum("Format", ["text", "markdown", "csv", "latex", "json"])

app = typer.Typer(
    help="Turn a goal in words and an RL environment into a reward function, a policy and evidence that it works.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


@app.command()
def run(
    context: Context,
    task: o.OptionalTask = None,
    env: o.Env = None,
    goal: o.Goal = None,
    horizon: o.Horizon = None,
    model: o.Model = None,
    method: o.Method = None,
    start_from: o.From = None,
    guide: o.TrainingGuide = None,
    guided: o.Guided = None,
    source: o.Source = None,
    tune: o.Tune = None,
    interactive: o.Interactive = False,
    rounds: o.Rounds = None,
    candidates: o.Candidates = None,
    steps: o.Steps = None,
    max_steps: o.MaxSteps = None,
    minutes: o.Minutes = None,
    workers: o.Workers = None,
    ray: o.Ray = None,
    ray_cpus: o.RayCpus = None,
    ray_gpus: o.RayGpus = None,
    seed: o.Seed = None,
    out: o.Out = None,
    max_usd: o.MaxUsd = None,
    stop_at: o.StopAt = None,
    algo: o.Algo = None,
    trainer: o.Trainer = None,
    confirm_with: o.ConfirmWith = None,
    device: o.Device = None,
    sim: o.Sim = None,
    prompts: o.Prompts = None,
    set_: o.Set = None,
    yes: o.Yes = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only estimate the time, tokens and cost.")] = False,
    as_json: o.Json = False,
) -> None:
    """Search for a reward, and confirm the best on fresh seeds."""
    if dry_run and ray:
        raise InputError("bad-flag", "--dry-run times this machine, not a cluster. Leave out --ray.")
    if dry_run:
        estimate = rewardsmith.estimate(task, start_from=start_from, guide=guide, **o.settings(context))
        emit(estimate, text.estimate(estimate), as_json)
        return
    given = o.cluster(context) | o.settings(context)
    with show_progress() as listener:
        person = terminal_user(listener) if interactive else None
        summary = rewardsmith.run(
            task, out=out, yes=yes, start_from=start_from, guide=guide, person=person, listener=listener, **given
        )
    _finish(summary, as_json)


@app.command()
def resume(
    context: Context,
    run: o.Run,
    guided: Annotated[bool | None, Option("--guided", help="Changes nothing: a guided run stays so.")] = None,
    rounds: o.Rounds = None,
    model: o.Model = None,
    workers: o.Workers = None,
    ray: o.Ray = None,
    ray_cpus: o.RayCpus = None,
    ray_gpus: o.RayGpus = None,
    max_usd: o.MaxUsd = None,
    stop_at: o.StopAt = None,
    tune: o.Tune = None,
    interactive: o.Interactive = False,
    set_: o.Set = None,
    yes: o.Yes = False,
    as_json: o.Json = False,
) -> None:
    """Go on with a run after any stop, or give it more rounds."""
    given = o.cluster(context) | o.settings(context)
    with show_progress() as listener:
        person = terminal_user(listener) if interactive else None
        summary = rewardsmith.resume(run, yes=yes, person=person, listener=listener, **given)
    _finish(summary, as_json)


def _finish(summary: RunSummary, as_json: bool) -> NoReturn:
    status = {"finished": 0, "no-signal": 1, "failed": 1}.get(summary.status, 3)
    if as_json or status != 3 or summary.candidates:
        emit(summary, text.run_summary(replace(summary, message="")), as_json)
    going_on = f"\nTo go on: rewardsmith resume {shlex.quote(summary.run)}" if status == 3 else ""
    if summary.model == "agent" and summary.status == "waiting":
        going_on = f"\nTo go on: rewardsmith submit {shlex.quote(summary.run)} REWARD.py, or rewardsmith confirm"
    if summary.message:
        say(summary.message + going_on)
    raise typer.Exit(status)


@app.command()
def show(run: o.Run, as_json: o.Json = False) -> None:
    """Print the state of a run."""
    summary = rewardsmith.show(run)
    emit(summary, text.run_summary(summary), as_json)


for command in check.COMMANDS:
    app.command()(command)


@app.command()
def train(
    context: Context,
    task: o.Task,
    reward: Annotated[str, Argument(metavar="REWARD.py|native|sparse")],
    steps: o.Steps = None,
    max_steps: o.MaxSteps = None,
    seeds: Annotated[int, Option(metavar="COUNT", help="How many seeds, counting up from --seed.")] = 1,
    ablate: Annotated[bool, Option("--ablate", help="Also train it without each of its terms.")] = False,
    guide: o.TrainingGuide = None,
    guided: o.Guided = None,
    method: o.Method = None,
    seed: o.Seed = None,
    workers: o.Workers = None,
    ray: o.Ray = None,
    ray_cpus: o.RayCpus = None,
    ray_gpus: o.RayGpus = None,
    out: o.Out = None,
    algo: o.Algo = None,
    trainer: o.Trainer = None,
    device: o.Device = None,
    sim: o.Sim = None,
    set_: o.Set = None,
    as_json: o.Json = False,
) -> None:
    """Train and evaluate one reward, the env's own (native), or the bare measure (sparse)."""
    given = o.cluster(context) | o.settings(context)
    with show_progress() as listener:
        result = rewardsmith.train(
            task, reward, seeds=seeds, ablate=ablate, guide=guide, out=out, listener=listener, **given
        )
    emit(result, text.ablation(result) if ablate else text.training(result), as_json)
    if result.message:
        say(result.message)


@app.command()
def export(
    run: o.Run,
    out: Annotated[Path, Option(metavar="DIR", help="The folder to write.")],
    candidate: Annotated[str | None, Argument(metavar="[ID]", help="By default the best.")] = None,
    as_json: o.Json = False,
) -> None:
    """Write a reward, a Gymnasium wrapper and the policy, which work without rewardsmith, and play them."""
    path = rewardsmith.export(run, candidate, out=out)
    report = read_json(path / "export.json")["report"]
    said = f"Exported to {path}. Its README.md shows how to use it.\n\n{report.pop('text')}"
    emit({"out": str(path), **report}, said, as_json)


app.command()(init.init)


@app.command()
def doctor(
    model: Annotated[str | None, Option(help="Make one tiny call to this model, and say what it cost.")] = None,
    as_json: o.Json = False,
) -> None:
    """Check the install, keys, rendering, GPU and simulators."""
    health = rewardsmith.doctor(model)
    emit(health, text.health(health), as_json)
    raise typer.Exit(0 if health.ok else 2)


@app.command()
def tasks(as_json: o.Json = False) -> None:
    """List the bundled tasks."""
    listed = [{"name": name, "goal": goal} for name, goal in rewardsmith.tasks().items()]
    emit({"tasks": listed}, text.table([[t["name"], t["goal"].splitlines()[0]] for t in listed]), as_json)


@app.command()
def methods(
    markdown: Annotated[bool, Option("--markdown", help="As a Markdown table.")] = False, as_json: o.Json = False
) -> None:
    """List the bundled methods, each with its paper and where ours departs from it."""
    listed = rewardsmith.methods()
    emit({"methods": listed}, text.methods(listed, markdown), as_json)


@app.command()
def feedback(
    run: o.Run,
    remark: Annotated[str | None, Argument(metavar="TEXT")] = None,
    withdraw: Annotated[int | None, Option(metavar="N", help="Take back remark N.")] = None,
    as_json: o.Json = False,
) -> None:
    """Say what is wrong. The remark stands in every later round until it is withdrawn."""
    if (remark is None) == (withdraw is None):
        raise InputError("usage", "Give either a remark, in quotes, or --withdraw N.")
    if withdraw is not None:
        withdrawn = rewardsmith.withdraw(run, withdraw)
        emit(withdrawn, text.remark(withdrawn), as_json)
        return
    stored, state, name = rewardsmith.feedback(run, remark or ""), rewardsmith.show(run), shlex.quote(str(run))
    rounds = f" --rounds {state.rounds_done + 1}" if state.rounds_done >= state.rounds else ""
    by_agent = state.model == "agent"
    rows = [
        ["To make it count in selection too:", f"rewardsmith require {name} {stored.id}"],
        ["To go on:", "ask your agent for another round" if by_agent else f"rewardsmith resume {name}{rounds}"],
    ]
    emit(stored, f"{text.remark(stored)}\n{text.table(rows)}", as_json)


@app.command()
def require(
    run: o.Run,
    remark: Annotated[
        str, Argument(metavar="N", help="A remark's number, or jerk, chatter, effort or time_to_success.")
    ],
    model: o.Model = None,
    yes: Annotated[bool, Option("--yes", help="Approve the draft.")] = False,
    as_json: o.Json = False,
) -> None:
    """Turn a remark into a requirement or a measure, and show its values on the candidates."""
    drafted = rewardsmith.require(run, int(remark) if remark.isdecimal() else remark, yes=yes, model=model)
    approve = f"\nEdit {draft_path(run, drafted.id)} if need be. The same command with --yes approves it."
    emit(drafted, text.remark(drafted) + (approve if drafted.rule and not drafted.rule.approved else ""), as_json)


@app.command()
def prefer(
    run: o.Run,
    better: Annotated[str | None, Argument(metavar="BETTER")] = None,
    worse: Annotated[str | None, Argument(metavar="WORSE")] = None,
    withdraw: Annotated[int | None, Option(metavar="N", help="Undo choice N, counting from 1.")] = None,
    as_json: o.Json = False,
) -> None:
    """Choose between two candidates. One that beats the leader becomes the parent and the winner."""
    if better and worse and withdraw is None:
        state = rewardsmith.prefer(run, better, worse)
        line = f"Stored as choice {state.preferences[-1].id}. "
    elif better is None and withdraw is not None:
        state, line = rewardsmith.withdraw_preference(run, withdraw), f"Choice {withdraw} is withdrawn. "
    else:
        raise InputError("usage", "Give either two candidates, the better one first, or --withdraw N.")
    line += text.leader(state)
    emit(state, line, as_json)


@app.command()
def add(
    run: o.Run,
    reward: Annotated[Path, Argument(metavar="REWARD.py")],
    as_json: o.Json = False,
) -> None:
    """Enter your own or an edited reward, through the same critic."""
    id, findings = rewardsmith.add(run, reward)
    lines = [*(f"Warning: {finding}" for finding in findings), f"Added as {id}. `resume` trains it."]
    emit({"id": id, "findings": findings}, "\n".join(lines), as_json)


@app.command()
def clips(
    run: o.Run,
    ids: Annotated[list[str] | None, Argument(metavar="ID", help="By default, all that were fully trained.")] = None,
    as_json: o.Json = False,
) -> None:
    """Film the best, a typical and the worst episode of candidates."""
    with show_progress() as listener:
        found = rewardsmith.clips(run, *(ids or ()), listener=listener)
    emit({"candidates": [_clips_json(id, made) for id, made in found.items()]}, text.clips(found), as_json)


def _clips_json(id: str, made: Clips) -> dict[str, Any]:
    """Without the series, and with whole paths."""

    def listed(clip: Clip) -> dict[str, Any]:
        files = {key: name and str(made.folder / name) for key, name in (("video", clip.video), ("sheet", clip.sheet))}
        return {key: value for key, value in vars(clip).items() if key not in ("steps", "terms", "fields")} | files

    return {"id": id} | vars(made) | {"folder": str(made.folder), "clips": [*map(listed, made.clips)]}


@app.command()
def judge(
    context: Context,
    run: o.Run,
    model: Annotated[str, Option(help="A model that sees images, or manual.")],
    ids: Annotated[list[str] | None, Argument(metavar="ID", help="By default, the best few.")] = None,
    max_usd: o.MaxUsd = None,
    set_: o.LlmSet = None,
    as_json: o.Json = False,
) -> None:
    """Have a vision model rank candidates by their frames. Its verdict counts as a model's preferences."""
    with show_progress() as listener:
        judgement = rewardsmith.judge(run, *(ids or ()), listener=listener, **o.settings(context))
    emit(judgement, text.judgement(judgement), as_json)


@app.command()
def review(
    run: o.Run,
    port: Annotated[int, Option(metavar="N", help="By default any free port.", show_default=False)] = 0,
) -> None:
    """Serve a local page to watch clips, choose between them, leave remarks and start the next round."""
    rewardsmith.review(run, port=port)


for steering in agent.COMMANDS:
    app.command()(steering)


@app.command()
def report(
    run: o.Run,
    out: Annotated[Path, Option(metavar="FILE", help="A new HTML file, or an old report.")],
    as_json: o.Json = False,
) -> None:
    """Write one offline page with a run's result, clips, rewards, curves and prompts; or about a sweep."""
    path = rewardsmith.report(run, out=out)
    emit({"out": str(path)}, f"Wrote {path}.", as_json)


@app.command()
def sweep(
    context: Context,
    file: Annotated[Path, Argument(metavar="FILE", help="A sweep file.")],
    out: Annotated[Path | None, Option(metavar="DIR", help="Its folder. By default runs/ and its name.")] = None,
    workers: o.Workers = None,
    max_usd: o.MaxUsd = None,
    shard: Annotated[str | None, Option(metavar="I/N", help="Only every Nth cell, for a job array.")] = None,
    ray: o.Ray = None,
    ray_cpus: o.RayCpus = None,
    ray_gpus: o.RayGpus = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only list the cells, with time and cost.")] = False,
    as_json: o.Json = False,
) -> None:
    """Run a grid of tasks, methods, models and repeats. Run it again to do what is missing."""
    given: dict[str, Any] = {"out": out, "workers": workers, "max_usd": max_usd, "shard": shard} | o.cluster(context)
    if dry_run:
        with show_progress() as listener:
            estimate = rewardsmith.estimate_sweep(file, listener=listener, **given)
        emit(estimate, text.sweep_estimate(estimate), as_json)
        return
    with show_progress() as listener:
        try:
            result = rewardsmith.sweep(file, listener=listener, **given)
        except KeyboardInterrupt:
            listener.say("To go on with the sweep, give the same command again.")
            raise
    emit(result, text.sweep_summary(result), as_json)
    if not result.complete:
        say(text.unfinished_cells(result.cells))
        raise typer.Exit(3)


@app.command()
def table(
    sweep: Annotated[Path, Argument(metavar="DIR", help="A sweep's folder.")],
    format: Annotated[Format | None, Option(help="By default text.")] = None,
    as_json: o.Json = False,
) -> None:
    """Compare the arms of a sweep, with intervals and costs."""
    if as_json and format not in (None, Format.json):
        raise InputError("usage", f"Give either --json or --format {format}.")
    print(printable(rewardsmith.format_table(rewardsmith.table(sweep), "json" if as_json else format or "text")))


def main() -> None:
    run_app(app)
