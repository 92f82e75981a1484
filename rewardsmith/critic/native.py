"""The env's own reward on the bank: it is recorded as the probe plays, and stored apart from all that code can read."""

import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..data.description import Description
from ..data.episodes import Episode, evenly
from ..data.relevance import fields_to_trace
from ..envs.generic import GenericSim
from ..envs.loading import Loader
from ..envs.make import make_task_env
from ..envs.spaces import Actions
from ..errors import REDO, InputError
from ..task.settings import Task, replays
from .dry_run import TRACED_FIELDS, NotChecked, ScoredBank
from .episode_bank import load_bank
from .explore import ActionSequence, actions_of, play_sequences
from .native_terms import REMAINDER, fit_weights, split_into_terms
from .returns import with_terms

NATIVE = "native.npz"
_MOST_ENTRIES = 128
_REPLAY_ENVS, _SAMPLE = 6, 6


def save_native(episodes: Sequence[Episode], folder: Path) -> None:
    """For the bank in `folder`. Its synthetic episodes have no record."""
    recorded = [episode for episode in episodes if episode.native is not None]
    rewards, info = _end_to_end(recorded)
    np.savez_compressed(
        folder / NATIVE,
        recorded=[episode.native is not None for episode in episodes],
        rewards=rewards,
        keys=np.array(list(info), str),
        info=np.array(list(info.values())),
    )


def load_native(folder: Path, task: Task, names: Sequence[str] | None = None) -> list[Episode]:
    """The episodes that the env really played, with its reward, which must be one finite number at each step."""
    try:
        with (folder / NATIVE).open("rb") as file, np.load(file) as archive:
            recorded, rewards, keys, info = (archive[name] for name in ("recorded", "rewards", "keys", "info"))
    except (FileNotFoundError, zipfile.BadZipFile, EOFError, KeyError, ValueError):
        raise InputError("corrupt", f"{folder / NATIVE} is missing or damaged. {REDO}") from None
    episodes, start = [], 0
    for episode, has_record in zip(load_bank([folder], names)[0], recorded, strict=True):
        if has_record:
            span, start = slice(start, start + len(episode)), start + len(episode)
            entries = {str(key): values[span] for key, values in zip(keys, info, strict=True)}
            episodes.append(replace(episode, native=rewards[span], info=entries))
            if not np.isfinite(rewards[span]).all():
                raise _not_a_number(task, episodes[-1], rewards[span])
    return episodes


def native_rewards(episodes: Sequence[Episode]) -> np.ndarray:
    return np.concatenate([np.empty(0), *(episode.native for episode in episodes if episode.native is not None)])


def _end_to_end(episodes: Sequence[Episode]) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    keys = list(dict.fromkeys(key for episode in episodes for key in episode.info))[:_MOST_ENTRIES]
    info = {key: np.concatenate([e.info.get(key, np.zeros(len(e))) for e in episodes]) for key in keys}
    return native_rewards(episodes), info


def _not_a_number(task: Task, episode: Episode, rewards: np.ndarray) -> InputError:
    """Only NaN was recorded, so the step is played again to see what the env gave."""
    step = int(np.argmin(np.isfinite(rewards)))
    given = f"{rewards[step]}"
    if replays(task):
        with suppress(InputError), closing(GenericSim([Loader(task).env_factory()()])) as sim:
            sim.reset(np.arange(1), [episode.seed])
            for action in actions_of(episode)[: step + 1]:
                sim.step(Actions(sim.action_space).clip(action[None]))
            given = given if isinstance(sim.rewards[0], float) else f"{sim.rewards[0]!r:.100}"
    return InputError(
        "bad-task",
        f"`native` needs the env's own reward to be one finite number, but at step {step + 1} of the episode with "
        f"seed {episode.seed} it is {given}. Have a wrapper make it one, such as gymnasium.wrappers.TransformReward.",
    )


class RecordedRun(ScoredBank):
    """The bank under the env's own reward. `weights` are those of the entries of `info` that are its terms."""

    def __init__(self, env: Description, folders: Iterable[Path]) -> None:
        self.env, task = env, env.task
        recorded = [folder for folder in folders if (folder / NATIVE).is_file()]
        self._stored, self._loops = load_bank(recorded, ())
        self.fields = [*fields_to_trace(env)[:TRACED_FIELDS], "action"]
        self.episodes = [episode for folder in recorded for episode in load_native(folder, task, self.fields)]
        if replays(task) and task.train.sim not in ("generic", "processes"):
            self.episodes = _with_info(task, self.episodes, self.fields)
        rewards, info = _end_to_end(self.episodes)
        self.weights = fit_weights(rewards, info)
        terms = split_into_terms(rewards, info, self.weights)
        self.weights |= {REMAINDER: 1.0} if REMAINDER in terms else {}
        ends = np.cumsum([len(episode) for episode in self.episodes])[:-1]
        parts = zip(*(np.split(values, ends) for values in terms.values()), strict=True)
        self.bank = with_terms(self.episodes, [dict(zip(terms, own, strict=True)) for own in parts], task)

    def beyond_reach(self) -> Iterator[NotChecked]:
        """What only a reward with code can be checked for."""
        unplayed = "the env's own reward is known only for steps that were played"
        if len(self._stored) > len(self.episodes):
            yield NotChecked("idle-pays", f"Doing nothing ends in a fall. Standing still was not tried, as {unplayed}.")
        standstills = {loop.is_standstill for loops in self._loops for loop in loops}
        if True in standstills and self.env.task.measure.success:
            yield NotChecked("loiter-pays", f"No standstill was held until the time limit, as {unplayed}.")
        if False in standstills:
            yield NotChecked("farmable", f"No exact cycle was repeated until the time limit, as {unplayed}.")
        needs_code = "It needs the reward's code, which `rewardsmith port` can write."
        yield from (NotChecked(code, needs_code) for code in ("dead-term", "constant-condition"))


def _with_info(task: Task, episodes: list[Episode], fields: list[str]) -> list[Episode]:
    """A fast adapter has no `info`, so the real env plays the episodes again, if a few show that it has terms."""
    sequences = [ActionSequence(episode.source, episode.seed, actions_of(episode)) for episode in episodes]
    with make_task_env(task.updated("train", sim="generic"), _REPLAY_ENVS, fields) as task_env:
        task_env.records_native = True
        sample = play_sequences(task_env, [sequences[at] for at in evenly(len(sequences), _SAMPLE)])
        return play_sequences(task_env, sequences) if fit_weights(*_end_to_end(sample)) else episodes
