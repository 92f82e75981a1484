"""The checks that refuse a reward once it runs. Each raises `RewardFault`."""

import time
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ..core.episodes import Episode, Tape, rescore
from ..core.findings import Finding, RewardFault
from ..core.guarded import GuardedReward
from ..core.reward import Terms
from ..core.wording import number

# At this cost for a batch, the reward would take some twenty times as long as the rest of training.
SLOW_SECONDS = 0.025
_BATCH = 31


def require_speed(reward: GuardedReward, episodes: Sequence[Episode]) -> None:
    tape = Tape(episodes[:_BATCH], reward.reads)
    s, prev = tape.states(np.resize(tape.starts, _BATCH))
    seconds = []
    for _ in range(3):
        began = time.process_time()
        reward.terms(s, prev, reward.memory(_BATCH))
        seconds.append(time.process_time() - began)
    if min(seconds) > SLOW_SECONDS:
        message = f"One call takes over {SLOW_SECONDS * 1000:.0f} ms, far longer than a step of training."
        raise RewardFault(
            Finding("timeout", message, "Replace loops with array operations.", line=reward.line_of(None))
        )


def require_independence(
    reward: GuardedReward, episodes: Sequence[Episode], paid: Sequence[Terms], beat: Callable[[], None]
) -> None:
    """A step must earn the same in other company, and alone as it is in an export."""
    for index in _one_of_each_kind(episodes):
        for steps, again in _replays(reward, episodes[index], beat):
            for name in dict.fromkeys((*paid[index], *again)):
                zero = np.zeros(len(episodes[index]))
                first, second = paid[index].get(name, zero)[steps], again.get(name, zero[steps])
                differs = ~np.isclose(first, second, rtol=1e-5, atol=1e-9)
                if differs.any():
                    message = (
                        f"For the same step of the same env, `{name}` is {number(first[differs][0])} in one batch "
                        f"and {number(second[differs][0])} in another."
                    )
                    remedy = "Give each sum, mean, max and norm `axis=-1`, and keep what must last in `mem` only."
                    raise RewardFault(Finding("cross-env", message, remedy, name, reward.line_of(name)))


def _one_of_each_kind(episodes: Sequence[Episode]) -> list[int]:
    kinds: dict[tuple[str, str], int] = {}
    for index, episode in enumerate(episodes):
        kinds.setdefault((episode.outcome.ending, episode.source), index)
    by_ending = {ending: index for (ending, _), index in reversed(kinds.items())}
    return list(dict.fromkeys([*by_ending.values(), *kinds.values()]))[:8]


def _replays(reward: GuardedReward, episode: Episode, beat: Callable[[], None]) -> Iterator[tuple[np.ndarray, Terms]]:
    yield np.arange(len(episode)), rescore(reward, [episode], reward.reads, beat)[0]
    if not reward.remembers:
        tape = Tape([episode], reward.reads)
        for step in np.unique(np.linspace(0, len(episode) - 1, 8).astype(int))[:, None]:
            yield step, reward.terms(*tape.states(step), reward.memory(1))
