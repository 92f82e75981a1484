"""Playing the same seeds and actions in training's env and in an export's wrapper, and finding where they differ."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, Protocol

import gymnasium as gym
import numpy as np

from ..data.episodes import evenly
from ..data.policy import NumpyPolicy
from ..envs.generic import GenericSim
from ..envs.loading import Loader, blame
from ..envs.masks import made_legal
from ..envs.physics import step_seconds
from ..envs.physics_probe import read_clock
from ..envs.seeding import seed_globals
from ..envs.spaces import Actions, Observations
from ..envs.task_env import TaskEnv
from ..envs.task_fields import TaskFields
from ..errors import InputError
from ..reward.spec import RewardSpec
from ..runs.layout import POLICY
from ..status import heartbeat
from ..task.settings import Task

# One step's action and all that came of it, as JSON. A trace has those of one episode.
Step = dict[str, Any]
Trace = list[Step]

_COMPARED_ENTRIES = 16
# Of the policy's inputs, so many are kept from the start of each episode, or fewer if they hold more numbers than this.
_SAMPLED_STEPS, _SAMPLED_NUMBERS = 40, 500_000
_RELATIVE, _ABSOLUTE = 1e-6, 1e-9


class Side(Protocol):
    def reset(self, seed: int) -> None: ...

    def step(self, action: np.ndarray) -> Step: ...


def trace(side: Side, seed: int, actions: Iterable[np.ndarray]) -> Trace:
    """One episode. An exception of the env's ends it, with a step that is `lost`."""
    steps: Trace = [{}]
    seed_globals(seed)
    try:
        side.reset(seed)
        steps.clear()
        for action in actions:
            steps.append({"action": action.tolist()})
            steps[-1] |= side.step(action)
            if "outcome" in steps[-1]:
                break
    except InputError as error:
        if error.code != "env-error":
            raise
        steps[-1]["lost"] = error.message
    return steps


def first_difference(expected: Sequence[Trace], found: Sequence[Trace]) -> str | None:
    for episode, (own, other) in enumerate(zip(expected, found, strict=True), 1):
        for number, (a, b) in enumerate(zip(own, other, strict=False), 1):
            if difference := _difference(a, b):
                return f"At step {number} of episode {episode}, {difference}"
    return None


def _difference(expected: Step, found: Step) -> str | None:
    for key in {**expected, **found}:
        if not (key in expected and key in found and (key == "lost" or is_close(expected[key], found[key]))):
            return f"`{key}` is {found.get(key)!r:.400}, and in training {expected.get(key)!r:.400}."
    return None


def is_close(a: Any, b: Any) -> bool:
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(is_close(a[key], b[key]) for key in a)
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(is_close, a, b))
    if isinstance(a, float) and isinstance(b, float):
        return math.isclose(a, b, rel_tol=_RELATIVE, abs_tol=_ABSOLUTE) or (math.isnan(a) and math.isnan(b))
    return a == b


def _entries(row: np.ndarray) -> list[float]:
    return row[evenly(len(row), _COMPARED_ENTRIES)].astype(float).tolist()


def _parts(observations: Observations, obs: Any) -> dict[str, np.ndarray]:
    return {name: np.array(leaf.pick(obs)).reshape(1, *leaf.space.shape) for name, leaf in observations.leaves.items()}


class Training:
    """`env` under the classes that run it in training. The policy and the combiner's state are those in `export`.

    `step_times` are the seconds that its steps took: on its clock where the task goes by that, or else by its `dt`.
    """

    def __init__(
        self, task: Task, env: gym.Env, loader: Loader, spec: RewardSpec, export: Path, dt: float | None
    ) -> None:
        self._sim = GenericSim.of(task, loader, [env], tolerant=False)
        self._sim.dt = dt or self._sim.dt
        self._unwrapped, self.step_times = env.unwrapped, set[float]()
        self._observations = Observations(env.observation_space)
        fields = TaskFields(task, self._sim, Actions(env.action_space), self._observations).fields
        visible = [name for name, field in fields.items() if not field.hidden]
        self.reward = None if spec.is_baseline else spec.load(visible)
        self.task_env = TaskEnv(task, self._sim, loader, self.reward.reads if self.reward else ())
        self._combiner = spec.make_combiner(export)
        self._policy = NumpyPolicy.load(export / POLICY) if (export / POLICY).is_file() else None
        self._rng = np.random.default_rng(0) if task.train.sample_actions else None
        self._inputs: list[dict[str, np.ndarray]] = []

    def actions(self, script: Sequence[Any], seed: int) -> Iterator[np.ndarray]:
        """Those of `script` and then random ones, each legal and just as the env's own type holds it."""
        task_env, rng, given = self.task_env, np.random.default_rng(seed), iter(script)
        actions = task_env.actions
        while True:
            row = next(given, None)
            rows = task_env.random_actions(rng) if row is None else np.reshape(row, (1, -1))
            rows = rows if task_env.masks is None else made_legal(actions, rows, task_env.masks)
            yield actions.flatten(actions.native(rows[0]))

    def reset(self, seed: int) -> None:
        self.task_env.reset([seed])
        self._memory = self.reward.memory(1) if self.reward else None

    def step(self, action: np.ndarray) -> Step:
        env = self._unwrapped
        began = read_clock(env) if self.task_env.task.probed.dt else None
        step = self.shown() | self.paid(action)
        self.step_times.add(step_seconds(env) if began is None else (read_clock(env) or 0.0) - began)
        return step

    def paid(self, action: np.ndarray) -> Step:
        task_env, step = self.task_env, Step()
        with np.errstate(all="ignore"):
            transition = task_env.step(action[None])
            terms = {"native": transition.native_reward}
            if self.reward and self._memory:
                terms = self.reward.terms(transition.s, transition.prev, self._memory)
            step["reward_terms"] = {name: float(values[0]) for name, values in terms.items()}
            step["reward"] = float(self._combiner.pay(terms, transition.sparse)[0])
        step |= {"terminated": bool(transition.s.terminated[0]), "truncated": bool(transition.s.truncated[0])}
        return step | ({"outcome": asdict(task_env.outcome(0))} if transition.done[0] else {})

    def sample(self) -> dict[str, np.ndarray]:
        """A batch of what the policy was shown, and the `actions` that it takes on it."""
        assert self._policy
        batch = {key: np.concatenate([each[key] for each in self._inputs]) for key in self._inputs[0]}
        shape, rng = (len(self._inputs), len(self._policy.biases[-1])), np.random.default_rng(0)
        is_discrete = self.task_env.actions.discrete
        noise = rng.gumbel(size=shape) if is_discrete else rng.standard_normal(shape, np.float32)
        chosen = self._policy.act(batch["input"], self._rng and np.random.default_rng(0), batch.get("masks"))
        return {**batch, "noise": noise, "actions": self.task_env.actions.decode(chosen)}

    def shown(self) -> Step:
        """What a policy is shown before the step, and what ours would do."""
        task_env, masks = self.task_env, self.task_env.masks
        parts = _parts(self._observations, self._sim.returned[0][0])
        observes = task_env.task.train.observe
        step: Step = {"obs": _entries((task_env.obs if observes else self._observations.encode(parts, np.float64))[0])}
        if masks is not None:
            step["action_masks"] = masks[0].tolist()
        if self._policy:
            step["policy"] = task_env.actions.decode(self._policy.act(task_env.obs, self._rng, masks))[0].tolist()
            if task_env.state.step[0] <= min(_SAMPLED_STEPS, _SAMPLED_NUMBERS // task_env.obs.size):
                shown = {} if observes else {f"obs.{name}": part for name, part in parts.items()}
                self._inputs.append({**shown, "input": task_env.obs, **({} if masks is None else {"masks": masks})})
        return step


class Tap(gym.Wrapper):
    """Goes under an export's wrapper. It keeps what the env has `returned`, and marks the env's own exceptions."""

    def reset(self, **options: Any) -> Any:
        return self._call("reset", lambda: self.env.reset(**options))

    def step(self, action: Any) -> Any:
        return self._call("step", lambda: self.env.step(action))

    def _call(self, name: str, call: Callable[[], Any]) -> Any:
        heartbeat()
        try:
            self.returned = call()
        except Exception as error:
            raise blame("env-error", f"The env's {name}()", error) from None
        return self.returned


class Echo(gym.Wrapper):
    """Round a `Tap`, it repeats what the env has just returned there."""

    env: Tap

    def reset(self, **_: Any) -> Any:
        return self.env.returned

    def step(self, action: Any) -> Any:
        return self.env.returned


class Exported:
    """The env of an export's `make_env`, and its `Policy` if it has one."""

    def __init__(self, env: Any, policy: Any, task: Task) -> None:
        self.env, self.policy, self._masked = env, policy and policy(env), task.probed.masked
        env.env = self.tap = Tap(env.env)
        self._actions = Actions(env.action_space, task.probed.unbounded_range)
        self._observations = Observations(env.observation_space)

    def reset(self, seed: int) -> None:
        self._obs = self.env.reset(seed=seed)[0]

    def step(self, action: np.ndarray) -> Step:
        parts = _parts(self._observations, self._obs)
        step: Step = {"obs": _entries(self._observations.encode(parts, np.float64)[0])}
        if self._masked:
            step["action_masks"] = self.env.action_masks().tolist()
        if self.policy:
            step["policy"] = self._actions.flatten(self.policy(self._obs)).tolist()
        self._obs, reward, terminated, truncated, info = self.env.step(self._actions.native(action))
        step |= {"reward": reward, "terminated": terminated, "truncated": truncated}
        return step | {key: info[key] for key in ("reward_terms", "outcome") if key in info}


class SideBySide:
    """For an env that plays no seed twice alike: `training` follows the very steps that `exported` makes in it."""

    def __init__(self, exported: Exported, training: Training) -> None:
        self._exported, self._training = exported, training
        self.difference: str | None = None

    def reset(self, seed: int) -> None:
        self._exported.reset(seed)
        self._training.reset(seed)

    def step(self, action: np.ndarray) -> Step:
        shown, found = self._training.shown(), self._exported.step(action)
        expected = shown | self._training.paid(action)
        self.difference = self.difference or _difference(expected, found)
        return found
