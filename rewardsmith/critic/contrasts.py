"""Playing, from the start of a good episode, the things that a policy might do instead."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ..core.episodes import Episode
from ..envs.loading import Loader
from ..envs.play import play
from ..envs.sim import Sim, Stepped
from ..envs.world import World
from .scripts import Improviser, Script, actions_of, play_scripts


def play_contrasts(world: World, leads: Sequence[Episode], beat: Callable[[], None]) -> list[Episode]:
    """For each lead: doing nothing, holding an action, stopping or swerving on the way, and going back and forth."""
    rng = np.random.default_rng(0)
    played = play_scripts(world, [script for lead in leads for script in _alternatives(world, lead, rng)], beat)
    fallen = [e for e in played if e.source == "idle" and e.outcome.terminated and not e.outcome.success]
    # A frozen `from` field could hide that standing still is just what the task asks for.
    if fallen and world.task.measure.score and not any(spec.source for spec in world.task.fields.values()):
        played += _stand(world, fallen[: world.num_envs], beat)
    return played


def _alternatives(world: World, lead: Episode, rng: np.random.Generator) -> Iterator[Script]:
    make, actions, idle = Improviser(world.actions, world.horizon, rng), actions_of(lead), world.actions.idle[None]
    arrival = int(np.argmax(lead.rows["success"])) if lead.outcome.success else len(lead) // 2

    def branch(source: str, share: float, *tail: np.ndarray) -> Script:
        return Script(source, lead.seed, np.concatenate([actions[: int(share * arrival)], *tail]))

    def repeated(*parts: np.ndarray) -> np.ndarray:
        cycle = np.concatenate(parts)
        return cycle[np.arange(world.horizon) % len(cycle)]

    yield from (branch("idle", 0, idle), branch("held", 0, make.held()), branch("held", 0, make.held()))
    if world.actions.discrete:
        for share in (0.3, 0.6, 0.8, 0.99):
            yield branch("wandering", share, make.noise())
            yield branch("back and forth", share, repeated(make.held(), make.held()))
            yield from (branch("swerving", share, make.held()) for _ in range(3))
        yield from (branch("waiting", share, idle) for share in (0.7, 0.99))
        return
    yield from (branch("swerving", share, make.held()) for share in (0.4, 0.7))
    # The actions of a gait cancel out, so reversing their mean would hardly move: rock on firm actions too.
    for steps in (2, 5):
        push = np.repeat(make.held(), steps, axis=0)
        yield branch("back and forth", 0, repeated(push, 2 * idle - push))
    shares = (0.2, 0.35, 0.45, 0.55, 0.65, 0.8, 0.95) if lead.outcome.success else (1.0,)
    yield from (branch("waiting", share, idle) for share in {int(s * arrival): s for s in shares}.values())
    forth = actions[: max(arrival // 2, 1)].mean(axis=0, keepdims=True)
    back = 2 * idle - forth
    for share in (0.6, 0.75) if lead.outcome.success else ():
        yield branch("waiting", share, np.repeat(back, max(arrival // 5, 1), axis=0), idle)
    for share, swing in ((0.3, 0.08), (0.5, 0.25), (0.25, 0.5), (0.4, 0.8)):
        steps = max(round(swing * arrival), 1)
        yield branch("back and forth", share, repeated(np.repeat(back, steps, axis=0), np.repeat(forth, steps, axis=0)))


def _stand(world: World, fallen: Sequence[Episode], beat: Callable[[], None]) -> list[Episode]:
    """Where doing nothing ends in a fall, what it would be to balance at its stillest moment."""
    frozen: Any = _Frozen(world.sim, _stillest(fallen[0]))
    still = np.tile(world.actions.idle, (world.num_envs, 1))
    stage = World(world.task, frozen, Loader(world.task))
    return play(stage, [episode.seed for episode in fallen], lambda *_: still, "standing", beat)


def _stillest(episode: Episode) -> int:
    rows = np.concatenate([r.reshape(len(r), -1) for r in episode.rows.values() if r.dtype.kind == "f"], axis=1)
    change = np.abs(np.diff(rows, axis=0)) / np.maximum(np.ptp(rows, axis=0), 1e-9)
    return 1 + int(np.argmin(np.nan_to_num(change).sum(axis=1)[: max(len(episode) // 2, 1)]))


class _Frozen:
    """A simulator that stops moving after `steps` steps. It serves one episode in each env."""

    def __init__(self, sim: Sim, steps: int) -> None:
        self._sim, self._left = sim, steps

    def __getattr__(self, name: str) -> Any:
        return getattr(self._sim, name)

    def step(self, actions: np.ndarray, live: np.ndarray | None = None) -> Stepped:
        if self._left:
            self._left -= 1
            self._last = self._sim.step(actions, live)
        return self._last
