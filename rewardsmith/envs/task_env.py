"""A task on a simulator: the full state, the measures and the ends of episodes."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple, Self

import numpy as np

from ..data.episodes import EpisodeTracker, Outcome
from ..errors import InputError, suggest
from ..reward.program import State
from ..status import LostEpisodes, heartbeat
from ..task.field import Field
from ..task.settings import Task
from .loading import Loader
from .masks import made_legal
from .measures import Formula, NanInputs
from .sim import Arrays, OptionalNativeReward, Reading, Sim, Stepped
from .spaces import Actions, Observations, ObsScaling, canonical, side_by_side
from .task_fields import TaskFields


class Transition(NamedTuple):
    """One step of N envs. `s` and `prev` hold no hidden field; `score` is this step's, where the task has one."""

    s: State
    prev: State
    done: np.ndarray
    score: np.ndarray | None
    native_reward: np.ndarray

    @property
    def sparse(self) -> np.ndarray:
        """The bare measure: this step's success, or else its score, or else nothing."""
        if "success" in vars(self.s):
            return self.s.success
        return np.zeros(len(self.done)) if self.score is None else self.score


class TaskEnv:
    """Steps a simulator under a task's rules. The caller restarts the envs that are done.

    `reads` are the fields wanted in the state besides those that the task itself needs; None is all of them.
    `needs` names all that are wanted. `obs` is the policy's input, a fresh array after each call, and
    `unscaled` the same before `scaling`. `masks` flags the legal options for the next step, if the env has masks.
    """

    def __init__(self, task: Task, sim: Sim, loader: Loader, reads: Collection[str] | None = None) -> None:
        assert task.horizon, "`complete_task` fills in the horizon"
        self.task, self.sim, self.horizon, self.num_envs = task, sim, task.horizon, sim.num_envs
        self.actions = Actions(sim.action_space, task.probed.unbounded_range)
        self._observations = Observations(sim.observation_space)
        self.scaling = ObsScaling(task.probed.obs_scaling) if task.probed.obs_scaling else None
        self.images = [] if task.train.observe else self._observations.images
        self._task_fields = TaskFields(task, sim, self.actions, self._observations)
        self.observed = self._task_fields.observed
        self._hidden = {name for name, field in self._task_fields.fields.items() if field.hidden}
        self.tracker = EpisodeTracker(task.measure, self.num_envs, task.rules, self.horizon)

        def formula(key: str, text: str, drafted: bool = False) -> Formula:
            return Formula(key, text, loader, self._task_fields.fields, self.num_envs, drafted)

        texts = {name: getattr(task.measure, name) for name in ("success", "fail", "score")}
        self._measures = {
            name: formula(f"measure.{name}", text, task.measure.drafted) for name, text in texts.items() if text
        }
        self._rules = {name: formula(f"rules.{name}", rule.value, rule.drafted) for name, rule in task.rules.items()}
        self._ends = [formula("episode.end_on", rule) for rule in task.episode.end_on if rule not in texts]
        self._select_fields(
            reads, {name: formula(f"fields.{name}", f.expr, f.drafted) for name, f in task.fields.items() if f.expr}
        )
        self._constants = {"horizon": np.full(self.num_envs, self.horizon), "dt": np.full(self.num_envs, sim.dt)}
        self._values: Arrays = {}
        self._unset: Arrays = {}
        self._lost_episodes, self._lost = LostEpisodes(), set[int]()
        self._seeds = np.full(self.num_envs, None)
        self.obs = np.empty((self.num_envs, 0), np.float32)
        # Whether `play` keeps the env's own reward and its `info` with each episode.
        self.records_native = False
        self.masks = np.ones((self.num_envs, self.actions.outputs), bool) if task.probed.masked else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.sim.close()

    def _select_fields(self, reads: Collection[str] | None, derived: dict[str, Formula]) -> None:
        """Work out which fields to compute, and in what order."""
        visible = self._task_fields.fields.keys() - self._hidden
        if name := min(set(self.task.train.observe) - visible, default=None):
            raise InputError("bad-task", f"`train.observe` names `{name}`, no visible field. {suggest(name, visible)}")
        # A field that looks names up as it runs is taken to read only the expressions written before it.
        for at, formula in enumerate(derived.values()):
            formula.reads -= set() if formula.exact else {"success", *list(derived)[at:]}
        derived = _in_dependency_order(derived)
        judging = (*self._measures.values(), *self._rules.values(), *self._ends)
        measured = {name for formula in judging for name in formula.reads}
        self.needs = _with_inputs(
            {*(visible if reads is None else reads), *self.task.train.observe, *measured}, derived
        )
        self._derived, self._measured = derived, measured
        self.sim.select(self.needs & self.sim.fields.keys())

        # A field that reads this step's success has to wait for the test.
        late = {"success"}
        for name, formula in derived.items():
            late |= {name} if formula.reads & late else set()
        test = self._measures.get("success")
        if test and test.exact and (name := min(test.reads & late, default=None)):
            raise InputError("bad-task", f"`measure.success` reads `{name}`, which needs the result of that test.")
        self._before_success = {name: derived[name] for name in derived if name in self.needs - late}
        self._after_success = {name: derived[name] for name in derived if name in self.needs & late}

        leaves, observed = self._observations.leaves, self.observed
        self._obs_fields = [(name, key, leaves[key].dtype) for name, key in observed.items() if name in self.needs]
        # A simulator's own fields are finite, and so is the observation if it is the policy's input.
        unchecked = {name for name, spec in self.task.fields.items() if spec.source or spec.expr}
        unchecked |= observed.keys() if self.task.train.observe else set()
        self._may_be_nan = sorted(_with_inputs(measured, derived) & unchecked)

    def is_timed(self, reads: Collection[str]) -> bool:
        """Whether these fields or the task's measures depend on how far an episode has come."""
        return bool(_with_inputs({*reads, *self._measured}, self._derived) & {"step", "horizon", "truncated"})

    @property
    def formulas(self) -> list[Formula]:
        """All the task's code that a step runs."""
        fields = (*self._before_success.values(), *self._after_success.values())
        return [*fields, *self._measures.values(), *self._rules.values(), *self._ends]

    @property
    def names(self) -> list[str]:
        """Of all the visible fields, which are known before any reset."""
        return [name for name in self._task_fields.fields if name not in self._hidden]

    @property
    def fields(self) -> list[Field]:
        """The visible fields being computed, as they are after a reset."""
        known = self._task_fields.fields
        return [
            replace(known[name], shape=self._values[name].shape[1:], dtype=self._values[name].dtype.name)
            for name in known
            if name in self._values and name not in self._hidden
        ]

    @property
    def state(self) -> State:
        return self._visible(self._state, self._values)

    def reset(self, seeds: Sequence[int] | None) -> None:
        self.restart(np.arange(self.num_envs), seeds)

    def restart(self, ids: np.ndarray, seeds: Sequence[int] | None = None, reading: Reading | None = None) -> None:
        """Start new episodes in the envs `ids`. Given a `reading`, the simulator has just done so.

        `ids` may be a mask, and the reading then has a row for every env.
        """
        reading = reading or self.sim.reset(ids, seeds)
        if ids.dtype != bool:
            self._lost_episodes.started += len(ids)
            self._seeds[ids] = seeds
        self._note_lost(reading.lost)
        if self.masks is not None and reading.masks is not None:
            self.masks = _merged(self.masks, ids, reading.masks)
        partial = bool(self._values) if ids.dtype == bool else len(ids) < self.num_envs
        false = np.zeros(len(ids), bool, like=ids)
        for name in self._unset.keys() | reading.unset.keys():
            before = self._unset.get(name, np.zeros(self.num_envs, bool, like=ids))
            self._unset[name] = _merged(before, ids, reading.unset.get(name, false))
        self.tracker.restart(ids)
        for formula in (*self._measures.values(), *self._ends):
            formula.restart(ids)
        actions = np.zeros((len(ids), len(self.actions.low)), self.actions.idle.dtype, like=ids)
        values = self._read(reading, actions) | {name: _rows(value, ids) for name, value in self._constants.items()}
        values.update(step=np.zeros(len(ids), np.int64, like=ids), terminated=false, truncated=false)
        if "success" in self._measures:
            values["success"] = false
        if partial:
            values = {name: _merged(self._values[name], ids, rows) for name, rows in values.items()}
        s = State(values)
        for name, formula in (*self._before_success.items(), *self._after_success.items()):
            value = formula(s, s)
            _add(s, values, name, _merged(self._values[name], ids, _rows(value, ids)) if partial else value)
        self._state, self._values = s, values
        obs = self._policy_input(reading, values, ids if partial and ids.dtype != bool else slice(None))
        self.obs = self._require_finite(_merged(self.obs, ids, obs) if partial else obs)

    def step(self, actions: np.ndarray, live: np.ndarray | None = None) -> Transition:
        """Apply a row of `actions` (as `Actions` makes them) to each env, or to those in the mask `live`."""
        actions = actions if self.masks is None else made_legal(self.actions, actions, self.masks, live)
        return self.follow(actions, self.sim.step(actions, live), live)

    def random_actions(self, rng: np.random.Generator) -> np.ndarray:
        return self.actions.sample(rng, self.num_envs, self.masks)

    def step_at_random(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """One step, after which the envs that are done restart. Gives the `obs` and `unscaled` that it led to."""
        ended = np.flatnonzero(self.step(self.random_actions(rng)).done)
        reached = self.obs, self.unscaled
        if len(ended):
            self.restart(ended if self.task.probed.resets_singly else np.arange(self.num_envs))
        return reached

    def follow(self, actions: np.ndarray, stepped: Stepped, live: np.ndarray | None = None) -> Transition:
        """The transition for a step that the caller has made on the simulator."""
        heartbeat()
        reading, native, terminated, truncated = stepped
        self._note_lost(reading.lost)
        self._lost, self.masks = set(reading.lost), reading.masks
        values = self._read(reading, actions)
        if self._unset:
            self._backfill(values)
        prev, before, rules = self._state, self._values, self.task.episode
        step = before["step"] + 1
        values.update(self._constants, step=step, truncated=truncated | (step >= self.horizon))
        if rules.time_limit:
            terminated = terminated & (step < rules.time_limit)
        values["terminated"] = np.zeros(self.num_envs, bool) if rules.ignore_termination else terminated
        s, inputs = State(values), NanInputs(self._may_be_nan, values, before, live)

        def test(formula: Formula | None) -> Any:
            return formula and inputs.measure(formula, formula.test, s, prev)

        for name, formula in self._before_success.items():
            _add(s, values, name, inputs.derive(name, formula, s, prev))
        if (success := test(self._measures.get("success"))) is not None:
            _add(s, values, "success", success)
        for name, formula in self._after_success.items():
            _add(s, values, name, inputs.derive(name, formula, s, prev))
        fail = test(self._measures.get("fail"))
        self.tracker.add_tests(success, fail)
        if rules.end_on:
            ended = [values["terminated"], *map(test, self._ends)]
            ended += [self.tracker.held] if "success" in rules.end_on else []
            ended += [fail] if fail is not None and "fail" in rules.end_on else []
            _add(s, values, "terminated", reduce(np.logical_or, ended))
        score = None
        if scoring := self._measures.get("score"):
            score = inputs.measure(scoring, scoring.scalar, s, prev).astype(float, copy=False)
        self.tracker.add_scores(score, native)
        for name, rule in self._rules.items():
            self.tracker.rules[name].add(inputs.measure(rule, rule.scalar, s, prev))
        self._state, self._values = s, values
        self.obs = self._require_finite(self._policy_input(reading, values, slice(None)))
        done = values["terminated"] | values["truncated"]
        return Transition(self._visible(s, values), self._visible(prev, before), done, score, native)

    def skip_native_reward(self, skip: bool) -> None:
        """Let an adapter for which the env's own reward is costly give NaN in its place."""
        if isinstance(self.sim, OptionalNativeReward):
            self.sim.wants_native = not skip

    @property
    def settled(self) -> np.ndarray:
        return self.tracker.settled(self._values["step"])

    @property
    def succeeded(self) -> np.ndarray:
        """Where an episode that ends now has."""
        sound = np.ones(self.num_envs, bool)
        sound[list(self._lost)] = False
        return self.tracker.succeeded(self._values["step"]) & sound

    def outcome(self, env: int) -> Outcome:
        """The episode that has just ended in `env`."""
        step, terminated = int(self._values["step"][env]), bool(self._values["terminated"][env])
        return self.tracker.outcome(env, step, terminated, env in self._lost)

    def _note_lost(self, lost: Mapping[int, str]) -> None:
        for env, message in lost.items():
            self._lost_episodes.note(message, self._seeds[env])

    def _backfill(self, first: Arrays) -> None:
        """A field that reset did not give takes the value of the `first` step, so that its first change is zero."""
        start, unset = dict(self._values), self._unset
        for name, flags in unset.items():
            start[name] = _merged(start[name], flags, first[name])
        s, starting = State(start), reduce(np.logical_or, unset.values())
        for name, formula in (*self._before_success.items(), *self._after_success.items()):
            _add(s, start, name, _merged(start[name], starting, formula(s, s)))
        self._state, self._values, self._unset = s, start, {}

    def _read(self, reading: Reading, actions: np.ndarray) -> Arrays:
        obs = reading.obs
        values = {name: obs[key].astype(kind) if kind else canonical(obs[key]) for name, key, kind in self._obs_fields}
        return {**values, **reading.values, "action": canonical(actions).reshape(len(actions), *self.actions.shape)}

    def _policy_input(self, reading: Reading, values: Arrays, rows: np.ndarray | slice) -> np.ndarray:
        """The policy's input for the envs that `reading` is of, which are the `rows` of `values`."""
        dtype, observe = np.float64 if self.scaling else np.float32, self.task.train.observe
        if observe:
            self.unscaled = side_by_side([values[name][rows] for name in observe], dtype)
        else:
            self.unscaled = self._observations.encode(reading.obs, dtype)
        return self.scaling(self.unscaled) if self.scaling else self.unscaled

    def _require_finite(self, obs: np.ndarray) -> np.ndarray:
        if np.count_nonzero(np.isfinite(obs)) == obs.size:
            return obs
        bad = [name for name in self.task.train.observe if not np.isfinite(self._values[name]).all()]
        what = f"The field `{bad[0]}` in `train.observe` holds" if bad else "The env gave an observation with"
        raise InputError("diverged", f"{what} NaN or infinity; no reward is at fault.")

    def _visible(self, state: State, values: Arrays) -> State:
        return State({k: v for k, v in values.items() if k not in self._hidden}) if self._hidden else state


def _add(state: State, values: Arrays, name: str, value: np.ndarray) -> None:
    value.setflags(write=False)
    values[name] = vars(state)[name] = value


def _rows(whole: np.ndarray, ids: np.ndarray) -> np.ndarray:
    return whole if ids.dtype == bool else whole[ids]


def _merged(whole: np.ndarray, ids: np.ndarray, rows: np.ndarray) -> np.ndarray:
    if ids.dtype == bool:
        return np.where(ids.reshape(-1, *[1] * (rows.ndim - 1)), rows, whole)
    merged = whole.astype(np.result_type(whole, rows))
    merged[ids] = rows
    return merged


def _with_inputs(names: set[str], derived: dict[str, Formula]) -> set[str]:
    """`names` and every field that they are computed from. `derived` is in dependency order."""
    for name, formula in reversed(derived.items()):
        if name in names:
            names = names | formula.reads
    return names


def _in_dependency_order(derived: dict[str, Formula]) -> dict[str, Formula]:
    """Each field after those that it reads."""
    graph = {name: sorted(formula.reads & derived.keys()) for name, formula in derived.items()}
    try:
        return {name: derived[name] for name in TopologicalSorter(graph).static_order()}
    except CycleError as error:
        cycle = error.args[1]
        message = f"These fields depend on one another: {' -> '.join(cycle)}."
        if len(cycle) == 2:
            remedy = "Give it a name of its own; a value that is carried between steps needs a function with MEMORY."
            message = f"The field `{cycle[0]}` reads itself. {remedy}"
        raise InputError("bad-task", message) from None
