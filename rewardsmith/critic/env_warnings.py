"""What the probe warns of in the env itself: how it takes seeds, and how it reports a crash."""

from collections.abc import Callable, Sequence

import numpy as np

from ..data.episodes import Episode
from ..envs.task_env import TaskEnv
from ..task.settings import Task, replays

_ALIKE_STEPS = 200
# In standard errors: how far two kinds of play must differ in when they are truncated, where no start can be repeated.
_CLEARLY_SOONER = 4.0
_EARLY = "s.truncated & (s.step < s.horizon)"


def ignores_seed(task_env: TaskEnv) -> bool:
    starts = []
    for _ in range(3):
        task_env.reset(list(range(task_env.num_envs)))
        starts.append(task_env.obs)
    return replays(task_env.task) and not all(np.array_equal(starts[0], start) for start in starts)


def seeding_warnings(task_env: TaskEnv, idle: Sequence[Episode], unseeded: bool) -> list[str]:
    if unseeded:
        cause = "The env ignores its seed, or remembers earlier episodes: equal seeds gave different starts"
        return [f"{cause}, so results may not repeat exactly."]
    first = idle[0].rows
    same = len(idle) > 1 and all(np.array_equal(first[name], e.rows[name]) for e in idle for name in first)
    if same and _plays_alike(task_env):
        return ["Every seed gave the same episode, so all evaluation episodes may be alike and intervals too narrow."]
    return []


def _plays_alike(task_env: TaskEnv) -> bool:
    """Whether envs with different seeds show and score the same under the same random actions.

    Idle play cannot tell: chance may touch only what the policy sees, or only the result of acting.
    """
    rng, count = np.random.default_rng(0), task_env.num_envs
    task_env.reset(list(range(count)))
    for step in range(1, min(task_env.horizon, _ALIKE_STEPS) + 1):
        start = task_env.obs
        moved = task_env.step(np.repeat(task_env.random_actions(rng)[:1], count, axis=0))
        shown = [start, task_env.obs, *vars(moved.s).values(), *([] if moved.score is None else [moved.score])]
        if not all(np.array_equal(rows[1:], rows[:-1], equal_nan=True) for rows in shown):
            return False
        if moved.done.any():
            task_env.reset(list(range(step * count, (step + 1) * count)))
    return True


def truncation_warnings(task: Task, played: Sequence[Episode], repeats: Callable[[], bool]) -> list[str]:
    """If how an episode is played decides whether the env truncates it. Data that runs out does not depend on that.

    `repeats` tells whether the same actions from the same seed last as long when they are played again.
    """
    # Going on past a goal that was reached costs nothing. Under `always`, though, a crash can pass for a success.
    always = task.measure.success_when == "always"
    cut = [e for e in played if e.outcome.cut_short and (always or not e.outcome.success)]
    if not cut:
        return []
    longest: dict[int, int] = {}
    for episode in played:
        longest[episode.seed] = max(longest.get(episode.seed, 0), len(episode))
    avoidable = any(len(episode) < longest[episode.seed] for episode in cut) and replays(task)
    if not (_one_play_is_cut_sooner(played) or (avoidable and repeats())):
        return []
    first, last = min(map(len, cut)), max(map(len, cut))
    rule = "fail" if all(episode.outcome.failed for episode in cut) else _EARLY
    warning = (
        f"The env truncates on a crash, or on another event that depends on play: it truncated {len(cut)} of "
        f"{len(played)} episodes after {first if first == last else f'{first} to {last}'} steps, before the horizon of "
        f"{task.horizon}. Training takes that for a time limit and bootstraps past it, so a crash costs nothing. "
        f'Make it a true end with `episode.end_on = ["{rule}"]`, or with a test of the crash itself there.'
    )
    if passed := sum(bool(episode.outcome.success) for episode in cut):
        warning += (
            f" {passed} of them count as successes, since `always` looks only at the steps that were played: "
            "put that test in `measure.fail` too."
        )
    return [warning]


def _one_play_is_cut_sooner(played: Sequence[Episode]) -> bool:
    """The log-rank test between idle and random play, in which any other end only stops an episode being watched."""
    both = [episode for episode in played if episode.source in ("idle", "random")]
    lengths, cut = np.array([len(e) for e in both]), np.array([e.outcome.cut_short for e in both])
    idle = np.array([episode.source == "idle" for episode in both])
    excess = variance = 0.0
    for step in np.unique(lengths[cut]):
        going, ending = lengths >= step, cut & (lengths == step)
        share = idle[going].mean()
        excess += (ending & idle).sum() - share * ending.sum()
        variance += ending.sum() * share * (1 - share) * (going.sum() - ending.sum()) / max(going.sum() - 1, 1)
    return bool(abs(excess) > _CLEARLY_SOONER * np.sqrt(variance) + 1e-9)
