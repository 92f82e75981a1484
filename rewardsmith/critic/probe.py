"""The worker's jobs that play in the env: the probe, and the episode bank of each later round."""

import ast
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from importlib.util import decode_source
from typing import Any

import numpy as np

from ..data import episodes as store
from ..data.description import Description, FieldRange, holdout_episodes, selection_episodes, too_easy
from ..data.episodes import Episode, summarise
from ..envs.dynamics import measure_dynamics
from ..envs.loading import Loader
from ..envs.make import complete_task, for_few_envs, make_task_env, physics_warnings, shorter_than_horizon
from ..envs.play import play
from ..envs.seeding import derive_seeds
from ..envs.spaces import ObsScaling
from ..envs.task_env import TaskEnv
from ..envs.variants import require_playable
from ..reward.source import free_names, may_read, names_in, parse_python, statements_needed
from ..runs.layout import EXPLORATION
from ..task.field import Field
from ..task.references import is_reference, split_reference
from ..task.secrets import redacted
from ..task.settings import SUITES, Task, is_batch, replays
from ..workers.job import Context, job
from .env_source import env_source
from .env_warnings import ignores_seed, seeding_warnings, truncation_warnings
from .episode_bank import (
    bounded,
    load_bank,
    new_records,
    play_counterfactuals,
    record_exploration,
    save_bank,
    starts_that_fit,
)
from .explore import Exploration, Explorer, load_exploration, save_exploration
from .native import save_native
from .reach import declared_bounds

# Odd, so that code which mixes up the batch with another axis fails here.
ENVS = 13
_STORED_RANDOM = 39
_SCALING_STEPS = 12
# The envs behind these adapters are known, and their observations are of an ordinary size.
_KNOWN = ("batch", "jax", "warp", *SUITES)

# The probe.


@job("sim")
def probe(context: Context, task: Task, with_source: bool = False) -> dict[str, Any]:
    """Exercise the env, describe it, and store the first part of the bank."""
    physics_warnings()  # Those of this worker's earlier jobs.
    task = complete_task(task)
    with ExitStack() as stack:
        # One with every field, and a quicker one with few. A suite may allow only one env, which then serves as both.
        task_env = stack.enter_context(make_task_env(for_few_envs(task), ENVS))
        lean = task_env if is_batch(task) else stack.enter_context(make_task_env(for_few_envs(task), ENVS, ()))
        task = _with_obs_scaling(task, [task_env, lean])
        task_env.records_native = True
        seeds = derive_seeds(max(holdout_episodes(task), selection_episodes(task)), "probe")
        stored = min(len(seeds), _STORED_RANDOM, max(ENVS, 8000 // task_env.horizon))
        random = _play_random(task_env, seeds[:stored]) + _play_random(lean, seeds[stored:])
        idle = _play_idle(lean, seeds[: min(selection_episodes(task), 2 * ENVS)])
        starts = [episode.seed for episode in random if not episode.outcome.lost]
        found, searched, warnings = _explore(lean, starts or seeds, context)
        explored = record_exploration(task_env, found)
        _require_full_episodes([*random, *idle, *explored], task_env.horizon)
        baselines = [summarise([episode.outcome for episode in played]) for played in (random, idle)]
        warnings += filter(None, [too_easy(*baselines)])
        natural = [*random, *idle, *(episode for episode in explored if episode.source not in ("idle", "standing"))]
        warnings += truncation_warnings(task, natural, lambda: _lengths_repeat(lean, random[:stored], idle))
        # Without counterfactuals, idle play is what shows the score of doing nothing.
        bank = bounded([*explored, *random[:stored], *([] if replays(task) else idle)])
        unseeded = ignores_seed(lean)
        dynamics, measured = measure_dynamics(lean)
        description = Description(
            task=task.updated("probed", dynamics=dynamics),
            fields=[field_range(field, bank) for field in task_env.fields],
            action_space=str(task_env.sim.action_space)[:400],
            discrete=task_env.actions.discrete,
            images=bool(task_env.images),
            measures=_visible_measures(task),
            random=baselines[0],
            idle=baselines[1],
            warnings=seeding_warnings(lean, idle, unseeded) + warnings + physics_warnings(),
            bounds=declared_bounds(task_env, bank),
            ignores_seed=unseeded,
        )
    require_playable(task, lean.obs.shape[1], lean.actions.outputs)
    if with_source:
        source, said = env_source(task)
        description = replace(description, source=source, warnings=description.warnings + said)
    save_bank(bank, context.out)
    save_native(bank, context.out)
    steps = searched + measured + sum(map(len, random + idle + explored))
    return {"description": asdict(description), "other_steps": steps}


@job("sim")
def list_fields(context: Context, task: Task) -> dict[str, list[str]]:
    """The `names` of the visible fields, with as little play as it takes."""
    with make_task_env(for_few_envs(complete_task(task, test_copies=False)), 1) as task_env:
        return {"names": task_env.names}


def _with_obs_scaling(task: Task, task_envs: list[TaskEnv]) -> Task:
    """The task with the scaling that a little random play calls for, which the `task_envs` then apply too."""
    task_env, rng = task_envs[-1], np.random.default_rng(0)
    if task.probed.inherited or task_env.images or (task.train.sim in _KNOWN and not task.train.observe):
        return task
    task_env.scaling = ObsScaling([])
    task_env.reset(derive_seeds(ENVS, "scaling"))
    seen = [task_env.step_at_random(rng)[1] for _ in range(_SCALING_STEPS)]
    entries = ObsScaling.fit(np.concatenate(seen))
    for each in task_envs:
        each.scaling = ObsScaling(entries) if entries else None
    return task.updated("probed", obs_scaling=entries)


def _require_full_episodes(episodes: list[Episode], horizon: int) -> None:
    """An env that truncates all kinds of play at one step has a time limit of its own, which cannot be lifted."""
    cut = [episode for episode in episodes if not (episode.outcome.terminated or episode.outcome.lost)]
    longest = max(map(len, episodes))
    if longest < horizon and len({episode.source for episode in cut}) > 1 and {*map(len, cut)} == {longest}:
        raise shorter_than_horizon(longest, horizon)


def _play_random(task_env: TaskEnv, seeds: list[int]) -> list[Episode]:
    rng = np.random.default_rng(seeds[:1])
    return play(task_env, seeds, lambda *_: task_env.random_actions(rng), "random") if seeds else []


def _play_idle(task_env: TaskEnv, seeds: list[int]) -> list[Episode]:
    still = np.tile(task_env.actions.idle, (task_env.num_envs, 1))
    return play(task_env, seeds, lambda *_: still, "idle")


def _lengths_repeat(task_env: TaskEnv, random: list[Episode], idle: list[Episode]) -> bool:
    again = _play_random(task_env, [e.seed for e in random]) + _play_idle(task_env, [e.seed for e in idle])
    return [*map(len, again)] == [*map(len, random + idle)]


def _explore(task_env: TaskEnv, seeds: list[int], context: Context) -> tuple[list[Exploration], int, list[str]]:
    """What exploration finds, its steps and its warnings. A cached one is used if the env still plays it alike."""
    if (budget := task_env.task.critic.explore_steps) == 0 or not replays(task_env.task):
        return [], 0, []
    cached = context.inputs.get(EXPLORATION)
    found = load_exploration(cached, task_env) if cached else None
    explorer = Explorer(task_env, budget if task_env.task.measure.defined else 1)
    found = found or explorer.explore(seeds[: starts_that_fit(task_env.horizon)])
    save_exploration(found, context.out)
    slow = (
        f"The env is slow, so the critic explored for only {explorer.spent:,} steps. "
        "Set `critic.explore_steps` for verdicts that do not depend on the machine."
    )
    return found, explorer.spent, [slow] if explorer.cut_short else []


def field_range(field: Field, episodes: Sequence[Episode]) -> FieldRange:
    width = field.shape[-1] if field.shape else 1
    values = np.concatenate([episode.rows[field.name] for episode in episodes]).astype(float).reshape(-1, width or 1)
    finite = np.isfinite(values)
    ends = values.min(axis=0, where=finite, initial=np.inf), values.max(axis=0, where=finite, initial=-np.inf)
    lows, highs = ([float(value) if np.isfinite(value) else None for value in end] for end in ends)
    return FieldRange(field, lows, highs)


def _visible_measures(task: Task) -> dict[str, str | None]:
    """The code of each measure; None where it is hidden or would give away a hidden field."""
    hidden = {name for name, spec in task.fields.items() if spec.hidden}
    shown: dict[str, str | None] = {}
    for name in ("success", "fail", "score"):
        if code := getattr(task.measure, name):
            if is_reference(code):
                file, function = split_reference(code)
                code = excerpt(decode_source(redacted(file, Loader(task).path(file).read_bytes())), function)
            shown[name] = None if task.measure.hidden or not code or may_read(code, hidden) else code
    return shown


def excerpt(source: str, function: str) -> str | None:
    """A top-level function with the constants and helpers that it uses, and none of the file's other code.

    The file may also hold the env and its own reward, so a function that reaches into a class gives None.
    """
    defined: dict[str, list[ast.stmt]] = {}
    for statement in parse_python(source).body:
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            defined.setdefault(statement.name, []).append(statement)
        elif isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign):
            for name in names_in(statement, ast.Store):
                defined.setdefault(name, []).append(statement)
    kept = statements_needed([function, "MEMORY"], defined, _outer_names)
    if not any(isinstance(s, ast.FunctionDef) for s in kept) or any(isinstance(s, ast.ClassDef) for s in kept):
        return None
    text = ""
    for statement in sorted(kept, key=lambda statement: statement.lineno):
        gap = "\n" if isinstance(statement, ast.FunctionDef) else ""
        text += gap + _text(statement, source) + "\n"
    return text.strip()


def _outer_names(statement: ast.stmt) -> set[str]:
    """The top-level names that it reads. A local called `reward` must not bring in the function of that name."""
    return free_names(statement) if isinstance(statement, ast.FunctionDef) else names_in(statement)


def _text(statement: ast.stmt, source: str) -> str:
    """As written, with the comment that ends its last line but no statement that shares the line."""
    decorators = "".join(f"@{ast.unparse(node)}\n" for node in getattr(statement, "decorator_list", ()))
    last = source.encode().splitlines()[(statement.end_lineno or statement.lineno) - 1]
    rest = last[statement.end_col_offset :].decode()
    return f"{decorators}{ast.get_source_segment(source, statement)}{rest if rest.lstrip().startswith('#') else ''}"


# The bank of a later round.


@job("sim")
def extend_bank(context: Context, task: Task) -> dict[str, Any]:
    """The trained part of the bank: that of the round before, and the episodes of the policies trained since.

    The inputs that hold such episodes are named `ID/FILE`, after their candidates. The others are the bank's folders.
    """
    files = {path: name.partition("/")[0] for name, path in context.inputs.items() if "/" in name}
    fresh = [replace(e, source=f"policy {id}") for path, id in files.items() for e in store.load(path)]
    fresh = list({(e.source, e.seed, e.outcome): e for e in fresh}.values())
    fresh.sort(key=lambda episode: episode.outcome.merit, reverse=True)
    fixed = [path for name, path in context.inputs.items() if "/" not in name and name != "trained"]
    explored = load_bank(fixed, ())[0]
    earlier = load_bank([context.inputs["trained"]], None)[0] if "trained" in context.inputs else []
    counterfactuals: list[Episode] = []
    if records := (new_records(fresh, explored + earlier, task.horizon or 1) if replays(task) else []):
        with make_task_env(task, ENVS) as task_env:
            counterfactuals = play_counterfactuals(task_env, records)
    covered = {episode.seed for episode in earlier if episode.source == "idle"}
    from_covered_starts = [episode for episode in earlier if episode.seed in covered]
    ordered = dict.fromkeys([*records, *counterfactuals, *from_covered_starts, *fresh, *earlier])
    save_bank(bounded(list(ordered)), context.out)
    return {"other_steps": sum(map(len, counterfactuals))}
