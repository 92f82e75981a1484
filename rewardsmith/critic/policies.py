"""The part of the bank that short trainings supply: their policies' episodes, from the same starts as the rest."""

from pathlib import Path
from typing import Any

import numpy as np

from ..data.episodes import Episode
from ..data.policy import NumpyPolicy
from ..envs.make import for_few_envs, make_task_env
from ..envs.play import play
from ..envs.seeding import derive_seeds
from ..envs.task_env import TaskEnv
from ..runs.layout import POLICY
from ..task.settings import Task
from ..workers.job import Context, job
from .episode_bank import load_bank, new_records, play_counterfactuals, save_bank
from .native import save_native
from .probe import ENVS

# Starts on which the bank's explored play did not overfit the env's noise, as far as this many steps allow.
_FEWEST_NEW_STARTS, _MOST_NEW_STARTS, _NEW_STEPS = 3, 8, 3000


@job("sim")
def play_policies(context: Context, task: Task, sources: list[str]) -> dict[str, Any]:
    """Each of `sources` names an input that holds a policy. The other inputs are the bank's folders."""
    bank = load_bank([path for name, path in context.inputs.items() if name not in sources], ())[0]
    horizon = task.horizon or 1
    new = derive_seeds(int(np.clip(_NEW_STEPS // horizon, _FEWEST_NEW_STARTS, _MOST_NEW_STARTS)), "short training")
    seeds = [*dict.fromkeys(episode.seed for episode in bank if episode.source == "idle"), *new]
    with make_task_env(for_few_envs(task), min(len(seeds), ENVS)) as task_env:
        task_env.records_native = True
        still = np.tile(task_env.actions.idle, (task_env.num_envs, 1))
        trained = [e for name in sources for e in _play(task_env, context.inputs[name] / POLICY, seeds, name)]
        played = [*trained, *play(task_env, new, lambda *_: still, "idle")]
        if not any(episode.really_succeeded for episode in bank):
            played += play_counterfactuals(task_env, new_records(trained, bank, horizon))
    save_bank(played, context.out)
    save_native(played, context.out)
    return {"other_steps": sum(map(len, played))}


def _play(task_env: TaskEnv, file: Path, seeds: list[int], source: str) -> list[Episode]:
    policy, rng = NumpyPolicy.load(file), np.random.default_rng(0) if task_env.task.train.sample_actions else None
    return play(task_env, seeds, lambda obs, *_: task_env.actions.decode(policy.act(obs, rng, task_env.masks)), source)
