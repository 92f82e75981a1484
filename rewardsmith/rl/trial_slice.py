"""What one trial brings to a slice of training and leaves behind: its log, its policies and its checkpoint."""

import shutil
from dataclasses import asdict, dataclass, field, replace
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np

from ..data import episodes as store
from ..data.description import Description, selection_episodes
from ..data.labels import Label
from ..data.metrics import CurvePoint, Evaluation, Result, TrainingLog
from ..data.policy import NumpyPolicy
from ..envs.seeding import derive_seeds
from ..envs.sim import innermost
from ..errors import Finding, InputError, RewardFault
from ..files import write_json
from ..reward.method import LEARNED_ARRAYS
from ..reward.sandbox import Guarded
from ..reward.spec import RewardSpec
from ..runs.layout import CHECKPOINT, EPISODES, LATEST_EPISODES, PEAK_POLICY, POLICY, QUESTIONS, REPLAY, RESULT
from ..workers.job import Context
from .evaluation import choose_checkpoints, representative
from .hyperparameters import EVALUATION_SHARE, LAST_QUARTER, LATE_EVALUATION_SHARE, TrainConfig
from .learned import RewardLearning
from .learner import Learner
from .reward_manager import RewardManager
from .shared_replay import TRIAL_BYTES, ScoredEpisode, sample_within, scored
from .vec_env import VecEnv


@dataclass(frozen=True)
class TrialState:
    """`guide` is the source of a guide that the training may learn from. One that `records` feeds a shared replay.

    `labels` answer the questions of its previous slice.
    """

    reward: RewardSpec
    seed: int
    log: TrainingLog
    guide: str | None = None
    records: bool = False
    labels: list[Label] = field(default_factory=list)


@dataclass(frozen=True)
class SliceResult:
    """The steps that one slice of a trial took, and the trial's log (`record`) after it, or else the reward's fault.

    An external trainer lists the `files` that it left, as they are not the usual ones.
    """

    env_steps: int
    other_steps: int
    record: TrainingLog | None = None
    finding: Finding | None = None
    files: list[str] | None = None


class TrialSlice:
    """One trial's log and files. A `fault` of the reward's is a result, so a resumed run does not repeat it.

    `reached` has the point and the policy at each iteration where learning stopped. `files` has, by env step, the
    bytes of each evaluated policy and of its episodes, until it is known which are chosen.
    """

    def __init__(self, context: Context, k: int, trial: TrialState, env: Description, config: TrainConfig) -> None:
        self._task, self._config, self.seed, self.log = env.task, config, trial.seed, trial.log
        self._previous, self._start = context.inputs.get(f"previous-{k}"), context.inputs.get(f"start-{k}")
        earlier = context.inputs.get(f"demonstrator-{k}")
        self.demonstrator = trial.guide or (NumpyPolicy.load(earlier) if earlier else None)
        self.guide_reads = Guarded(trial.guide, env.names).reads if trial.guide else []
        self.records, self.shared = trial.records, list[ScoredEpisode]()
        self.out = context.out / str(k)
        self.out.mkdir()
        self.state = load_checkpoint(self._previous / CHECKPOINT) if self._previous else {}
        self.files: dict[str, dict[str, np.ndarray]] = self.state.get("files", {})
        self.reached: dict[int, tuple[CurvePoint, NumpyPolicy]] = {}
        self.fault: Finding | None = None
        self._other_steps = 0
        learning = None
        if (method := trial.reward.method) and method.learns:
            shown = context.inputs.get("demonstrations")
            learning = RewardLearning(env, method, config.envs, trial.seed, shown, self.state.get("learning"))
            learning.take_labels(trial.labels)
        try:
            self.reward = RewardManager(trial.reward, env.names, config, self._previous, learning)
            if replay := context.inputs.get("replay"):
                code = trial.reward.load(env.names)
                self.shared, steps = scored(replay, code, config.gamma or env.task.train.gamma)
                self.log = replace(self.log, shared_steps=steps)
        except RewardFault as fault:
            self.fault = fault.finding

    def restore(self, learner: Learner, k: int) -> None:
        if self.state:
            learner.load_state_dict(k, self.state["learner"])
            self.reward.load_state_dict(self.state["reward"])
            self._other_steps += int(self.state["env"]["lengths"].sum())
            points, evaluations, eval_steps = self.state["record"].tolist()
            # Without what only the pause added.
            log = self.log
            kept = log.env_steps, eval_steps, log.curve[:points], log.evaluations[:evaluations]
            self.log = TrainingLog(*kept, shared_steps=log.shared_steps, checks=log.checks)
        elif self._start:
            start, layout = NumpyPolicy.load(self._start), learner.policy(k).layout
            if start.layout != layout:
                problem = f"The earlier policy is {start.layout}, and this task's is {layout}."
                remedy = "Keep the observation, the actions, `train.algo` and `train.net` the same"
                raise InputError("bad-start", f"{problem} {remedy}, or give --from only the reward file.")
            # A trained policy's noise has shrunk, and a harder task needs some of it back.
            learner.warm_start(k, replace(start, log_std=(start.log_std + self._config.log_std) / 2))

    def keep_previous_files(self) -> None:
        """For a slice with nothing to train, as when a small budget has fewer iterations than slices."""
        shutil.copytree(str(self._previous), self.out, ignore=shutil.ignore_patterns(RESULT), dirs_exist_ok=True)

    def add_point(self, stop: int) -> None:
        point = self.reached[stop][0]
        self.log = replace(self.log, env_steps=point.step, curve=[*self.log.curve, point])

    @property
    def last(self) -> int:
        return max(self.reached)

    @property
    def is_over(self) -> bool:
        return bool(self.log.stop) or self.last >= self._config.iterations

    def take_state(self, learner: Learner, env: VecEnv, k: int) -> None:
        """The replay and the episodes under way can be large, and nothing resumes a training that is over."""
        self.state.update(learner=learner.state_dict(k), env={} if self.is_over else env.state_dict(k))
        if self._task.probed.curriculum:
            self.state["terrain_levels"] = innermost(env.task_env.sim).terrain_levels()[env.envs_of(k)]
        if self.is_over:
            self.state["learner"].pop("replay", None)
        if self.records:
            self.save_replay(env.recorders[k].episodes)

    def on_selection_episodes(self, stop: int) -> tuple[NumpyPolicy, list[int]]:
        return self.reached[stop][1], derive_seeds(selection_episodes(self._task), self.seed, "select")

    def add_check(self, result: Result | None, played: bool) -> None:
        """Its episodes were cut short, so only success and the rules mean anything."""
        if result:
            kept = Result(result.episodes, result.success, length=result.length * played, rules=result.rules)
            self.log = replace(self.log, checks=[*self.log.checks, Evaluation(self.log.env_steps, kept)])
            self._other_steps += round(kept.episodes * kept.length)

    def can_afford_evaluation(self, stop: int) -> bool:
        point = self.reached[stop][0]
        cost = selection_episodes(self._task) * (point.result.length if point.result else self._task.horizon or 0)
        late = point.step > LAST_QUARTER * self._task.train.budget and self._task.parts.checkpoint == "measures"
        spent = (self.log.eval_steps + cost) * self._config.evaluation_cost(selection_episodes(self._task))
        return spent <= (LATE_EVALUATION_SHARE if late else EVALUATION_SHARE) * point.step

    def add_evaluation(self, stop: int, played: list[store.Episode]) -> None:
        evaluation = Evaluation(self.reached[stop][0].step, self.summarise(played))
        self.log = replace(self.log, evaluations=[*self.log.evaluations, evaluation])
        self.reached[stop][1].save(self.out / POLICY)
        store.save(representative(played), self.out / LATEST_EPISODES)
        saved = {name: np.fromfile(self.out / name, np.uint8) for name in (POLICY, LATEST_EPISODES)}
        self.files[str(evaluation.step)] = saved

    def summarise(self, played: list[store.Episode]) -> Result:
        """The result of an evaluation, whose steps are counted."""
        steps = sum(map(len, played))
        self.log = replace(self.log, eval_steps=self.log.eval_steps + steps)
        self._other_steps += steps
        result = store.summarise([episode.outcome for episode in played])
        return replace(result, curriculum=self._task.probed.curriculum)

    def save_checkpoint(self) -> None:
        """Of the `files`, it holds those that a later slice may still choose."""
        log, kept = self.log, []
        if log.evaluations and not self.is_over:
            late = [each for each in log.evaluations if each.step > LAST_QUARTER * log.env_steps]
            kept = [str(each.step) for each in (*late, *choose_checkpoints(log, self._task.parts.checkpoint))]
        self.state.update(reward=self.reward.state_dict(), files={step: self.files[step] for step in kept})
        self.state.update(record=np.array([len(log.curve), len(log.evaluations), log.eval_steps]))
        if learning := self.reward.learning:
            self.state["learning"] = {} if self.is_over else learning.state_dict()
            np.savez(self.out / LEARNED_ARRAYS, **learning.learned)
            write_json(self.out / QUESTIONS, list(map(asdict, learning.questions())))
        save_checkpoint(self.state, self.out / CHECKPOINT)
        self.reward.spec.save_assets(self.reward.combiner, self.out)

    def save_replay(self, episodes: list[store.Episode]) -> None:
        """With those of its earlier slices."""
        earlier = store.load(self._previous / REPLAY) if self._previous and (self._previous / REPLAY).is_file() else []
        if kept := sample_within(earlier + episodes, TRIAL_BYTES):
            store.save(kept, self.out / REPLAY)

    def save_chosen(self) -> None:
        best, peak = choose_checkpoints(self.log, self._task.parts.checkpoint)
        self.log = replace(self.log, best=best, peak=peak)
        self.files[str(best.step)][POLICY].tofile(self.out / POLICY)
        self.files[str(best.step)][LATEST_EPISODES].tofile(self.out / EPISODES)
        if self.log.peak_is_apart:
            self.files[str(peak.step)][POLICY].tofile(self.out / PEAK_POLICY)

    def result(self) -> SliceResult:
        steps = self.reward.steps if hasattr(self, "reward") else 0
        return SliceResult(steps, self._other_steps, None if self.fault else self.log, self.fault)


def save_checkpoint(state: dict[str, Any], path: Path) -> None:
    """Nested dicts as one NumPy archive without pickles, in which a name is the path of keys."""

    def flat(tree: Any, name: str) -> dict[str, Any]:
        if not isinstance(tree, dict):
            return {name: tree}
        return {path: leaf for key, part in tree.items() for path, leaf in flat(part, f"{name}/{key}").items()}

    np.savez(path, **flat(state, "state"))


def load_checkpoint(path: Path) -> dict[str, Any]:
    state: dict[str, Any] = {}
    with np.load(path) as file:
        for name, array in file.items():
            _, *parents, key = name.split("/")
            reduce(lambda tree, parent: tree.setdefault(parent, {}), parents, state)[key] = array
    return state
