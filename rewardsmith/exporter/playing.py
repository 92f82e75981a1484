"""The worker's jobs behind `export`: playing an export as its user will, and watching which files an env uses."""

import importlib
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from ..core.errors import InputError
from ..core.outcomes import Outcome, summarise
from ..core.task import Task
from ..envs.generators import seed_globals
from ..envs.loading import blame
from ..envs.lost import LostEpisodes
from ..envs.opening import open_world
from ..envs.play import play
from ..workers.job import Context, job

_SUITE_ENVS, _WATCHED_EPISODES = 32, 4


@job("driver")
def watch_env(context: Context, task: Task) -> dict[str, Any]:
    """The worker reports the files."""
    with np.errstate(all="ignore"), closing((world := open_world(task, 2)).sim):
        rng, seeds = np.random.default_rng(0), range(_WATCHED_EPISODES)
        play(world, seeds, lambda *_: world.actions.sample(rng, 2), "random", context.beat)
    return {}


@job("driver")
def play_export(
    context: Context, seeds: list[int], suite: bool, away_from: list[str], restored: dict[str, str]
) -> dict[str, Any]:
    """Play a copy of the export, with none of the folders `away_from` to import from. `restored` replace its files."""
    context.retire = True
    copy = Path(tempfile.mkdtemp(), "export")
    shutil.copytree(context.inputs["export"], copy)
    for place, original in restored.items():
        shutil.copyfile(original, copy / place)
    sys.path[:] = [str(copy), *(entry for entry in sys.path if entry not in away_from)]
    seed_globals(0)
    try:
        wrapper, policy = (importlib.import_module(name) for name in ("wrapper", "policy"))
        outcomes = list((_play_batch if suite else _play)(wrapper, policy, seeds, context))
    except Exception as error:
        # The export's own errors are of its own copy of our classes.
        fault = (
            InputError("env-error", str(error)) if hasattr(error, "exit_status") else blame("env-error", "It", error)
        )
        raise InputError("env-error", str(fault).replace(f"{copy}/", "")) from None
    return {"result": summarise(outcomes).to_dict()}


def _play(wrapper: Any, policy: Any, seeds: list[int], context: Context) -> Iterator[Outcome]:
    env, losses = wrapper.make_env(), LostEpisodes()
    act, measure = policy.Policy(env), wrapper.TASK.measure
    for seed in seeds:
        losses.started += 1
        try:
            obs, info = env.reset(seed=seed)
            done = False
            while not done:
                obs, _, terminated, truncated, info = env.step(act(obs))
                done = terminated or truncated
                context.beat()
            yield Outcome(**info["outcome"])
        except Exception as error:
            if getattr(error, "code", None) != "env-error":
                raise
            losses.note(str(error), seed)
            no = False if measure.success else None
            yield Outcome(0, no, no, None, None, 0.0, False, lost=True)


def _play_batch(wrapper: Any, policy: Any, seeds: list[int], context: Context) -> Iterator[Outcome]:
    """Each env plays the same number of episodes, so short ones are not favoured."""
    unbatched = wrapper.TASK.train.sim == "maniskill" and wrapper.TASK.train.device == "cpu"
    count = 1 if unbatched else min(len(seeds), _SUITE_ENVS)
    env, left = wrapper.make_env(count), [len(seeds) // count] * count
    act, sim = policy.Policy(env), env.rewardsmith.world.sim.inner
    env.reset(seed=seeds[0])
    while any(left):
        ended = env.step(act())[-1]["outcomes"]
        for index in (index for index in ended if left[index]):
            left[index] -= 1
            yield Outcome(**ended[index])
        if ended and not sim.resets_itself:
            env.reset(options={"env_idx": sys.modules["torch"].tensor(sorted(ended), device=sim.device)})
        context.beat()
