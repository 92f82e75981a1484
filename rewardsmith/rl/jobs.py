"""The jobs that workers run: a slice of training, and the measurements that a search makes round it."""

import time
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from ..data.description import Description, selection_episodes
from ..data.episodes import summarise
from ..envs.make import for_few_envs, make_task_env
from ..envs.play import play
from ..envs.seeding import derive_seeds
from ..envs.task_env import TaskEnv
from ..errors import Finding, RewardFault
from ..reward.spec import RewardSpec
from ..runs.layout import POLICY
from ..task.settings import TrainSettings
from ..time_limit import TimeLimit
from ..workers.job import Context, job
from .config import resolve_config, trained_by
from .evaluation import Evaluator
from .external import TRIVIAL_REWARD, ExternalTraining, time_external
from .hyperparameters import TrainConfig
from .learner import make_learner
from .reward_manager import RewardManager
from .runner import Runner, open_vec_env
from .trial_slice import SliceResult, TrialState

TIMED_SECONDS = 2.5
# An external trainer cannot be stopped, so it is timed on a small budget.
TIMED_STEPS = 2048
UNTRAINED_NETWORKS = 48
# Each plays as many episodes in this range as keep them all within a quarter of one training's steps.
_EPISODES = 2, 8
_ENVS, _HIDDEN, _MOST_INPUTS, _WARM_UP_STEPS = 16, 32, 256, 20
# With nothing to learn from, a policy drifts from outputs near zero to ones that span the range of its actions.
_LEAST_OUTPUT = 0.03


@dataclass(frozen=True)
class Slices:
    trials: list[SliceResult]


@job("gpu")
def train(
    context: Context,
    env: Description,
    config: TrainConfig,
    trials: list[TrialState],
    until: float,
    holdout: bool,
    peak: bool,
) -> Slices:
    """Train `trials`, which have come equally far, up to the share `until` of the budget.

    Trial k reads the folder of its previous slice from the input `previous-k`, or a policy to start from from
    `start-k`. It learns from its `guide`, or from the policy `demonstrator-k`, if every slice is given that. A first
    slice begins from the episodes in the input `replay`. It leaves its files in the folder `k`.
    With `holdout`, or if the training has ended by itself, the kept checkpoint then plays held-out episodes, and with
    `peak` so does the best checkpoint of the whole training, and the kept one plays in the task's variants.
    Its progress is in env steps of this slice.
    """
    env = trained_by(env)
    if not config.external:
        return Slices(Runner(context, env, config, trials).run(until, holdout, peak))
    (trial,), steps = trials, max(1, round(until * env.task.train.budget))
    with ExternalTraining(context, env, config, trial.reward, trial.seed, steps) as training:
        return Slices([training.run(holdout, peak)])


@dataclass(frozen=True)
class ShortTraining:
    """`env_steps` is 0 if it was given up, as for the reward's `finding`."""

    env_steps: int
    finding: Finding | None = None


@job("driver")
def train_briefly(
    context: Context, env: Description, reward: RewardSpec, steps: int, seconds: float | None
) -> ShortTraining:
    """Train our PPO with no evaluation, and leave its policy.

    It stops after `seconds` of CPU time, or as soon as it is clear that these will not reach a third of the `steps`.
    """
    given = env.task.train
    # The hyperparameters of another algorithm do not suit PPO.
    train = given if given.algo in ("auto", "ppo") else TrainSettings(gamma=given.gamma, sim=given.sim)
    train = replace(train, steps=steps, algo="ppo", trainer="auto", device="cpu", kwargs={}, guided=False)
    task = for_few_envs(replace(env.task, train=replace(train, observe=given.observe, envs=None)))
    config = resolve_config(replace(env, task=task))
    try:
        with open_vec_env(task, [RewardManager(reward, env.names, config)], [0]) as vec_env:
            learner, limit = make_learner(vec_env, config, task.train, [0]), TimeLimit(seconds)
            for done in range(1, config.iterations + 1):
                learner.learn(done)
                if (used := limit.used) > 0.1 and used > 3 * done / config.iterations:
                    return ShortTraining(0)
                if used > 1:
                    break
    except RewardFault as fault:
        return ShortTraining(0, fault.finding)
    learner.policy(0).save(context.out / POLICY)
    return ShortTraining(done * config.size)


@job("driver")
def check_trainer(context: Context, env: Description) -> dict[str, Any]:
    """Load an external trainer, and for `sb3` make its model. This machine may lack the device."""
    env = trained_by(replace(env, task=env.task.updated("train", device="cpu")))
    with ExternalTraining(context, env, resolve_config(env), RewardSpec(TRIVIAL_REWARD), 0, 1) as training:
        trainer = training.load()
        if env.task.train.trainer == "sb3":
            with training.blamed():
                trainer.build(training.make_env, 0, envs=1)
    return {}


@job("gpu")
def check_device(context: Context, device: str) -> dict[str, Any]:
    from ..envs.device import require_device

    require_device(device)
    return {}


@job("gpu")
def time_training(context: Context, env: Description, members: int) -> dict[str, Any]:
    """Wall seconds to set a slice up, and for all the `members` to train on one step each and to evaluate for one."""
    env = trained_by(env)
    task, config, seeds = env.task, resolve_config(env), list(range(members))
    if config.external:
        return time_external(context, env, config, min(task.train.budget, TIMED_STEPS))
    began, episodes = time.monotonic(), min(selection_episodes(task), config.envs)
    rewards = [RewardManager(RewardSpec(TRIVIAL_REWARD), env.names, config) for _ in seeds]
    with open_vec_env(task, rewards, seeds) as vec_env:
        learner = make_learner(vec_env, config, task.train, seeds)
        # The first iteration also loads code.
        learner.learn(1)
        ready, done = time.monotonic(), 1
        while time.monotonic() - ready < TIMED_SECONDS:
            learner.learn(done := done + 1)
        trained, policy = time.monotonic(), learner.policy(0)
    with closing(Evaluator(task, members, episodes, config.envs, None)) as evaluator:
        opened = time.monotonic()
        played, *_ = evaluator.play([(policy, range(episodes))] * members)
    iteration = (trained - ready) / (done - 1)
    return {
        "seconds": time.monotonic() - began,
        "setup": min(max(ready - began - iteration, 0.0), iteration),
        "training": iteration / config.size,
        "evaluation": (time.monotonic() - opened) / sum(map(len, played)),
    }


@job("gpu")
def play_untrained(context: Context, env: Description) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    each = int(np.clip(env.task.train.usual_steps / 4 / (UNTRAINED_NETWORKS * env.random.length), *_EPISODES))
    with make_task_env(for_few_envs(env.task), _ENVS, ()) as task_env:
        networks = _RandomNetworks(task_env, rng)
        played = play(
            task_env,
            derive_seeds(UNTRAINED_NETWORKS * each, "untrained"),
            lambda obs, _, episode: networks.act(obs, episode // each),
            "untrained",
        )
    outcomes = [episode.outcome for episode in played]
    return {
        "results": [asdict(summarise(outcomes[first : first + each])) for first in range(0, len(played), each)],
        "other_steps": sum(map(len, played)) + _ENVS * _WARM_UP_STEPS,
    }


class _RandomNetworks:
    """Random tanh networks with one hidden layer, on inputs that are normalised by a little random play."""

    def __init__(self, task_env: TaskEnv, rng: np.random.Generator) -> None:
        self._env, actions = task_env, task_env.actions
        task_env.reset(derive_seeds(task_env.num_envs, "untrained", "warm-up"))
        self._inputs = rng.permutation(task_env.obs.shape[1])[:_MOST_INPUTS]
        seen = [task_env.step_at_random(rng)[0][:, self._inputs] for _ in range(_WARM_UP_STEPS)]
        self._mean, self._std = np.mean(seen, axis=(0, 1)), np.std(seen, axis=(0, 1)) + 1e-4
        sizes = np.exp(rng.uniform(np.log(_LEAST_OUTPUT), 0.0, (UNTRAINED_NETWORKS, 1, 1)))
        self._first = rng.normal(size=(UNTRAINED_NETWORKS, len(self._inputs), _HIDDEN)) / np.sqrt(len(self._inputs))
        self._biases = rng.normal(size=(UNTRAINED_NETWORKS, _HIDDEN))
        self._last = sizes * rng.normal(size=(UNTRAINED_NETWORKS, _HIDDEN, actions.outputs)) / np.sqrt(_HIDDEN)

    def act(self, obs: np.ndarray, networks: np.ndarray) -> np.ndarray:
        """The rows to apply, each from the network with that number."""
        x = np.clip((obs[:, self._inputs] - self._mean) / self._std, -10, 10)
        hidden = np.tanh(np.einsum("ni,nih->nh", x, self._first[networks]) + self._biases[networks])
        return self._env.actions.from_outputs(np.einsum("nh,nho->no", hidden, self._last[networks]), self._env.masks)
