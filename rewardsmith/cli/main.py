"""The commands. Each is a thin call into the Python API."""

from pathlib import Path
from typing import Annotated

import typer

import rewardsmith

from ..errors import InputError
from ..files import read_json
from . import feedback, output, sweep, view
from . import options as o
from .feedback import at_the_terminal
from .output import emit, finish_run, main_with_faults
from .progress import live

app = typer.Typer(
    help="Turn a goal in words and an RL environment into a reward function, a policy and evidence that it works.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


@app.command()
def run(
    task: o.OptionalTask = None,
    env: o.Env = None,
    goal: o.Goal = None,
    horizon: o.Horizon = None,
    model: o.Model = None,
    method: o.Method = None,
    start_from: o.From = None,
    tune: o.Tune = None,
    interactive: o.Interactive = False,
    rounds: o.Rounds = None,
    candidates: o.Candidates = None,
    steps: o.Steps = None,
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
    device: o.Device = None,
    sim: o.Sim = None,
    prompts: o.Prompts = None,
    set_: o.Set = None,
    yes: o.Yes = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only estimate the time, tokens and cost.")] = False,
    as_json: o.Json = False,
) -> None:
    """Search for a reward, and confirm the best on fresh seeds."""
    given = o.settings(set_, env=env, goal=goal, horizon=horizon, model=model, rounds=rounds, candidates=candidates)
    given |= o.settings(None, steps=steps, workers=workers, seed=seed, max_usd=max_usd, stop_at=stop_at)
    given |= o.settings(None, algo=algo, trainer=trainer, device=device, sim=sim)
    given |= o.settings(None, prompts=prompts, method=method, tune=tune)
    if dry_run and ray:
        raise InputError("bad-flag", "--dry-run times this machine, not a cluster. Leave out --ray.")
    if dry_run:
        emit(rewardsmith.estimate(task, start_from=start_from, **given), output.estimate, as_json)
        return
    given |= o.settings(None, ray=ray, ray_cpus=ray_cpus, ray_gpus=ray_gpus)
    with live() as listener:
        person = at_the_terminal(listener) if interactive else None
        summary = rewardsmith.run(
            task, out=out, yes=yes, start_from=start_from, person=person, listener=listener, **given
        )
    finish_run(summary, as_json)


@app.command()
def resume(
    run: o.Run,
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
    given = o.settings(set_, rounds=rounds, model=model, workers=workers, max_usd=max_usd, stop_at=stop_at, tune=tune)
    given |= o.settings(None, ray=ray, ray_cpus=ray_cpus, ray_gpus=ray_gpus)
    with live() as listener:
        person = at_the_terminal(listener) if interactive else None
        summary = rewardsmith.resume(run, yes=yes, person=person, listener=listener, **given)
    finish_run(summary, as_json)


@app.command()
def show(run: o.Run, as_json: o.Json = False) -> None:
    """Print the state of a run."""
    emit(rewardsmith.show(run), output.run_summary, as_json)


@app.command()
def check(
    task: o.Task,
    reward: Annotated[Path | None, typer.Argument(metavar="[REWARD.py]", show_default=False)] = None,
    against: Annotated[Path | None, typer.Option(metavar="OTHER.py", help="Compare with another reward.")] = None,
    review: Annotated[str | None, typer.Option(metavar="MODEL", help="Have a model read it against the goal.")] = None,
    method: o.Method = None,
    sim: o.Sim = None,
    set_: o.Set = None,
    as_json: o.Json = False,
) -> None:
    """Describe and exercise the env; with a reward, criticise it. Needs no model."""
    result = rewardsmith.check(task, reward, against=against, review=review, **o.settings(set_, sim=sim, method=method))
    emit(result, output.env_check if reward is None else output.reward_check, as_json)
    raise typer.Exit(0 if result.ok else 1)


@app.command()
def prompt(
    task: o.OptionalTask = None,
    env: o.Env = None,
    goal: o.Goal = None,
    horizon: o.Horizon = None,
    steps: o.Steps = None,
    method: o.Method = None,
    prompts: o.Prompts = None,
    set_: o.Set = None,
    as_json: o.Json = False,
) -> None:
    """Print exactly what a model would be sent first."""
    sent = rewardsmith.prompt(
        task, **o.settings(set_, env=env, goal=goal, horizon=horizon, steps=steps, prompts=prompts, method=method)
    )
    emit({"prompt": sent}, lambda _: sent.removesuffix("\n"), as_json)


@app.command()
def train(
    task: o.Task,
    reward: Annotated[str, typer.Argument(metavar="REWARD.py|native|sparse", show_default=False)],
    steps: o.Steps = None,
    seeds: Annotated[int, typer.Option(metavar="COUNT", help="How many seeds, counting up from --seed.")] = 1,
    ablate: Annotated[bool, typer.Option("--ablate", help="Also train it without each of its terms.")] = False,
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
    given = o.settings(set_, steps=steps, seed=seed, workers=workers, algo=algo, device=device, sim=sim, method=method)
    given |= o.settings(None, trainer=trainer, ray=ray, ray_cpus=ray_cpus, ray_gpus=ray_gpus)
    with live() as listener:
        result = rewardsmith.train(task, reward, seeds=seeds, ablate=ablate, out=out, listener=listener, **given)
    emit(result, sweep.ablated_training if ablate else output.training, as_json)


@app.command()
def export(
    run: o.Run,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write.", show_default=False)],
    candidate: Annotated[str | None, typer.Argument(metavar="[ID]", help="By default the best.")] = None,
    as_json: o.Json = False,
) -> None:
    """Write a reward, a Gymnasium wrapper and the policy, which work without rewardsmith, and play them."""
    path = rewardsmith.export(run, candidate, out=out)
    report = read_json(path / "export.json")["report"]
    said = f"Exported to {path}. Its README.md shows how to use it.\n\n{report.pop('text')}"
    emit({"out": str(path), **report}, lambda _: said, as_json)


@app.command()
def init(
    env: Annotated[str, typer.Argument(metavar="ENV", help="An env as for --env; with --model, also a task file.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The task file to write.")] = Path("task.toml"),
    goal: o.Goal = None,
    model: Annotated[str | None, typer.Option(help="Have this model draft descriptions and measures.")] = None,
    kwargs: Annotated[list[str] | None, typer.Option("--kwarg", metavar="KEY=VALUE", help="Passed to the env.")] = None,
    python: Annotated[Path | None, typer.Option(metavar="PATH", help="The interpreter for its workers.")] = None,
    as_json: o.Json = False,
) -> None:
    """Write a commented task file from what is found in an env."""
    path = rewardsmith.init(env, out=out, goal=goal, model=model, env_kwargs=o.settings(kwargs), python=python)
    todo = "Read the model's drafts, and use this file if you approve" if model else "Choose its fields and measures"
    emit({"task": str(path)}, lambda _: f"Wrote {path}. {todo}; `rewardsmith check` tries it.", as_json)


@app.command()
def doctor(as_json: o.Json = False) -> None:
    """Check the install, keys, rendering, GPU and simulators."""
    health = rewardsmith.doctor()
    emit(health, output.health, as_json)
    raise typer.Exit(0 if health.ok else 2)


@app.command()
def tasks(as_json: o.Json = False) -> None:
    """List the bundled tasks."""
    listed = [{"name": name, "goal": goal} for name, goal in rewardsmith.tasks().items()]
    emit({"tasks": listed}, lambda _: output.table([[t["name"], t["goal"].splitlines()[0]] for t in listed]), as_json)


@app.command()
def methods(
    markdown: Annotated[bool, typer.Option("--markdown", help="As a Markdown table.")] = False, as_json: o.Json = False
) -> None:
    """List the bundled methods, each with its paper and where ours departs from it."""
    listed = rewardsmith.methods()
    emit({"methods": listed}, lambda _: output.methods(listed, markdown), as_json)


for command in (
    *(feedback.feedback, feedback.require, feedback.prefer, feedback.add),
    *(view.clips, view.judge, view.review, view.report),
    *(sweep.sweep, sweep.table),
):
    app.command()(command)


def main() -> None:
    main_with_faults(app)
