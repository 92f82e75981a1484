"""The worker's job that plays untrained networks, to show what a seed gets by chance."""

from contextlib import closing
from typing import Any

import numpy as np

from ..data.description import Description
from ..data.episodes import summarise
from ..envs.make import for_few_envs, make_task_env
from ..envs.seeding import derive_seeds, seed_globals
from ..envs.task_env import TaskEnv, play
from ..workers.job import Context, job

NETWORKS = 48
# Each plays as many episodes in this range as keep them all within a quarter of one training's steps.
_EPISODES = 2, 8
_ENVS, _HIDDEN, _MOST_INPUTS, _WARM_UP_STEPS = 16, 32, 256, 20
# With nothing to learn from, a policy drifts from outputs near zero to ones that span the range of its actions.
_LEAST_OUTPUT = 0.03


@job("gpu")
def play_untrained(context: Context, env: Description) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    each = int(np.clip(env.task.train.steps / 4 / (NETWORKS * env.random.length), *_EPISODES))
    seed_globals(0)
    with np.errstate(all="ignore"), closing((task_env := make_task_env(for_few_envs(env.task), _ENVS, ())).sim):
        networks = _Networks(task_env, rng)
        played = play(
            task_env,
            derive_seeds(NETWORKS * each, "untrained"),
            lambda obs, _, episode: networks.act(obs, episode // each),
            "untrained",
            context.beat,
        )
    outcomes = [episode.outcome for episode in played]
    return {
        "results": [summarise(outcomes[first : first + each]).to_dict() for first in range(0, len(played), each)],
        "other_steps": sum(map(len, played)) + _ENVS * _WARM_UP_STEPS,
    }


class _Networks:
    """Random tanh networks with one hidden layer, on inputs that are normalised by a little random play."""

    def __init__(self, task_env: TaskEnv, rng: np.random.Generator) -> None:
        actions = self._actions = task_env.actions
        task_env.reset(derive_seeds(task_env.num_envs, "untrained", "warm-up"))
        self._inputs = rng.permutation(task_env.obs.shape[1])[:_MOST_INPUTS]
        seen = []
        for _ in range(_WARM_UP_STEPS):
            ended = np.flatnonzero(task_env.step(actions.sample(rng, task_env.num_envs)).done)
            seen.append(task_env.obs[:, self._inputs])
            if len(ended):
                task_env.restart(ended)
        self._mean, self._std = np.mean(seen, axis=(0, 1)), np.std(seen, axis=(0, 1)) + 1e-4
        self._choices = (actions.high - actions.low + 1).astype(int) if actions.discrete else None
        outputs = len(actions.low) if self._choices is None else self._choices.sum()
        sizes = np.exp(rng.uniform(np.log(_LEAST_OUTPUT), 0.0, (NETWORKS, 1, 1)))
        self._first = rng.normal(size=(NETWORKS, len(self._inputs), _HIDDEN)) / np.sqrt(len(self._inputs))
        self._biases = rng.normal(size=(NETWORKS, _HIDDEN))
        self._last = sizes * rng.normal(size=(NETWORKS, _HIDDEN, outputs)) / np.sqrt(_HIDDEN)

    def act(self, obs: np.ndarray, networks: np.ndarray) -> np.ndarray:
        """The rows to apply, each from the network with that number."""
        x = np.clip((obs[:, self._inputs] - self._mean) / self._std, -10, 10)
        hidden = np.tanh(np.einsum("ni,nih->nh", x, self._first[networks]) + self._biases[networks])
        out = np.einsum("nh,nho->no", hidden, self._last[networks])
        if self._choices is None:
            return self._actions.from_unit(out)
        parts = np.split(out, np.cumsum(self._choices)[:-1], axis=1)
        return self._actions.decode(np.stack([part.argmax(axis=1) for part in parts], axis=1))
