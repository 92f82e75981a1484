"""The checks that refuse a reward once its text has passed `reward.static_checks`."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from ..data.episodes import Episode, TransitionBuffer, rescore
from ..data.metrics import number
from ..errors import Finding
from ..reward.names import unknown_fields
from ..reward.program import Terms
from .dry_run import DryRun
from .returns import Rescored

# At this cost for a batch, the reward would take some twenty times as long as the rest of training.
SLOW_SECONDS = 0.025
_BATCH = 31


def _unknown_fields(run: DryRun) -> list[Finding]:
    return unknown_fields(run.spec.source, run.env.names)


def _too_slow(run: DryRun) -> Iterator[Finding]:
    reward, buffer = run.reward, TransitionBuffer(run.episodes[:_BATCH], run.reward.reads)
    s, prev = buffer.states(np.resize(buffer.starts, _BATCH))
    seconds = []
    for _ in range(3):
        began = time.process_time()
        reward.terms(s, prev, reward.memory(_BATCH))
        seconds.append(time.process_time() - began)
    if min(seconds) > SLOW_SECONDS:
        message = f"One call takes over {SLOW_SECONDS * 1000:.0f} ms, far longer than a step of training."
        yield Finding("timeout", message, "Replace loops with array operations.", line=reward.line_of(None))


def _cross_env(run: DryRun) -> Iterator[Finding]:
    """A step must earn the same in another batch, and alone as it is in an export."""
    for each in _one_of_each_kind(run.bank):
        for steps, again in _in_other_batches(run, each.episode):
            for name in dict.fromkeys((*each.terms, *again)):
                zero = np.zeros(len(each.episode))
                first, second = each.terms.get(name, zero)[steps], again.get(name, zero[steps])
                differs = ~np.isclose(first, second, rtol=1e-5, atol=1e-9)
                if differs.any():
                    message = (
                        f"For the same step of the same env, `{name}` is {number(first[differs][0])} in one batch "
                        f"and {number(second[differs][0])} in another."
                    )
                    remedy = "Give each sum, mean, max and norm `axis=-1`, and keep what must last in `mem` only."
                    yield Finding("cross-env", message, remedy, name, run.reward.line_of(name))
                    return


def _one_of_each_kind(bank: Sequence[Rescored]) -> list[Rescored]:
    kinds: dict[tuple[str, str], Rescored] = {}
    for each in bank:
        kinds.setdefault((each.episode.outcome.ending, each.episode.source), each)
    by_ending = {ending: each for (ending, _), each in reversed(kinds.items())}
    return list(dict.fromkeys([*by_ending.values(), *kinds.values()]))[:8]


def _in_other_batches(run: DryRun, episode: Episode) -> Iterator[tuple[np.ndarray, Terms]]:
    """Steps of the episode and their terms: all of them with no other episode, and then a few, each alone."""
    reward = run.reward
    yield np.arange(len(episode)), rescore(reward, [episode], reward.reads)[0]
    if not reward.remembers:
        buffer = TransitionBuffer([episode], reward.reads)
        for step in np.unique(np.linspace(0, len(episode) - 1, 8).astype(int))[:, None]:
            yield step, reward.terms(*buffer.states(step), reward.memory(1))


# Each is given the `DryRun`, and gives the errors that it finds. They run in order, and the first to find any is the
# last. An error that shows in the text alone belongs in `reward.static_checks`.
ERROR_CHECKS: list[Callable[[DryRun], Iterable[Finding]]] = [_unknown_fields, _too_slow, _cross_env]
