"""The worker's jobs that play in the env: the first probe, and the bank of each later round."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from ..core import episodes as store
from ..core.description import Description, holdout_episodes, selection_episodes, too_easy
from ..core.episodes import Episode
from ..core.outcomes import summarise
from ..core.references import SUITES, replays, suite_of
from ..core.seeds import derive_seeds
from ..core.task import Task
from ..envs.generators import seed_globals
from ..envs.opening import for_few_envs, open_world, physics_warnings, settle, shorter_than_horizon
from ..envs.play import play
from ..envs.spaces import ObsScaling
from ..envs.world import World
from ..workers.job import Context, job
from .bank import bounded, credited, new_leads, record_exploration, starts_that_fit
from .contrasts import play_contrasts
from .describe import field_range, seeding_warnings, visible_measures
from .explore import Explorer, Found
from .leads import load_leads, save_leads
from .storing import load_bank, save_bank

# Odd, so that code which mixes up the batch with another axis fails here.
ENVS = 13
_STORED_RANDOM = 39
_SCALING_STEPS = 12
# The envs behind these adapters are known, and their observations are of an ordinary size.
_KNOWN = ("batch", "jax", "warp", *SUITES)


@job("driver")
def probe(context: Context, task: Task) -> dict[str, Any]:
    """Exercise the env, describe it, and store the first part of the bank."""
    seed_globals(0)
    physics_warnings()  # Those of this worker's earlier jobs.
    with np.errstate(all="ignore"):
        task = settle(task, context.beat)
        with _worlds(for_few_envs(task)) as (world, lean):
            task = _with_obs_scaling(task, [world, lean], context)
            seeds = derive_seeds(max(holdout_episodes(task), selection_episodes(task)), "probe")
            stored = min(len(seeds), _STORED_RANDOM, max(ENVS, 8000 // world.horizon))
            random = _play_random(world, seeds[:stored], context) + _play_random(lean, seeds[stored:], context)
            still = np.tile(lean.actions.idle, (ENVS, 1))
            idle = play(lean, seeds[: min(selection_episodes(task), 2 * ENVS)], lambda *_: still, "idle", context.beat)
            starts = [episode.seed for episode in random if not episode.outcome.lost]
            found, searched, warnings = _explore(lean, starts or seeds, context)
            explored = record_exploration(world, found, context.beat)
            _require_full_episodes([*random, *idle, *explored], world.horizon)
            baselines = [summarise([episode.outcome for episode in played]) for played in (random, idle)]
            warnings += filter(None, [too_easy(*baselines)])
            # Without the explorer's alternatives, idle play is what shows the score of doing nothing.
            bank = bounded([*explored, *random[:stored], *([] if replays(task) else idle)])
            description = Description(
                task=task,
                fields=[field_range(field, bank) for field in world.fields],
                action_space=str(world.sim.action_space)[:400],
                discrete=world.actions.discrete,
                images=bool(world.images),
                measures=visible_measures(task),
                random=baselines[0],
                idle=baselines[1],
                warnings=seeding_warnings(lean, idle) + warnings + physics_warnings(),
            )
    save_bank(bank, context.out)
    return {"description": asdict(description), "other_steps": searched + sum(map(len, random + idle + explored))}


@job("driver")
def extend_bank(context: Context, task: Task, policies: dict[str, str]) -> dict[str, Any]:
    """The trained part of the bank: that of the round before, and the episodes of the policies trained since."""
    seed_globals(0)
    fresh = [e for key, id in policies.items() for e in credited(store.load(context.inputs[key]), id)]
    fresh = list({(e.source, e.seed, e.outcome): e for e in fresh}.values())
    fresh.sort(key=lambda episode: episode.outcome.merit, reverse=True)
    explored = load_bank([context.inputs["explored"]], ())[0]
    earlier = load_bank([context.inputs["trained"]], None)[0] if "trained" in context.inputs else []
    contrasts: list[Episode] = []
    if leads := (new_leads(fresh, explored + earlier, task.horizon or 1) if replays(task) else []):
        with np.errstate(all="ignore"), closing((world := open_world(task, ENVS)).sim):
            contrasts = play_contrasts(world, leads, context.beat)
    contrasted = {episode.seed for episode in earlier if episode.source == "idle"}
    anchors = [episode for episode in earlier if episode.seed in contrasted]
    ordered = dict.fromkeys([*leads, *contrasts, *anchors, *fresh, *earlier])
    save_bank(bounded(list(ordered)), context.out)
    return {"other_steps": sum(map(len, contrasts))}


@contextmanager
def _worlds(task: Task) -> Iterator[tuple[World, World]]:
    """One with every field, and a quicker one with few. A suite may allow only one world, which then serves as both."""
    with ExitStack() as stack:
        world = lean = open_world(task, ENVS)
        stack.callback(world.sim.close)
        if not suite_of(task):
            lean = open_world(task, ENVS, ())
            stack.callback(lean.sim.close)
        yield world, lean


def _with_obs_scaling(task: Task, worlds: list[World], context: Context) -> Task:
    """The task with the scaling that a little random play calls for, which the `worlds` then apply too."""
    world, rng, seen = worlds[-1], np.random.default_rng(0), []
    if task.probed.inherited or world.images or (task.train.sim in _KNOWN and not task.train.observe):
        return task
    world.scaling = ObsScaling([])
    world.reset(derive_seeds(ENVS, "scaling"))
    for _ in range(_SCALING_STEPS):
        ended = np.flatnonzero(world.step(world.actions.sample(rng, ENVS)).done)
        seen.append(world.unscaled)
        if len(ended):
            world.restart(ended)
        context.beat()
    entries = ObsScaling.fit(np.concatenate(seen))
    for each in worlds:
        each.scaling = ObsScaling(entries) if entries else None
    return replace(task, probed=replace(task.probed, obs_scaling=entries))


def _require_full_episodes(episodes: list[Episode], horizon: int) -> None:
    """An env that truncates all kinds of play at one step has a time limit of its own, which cannot be lifted."""
    cut = [episode for episode in episodes if not (episode.outcome.terminated or episode.outcome.lost)]
    longest = max(map(len, episodes))
    if longest < horizon and len({episode.source for episode in cut}) > 1 and {*map(len, cut)} == {longest}:
        raise shorter_than_horizon(longest, horizon)


def _play_random(world: World, seeds: list[int], context: Context) -> list[Episode]:
    rng = np.random.default_rng(seeds[:1])
    return play(world, seeds, lambda *_: world.actions.sample(rng, ENVS), "random", context.beat) if seeds else []


def _explore(world: World, seeds: list[int], context: Context) -> tuple[list[Found], int, list[str]]:
    """What exploration finds, its steps and its warnings. A cached one is used if the env still plays it alike."""
    if (budget := world.task.critic.explore_steps) == 0 or not replays(world.task):
        return [], 0, []
    found = load_leads(context.inputs["leads"], world, context.beat) if "leads" in context.inputs else None
    explorer = Explorer(world, budget if world.task.measure.defined else 1, context.beat)
    found = found or explorer.explore(seeds[: starts_that_fit(world.horizon)])
    save_leads(found, context.out)
    slow = (
        f"The env is slow, so the critic explored for only {explorer.spent:,} steps. "
        "Set `critic.explore_steps` for verdicts that do not depend on the machine."
    )
    return found, explorer.spent, [slow] if explorer.cut_short else []
