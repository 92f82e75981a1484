"""The worker's job that plays a guide, with and without noise, and makes its part of the episode bank."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, zip_longest

import numpy as np

from ..data.description import Description, FieldRange, selection_episodes
from ..data.episodes import Episode, evenly, summarise
from ..data.events import describe_events
from ..data.metrics import Result, number
from ..data.relevance import fields_to_trace
from ..envs.guide import load_guide, with_noise
from ..envs.make import for_few_envs, make_task_env
from ..envs.masks import made_legal
from ..envs.play import play
from ..envs.seeding import derive_seeds
from ..envs.task_env import TaskEnv
from ..errors import Finding, RewardFault
from ..reward.guide import Guide
from ..reward.program import State
from ..stats.ranking import shows_signal
from ..task.field import Field
from ..task.settings import Task, replays
from ..workers.job import Context, job
from .episode_bank import MOST_STEPS, bounded, play_counterfactuals, save_bank, starts_that_fit
from .native import save_native
from .probe import ENVS, field_range

# Of the episodes without noise, and again of those with it.
MOST_STORED = 8
# The CPU time that a guide may take in all, before its time for each call is held to the second figure.
_FREE_SECONDS, SLOW_SECONDS = 5.0, 0.1


@dataclass(frozen=True)
class GuidePlay:
    """`errors` refuse the guide. Otherwise `result` is that of its episodes without noise, and `noisy` of the others.

    Only a guide that is `kept` leaves a bank, whose fields have these `ranges`. `illegal` is the share of its actions
    that a mask ruled out, and `failures` tell the course of an episode or two that did not succeed.
    """

    errors: list[Finding] = field(default_factory=list)
    result: Result | None = None
    noisy: Result | None = None
    kept: bool = False
    illegal: float = 0.0
    failures: list[list[str]] = field(default_factory=list)
    ranges: list[FieldRange] = field(default_factory=list)
    other_steps: int = 0


@job("sim")
def play_guide(context: Context, env: Description, source: str) -> GuidePlay:
    task = env.task
    seeds = derive_seeds(selection_episodes(task), "guide")
    with make_task_env(for_few_envs(task), ENVS) as task_env:
        task_env.records_native = True
        try:
            guide = load_guide(source, env.names, task_env.actions)
            player = _Player(task_env, guide)
            plain = player.play(seeds)
            result = summarise([episode.outcome for episode in plain])
            good = _starts(plain, task_env.horizon)
            others = [episode for episode in plain if episode not in good]
            illegal = player.illegal / player.steps
            noisy = player.play([e.seed for e in (*good, *others)][:MOST_STORED], np.random.default_rng(0))
            failures = [_course(episode, env, guide) for episode in _failures(plain)]
        except RewardFault as fault:
            return GuidePlay([fault.finding])
        kept = bool(result.success) if task.measure.success else shows_signal(result, env.random, env.idle)
        counterfactuals = play_counterfactuals(task_env, good) if kept and replays(task) else []
        fields = task_env.fields
    played = GuidePlay(
        result=result,
        noisy=summarise([episode.outcome for episode in noisy]),
        kept=kept,
        illegal=illegal,
        failures=failures,
        other_steps=player.steps + sum(map(len, counterfactuals)),
    )
    if not kept:
        return played
    others.sort(key=lambda episode: episode.outcome.merit, reverse=True)
    spread = [others[at] for at in evenly(len(others), MOST_STORED - len(good))] if others else []
    bank = bounded([*good, *counterfactuals, *filter(None, chain(*zip_longest(noisy, spread)))])
    save_bank(bank, context.out)
    save_native(bank, context.out)
    return replace(played, ranges=[field_range(each, bank) for each in fields])


def likely_steps(task: Task) -> int:
    """What a guide that is kept takes to play, if its episodes last to the horizon and its bank is half full."""
    return (selection_episodes(task) + MOST_STORED) * (task.horizon or 1) + MOST_STEPS // 2


def _starts(episodes: Sequence[Episode], horizon: int) -> list[Episode]:
    """The good episodes whose starts get counterfactuals: the first successes, or without such a test, the best."""
    best = sorted(episodes, key=lambda episode: episode.outcome.merit, reverse=True)
    good = [e for e in episodes if e.outcome.success] or [e for e in best if e.outcome.merit[0]]
    return good[: max(starts_that_fit(horizon), 2)]


def _failures(episodes: Sequence[Episode]) -> list[Episode]:
    """The failure that came nearest, and the one that was furthest off."""
    failed = [episode for episode in episodes if episode.outcome.success is False and not episode.outcome.lost]
    failed.sort(key=lambda episode: episode.outcome.merit, reverse=True)
    return [failed[at] for at in evenly(len(failed), 2)] if failed else []


def _course(episode: Episode, env: Description, guide: Guide) -> list[str]:
    """The episode's turning points. The guide's memory counts as fields, since it shows the stage that was reached."""
    memory = guide.memory(1)
    held: dict[str, list[np.ndarray]] = {name: [] for name, start in memory._starts.items() if start.ndim == 0}
    for step in range(len(episode)):
        guide.actions(State({name: rows[step : step + 1] for name, rows in episode.rows.items()}), memory)
        for name, values in held.items():
            values.append(getattr(memory, name)[0])
    kept = {f"mem.{name}": np.array([*values, values[-1]]) for name, values in held.items()}
    episode = replace(episode, rows={**episode.rows, **kept})
    own = [field_range(Field(name, dtype=rows.dtype.name), [episode]) for name, rows in kept.items()]
    order = [*kept, *fields_to_trace(env, [guide.source])]
    return describe_events(episode, replace(env, fields=[*env.fields, *own]), order, most=10)


class _Player:
    """Plays a guide, which sees only the envs whose episodes are under way. `illegal` counts among the `steps`."""

    def __init__(self, task_env: TaskEnv, guide: Guide) -> None:
        self._env, self._guide = task_env, guide
        self.steps = self.illegal = self._calls = 0
        self._seconds = 0.0

    def play(self, seeds: Sequence[int], noise: np.random.Generator | None = None) -> list[Episode]:
        self._live, self._noise = np.arange(min(self._env.num_envs, len(seeds))), noise
        self._memory, self._memory_alone = self._guide.memory(len(self._live)), self._guide.memory(1)
        return play(self._env, seeds, self._act, "guide with noise" if noise else "guide")

    def _act(self, obs: np.ndarray, step: np.ndarray, playing: np.ndarray) -> np.ndarray:
        task_env, state = self._env, self._env.state
        # An env that has ended and was not restarted has no episode left to play.
        going = np.flatnonzero(~(state.terminated | state.truncated)[self._live])
        if len(going) < len(self._live):
            self._live, self._memory = self._live[going], self._memory._rows(going)
        live = self._live
        self._memory._restart(np.flatnonzero(step[live] == 0))
        chosen = self._timed(_rows(state, live))
        if live[0] == playing[0] == 0:
            self._require_same_alone(_rows(state, live[:1]), chosen[0])
        rows = np.tile(task_env.actions.idle, (task_env.num_envs, 1))
        rows[live] = with_noise(task_env.actions, chosen, self._noise) if self._noise else task_env.actions.clip(chosen)
        self.steps += len(live)
        if task_env.masks is not None:
            legal = made_legal(task_env.actions, rows[live], task_env.masks[live])
            self.illegal += int(np.any(legal != rows[live], axis=1).sum())
        return rows

    def _timed(self, s: State) -> np.ndarray:
        began = time.process_time()
        chosen = self._guide.actions(s, self._memory)
        self._seconds, self._calls = self._seconds + time.process_time() - began, self._calls + 1
        if self._seconds > _FREE_SECONDS + SLOW_SECONDS * self._calls:
            message = f"One call takes over {SLOW_SECONDS * 1000:.0f} ms, and there is one for every step."
            remedy = "Replace loops with array operations, and keep a plan in `mem`."
            raise RewardFault(Finding("timeout", message, remedy, line=self._guide.line_of(None)))
        return chosen

    def _require_same_alone(self, s: State, in_batch: np.ndarray) -> None:
        """The first episode is also shown to the guide with no other env beside it."""
        alone = self._guide.actions(s, self._memory_alone)[0]
        if len(differing := np.flatnonzero(~np.isclose(in_batch, alone, rtol=1e-5, atol=1e-7))):
            entry = differing[0]
            message = (
                f"At step {s.step[0]} of one episode, entry {entry} of the action is {number(in_batch[entry])} in a "
                f"batch and {number(alone[entry])} when that env is alone."
            )
            remedy = "Give each sum, mean, max and norm `axis=-1`, and keep what must last in `mem` only."
            raise RewardFault(Finding("cross-env", message, remedy, line=self._guide.line_of(None)))


def _rows(state: State, ids: np.ndarray) -> State:
    return State({name: values[ids] for name, values in vars(state).items()})
