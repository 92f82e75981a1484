"""One slice of a training for K trials: resume, learn, evaluate, and leave the files and the next checkpoint.

A pause changes nothing that follows it. Its own point on the curve and its own evaluation are made after the
checkpoint is written, so they are in this slice's log but not in the next one's.
"""

import shutil
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import cache, reduce
from pathlib import Path
from typing import Any

import numpy as np

from ..data import episodes as store
from ..data.description import Description, holdout_episodes, selection_episodes
from ..data.metrics import CurvePoint, Evaluation, Result, TrainingLog
from ..data.policy import NumpyPolicy
from ..envs.make import make_task_env
from ..envs.seeding import derive_seeds, seed_globals
from ..envs.variants import play_variants
from ..errors import Finding, InputError, RewardFault
from ..reward.sandbox import Guarded, GuardedReward
from ..reward.spec import RewardSpec
from ..runs.layout import CHECKPOINT, EPISODES, LATEST_EPISODES, PEAK_POLICY, POLICY, REPLAY, RESULT
from ..task.settings import Task, suite_of
from ..workers.job import Context
from .config import GPU_SIMULATORS
from .evaluation import Evaluator, Policies, choose_checkpoints, play_held_out, representative
from .hyperparameters import EVALUATION_SHARE, LAST_QUARTER, LATE_EVALUATION_SHARE, TrainConfig
from .learner import Learner, make_learner
from .reward_manager import RewardManager
from .shared_replay import TRIAL_BYTES, Recorder, ScoredEpisode, sample_within, scored
from .stopping import check_is_due, why_stop
from .vec_env import VecEnv


@dataclass(frozen=True)
class TrialState:
    """`guide` is the source of a guide that the training may learn from. One that `records` feeds a shared replay."""

    reward: RewardSpec
    seed: int
    log: TrainingLog
    guide: str | None = None
    records: bool = False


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


@contextmanager
def open_vec_env(
    task: Task, rewards: Sequence[RewardManager], seeds: Sequence[int], iteration: int = 0, reads: Collection[str] = ()
) -> Iterator[VecEnv]:
    """The envs of a slice that starts at `iteration`, with the fields in `reads` besides those of the rewards.

    They are closed, as some simulators allow one at a time.
    """
    kind: type[VecEnv] = VecEnv
    # The fields in `observe` are worked out on the host.
    if task.train.sim in GPU_SIMULATORS and not task.train.observe:
        from .torch_backend import TorchVecEnv

        kind = TorchVecEnv
    reads = {*reads, *(name for reward in rewards for name in reward.reads)}
    seed_globals(global_seed := derive_seeds(1, *seeds, iteration)[0])
    with make_task_env(task, sum(reward.num_envs for reward in rewards), reads) as task_env:
        # Again, as the env may have imported torch.
        seed_globals(global_seed + 1)
        task_env.skip_native_reward(all(reward.spec.source != "native" for reward in rewards))
        yield kind(task_env, rewards, seeds)


class Runner:
    """Runs the job `jobs.train`, which says what goes in and what comes out."""

    def __init__(self, context: Context, env: Description, config: TrainConfig, trials: list[TrialState]) -> None:
        self._task, self._config, self._names = env.task, config, env.names
        self._first = trials[0].log.env_steps // config.size
        self._all = [_TrialSlice(context, k, trial, env, config) for k, trial in enumerate(trials)]
        self._trials = [trial for trial in self._all if not trial.fault]
        self._curve_points = config.curve_points

    def run(self, until: float, holdout: bool, peak: bool) -> list[SliceResult]:
        last = self._config.iteration_at(until)
        stops = [*sorted(stop for stop in self._curve_points if self._first < stop < last), last]
        if last == self._first:
            for trial in self._trials:
                trial.keep_previous_files()
        elif self._trials:
            self._learn(stops)
            self._evaluate(stops)
        self._trials = [trial for trial in self._trials if holdout or trial.log.stop]
        if self._trials:
            self._hold_out(peak)
        return [trial.result() for trial in self._all]

    def _learn(self, stops: list[int]) -> None:
        trials, seeds = self._trials, [trial.seed for trial in self._trials]
        reads = [name for trial in trials for name in (self._names if trial.records else trial.guide_reads)]
        with open_vec_env(self._task, [trial.reward for trial in trials], seeds, self._first, reads) as env:
            env.demonstrators = {k: trial.demonstrator for k, trial in enumerate(trials) if trial.demonstrator}
            repeat, horizon = self._config.action_repeat, env.task_env.horizon
            env.recorders = {k: Recorder(env.envs_of(k), repeat, horizon) for k, t in enumerate(trials) if t.records}
            env.shared = {k: trial.shared for k, trial in enumerate(trials) if trial.shared}
            policy_seeds = [derive_seeds(1, seed, "policy")[0] for seed in seeds]
            learner = make_learner(env, self._config, self._task.train, policy_seeds)
            try:
                for k, trial in enumerate(trials):
                    trial.restore(learner, k)
                if self._first:
                    env.resume([trial.state["env"] for trial in trials], list(map(learner.policy, range(len(trials)))))
                self._learn_until(stops, learner, env)
            except RewardFault as fault:
                env.faults = {k: fault for k in range(len(trials)) if k not in env.dismissed} | env.faults
            for k, trial in enumerate(trials):
                if k in env.faults:
                    trial.fault = env.faults[k].finding
                elif not trial.log.stop:
                    trial.take_state(learner, env, k)
        self._trials = [trial for trial in trials if not trial.fault]

    def _learn_until(self, stops: list[int], learner: Learner, env: VecEnv) -> None:
        """A trial that ends by itself leaves the others to go on."""
        with ExitStack() as stack:
            evaluator = cache(lambda: stack.enter_context(closing(self._evaluator(()))))
            for stop in stops:
                learner.learn(stop)
                going = {k: trial for k, trial in enumerate(self._trials) if k not in env.dismissed}
                for k, trial in going.items():
                    trial.reached[stop] = trial.reward.curve_point(stop * self._config.size), learner.policy(k)
                    if stop in self._curve_points:
                        trial.add_point(stop)
                        trial.reward.clear_log()
                if self._config.schedule and stop in self._curve_points:
                    self._check([t for t in going.values() if check_is_due(t.log, self._task, self._config)], evaluator)
                    for k, trial in going.items():
                        trial.log = replace(trial.log, stop=why_stop(trial.log, self._task, self._config))
                        if trial.log.stop:
                            trial.take_state(learner, env, k)
                            env.dismiss(k)
                if len(env.dismissed) == len(self._trials):
                    break

    def _check(self, due: list["_TrialSlice"], evaluator: Callable[[], Evaluator]) -> None:
        """See whether these solve the task. A suite allows no second batch of envs, so its training episodes tell."""
        if suite_of(self._task):
            for trial in due:
                trial.add_check(trial.log.curve[-1].result, played=False)
        elif due:
            plays = evaluator().play([trial.on_selection_episodes(trial.last) for trial in due], whole=False)
            for trial, played in zip(due, plays, strict=True):
                trial.add_check(store.summarise([episode.outcome for episode in played]), played=True)

    def _evaluator(self, reads: Collection[str] | None) -> Evaluator:
        episodes = selection_episodes(self._task)
        return Evaluator(self._task, len(self._trials), episodes, max(self._config.envs, 8), reads)

    def _evaluate(self, stops: list[int]) -> None:
        """Evaluate the checkpoints that can be afforded, and then each trial's last."""
        if not (trials := self._trials):
            return

        def evaluate(due: list[tuple[_TrialSlice, int]]) -> None:
            plays = evaluator.play([trial.on_selection_episodes(stop) for trial, stop in due])
            for (trial, stop), played in zip(due, plays, strict=True):
                trial.add_evaluation(stop, played)

        with closing(self._evaluator(None)) as evaluator:
            for stop in filter(self._curve_points.__contains__, stops):
                evaluate([(t, stop) for t in trials if stop in t.reached and t.can_afford_evaluation(stop)])
            for trial in trials:
                trial.save_checkpoint()
                if trial.last not in self._curve_points:
                    trial.add_point(trial.last)
            evaluate([(trial, trial.last) for trial in trials if str(trial.log.env_steps) not in trial.files])
        for trial in trials:
            trial.save_chosen()

    def _hold_out(self, peak: bool) -> None:
        episodes, due = holdout_episodes(self._task), [(trial, POLICY, "holdout") for trial in self._trials]
        due += [(trial, PEAK_POLICY, "peak_holdout") for trial in self._trials if peak and trial.log.peak_is_apart]
        policies = [(NumpyPolicy.load(t.out / file), derive_seeds(episodes, t.seed, "holdout")) for t, file, _ in due]
        for (trial, _, key), played in zip(due, play_held_out(self._task, policies), strict=True):
            result: Any = trial.summarise(played)
            trial.log = replace(trial.log, **{key: result})
        if peak:
            self._play_variants(policies[: len(self._trials)])

    def _play_variants(self, policies: Policies) -> None:
        def played(task: Task) -> list[Result]:
            return list(map(_TrialSlice.summarise, self._trials, play_held_out(task, policies)))

        results, faults = play_variants(self._task, played)
        for k, trial in enumerate(self._trials):
            trial.log = replace(
                trial.log, variants={name: own[k] for name, own in results.items()}, variant_faults=faults
            )


class _TrialSlice:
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
        try:
            self.reward = RewardManager(trial.reward, env.names, config, self._previous)
            if replay := context.inputs.get("replay"):
                code = GuardedReward(trial.reward.source, env.names, combiner=trial.reward.combiner)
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
        return self.log.eval_steps + cost <= (LATE_EVALUATION_SHARE if late else EVALUATION_SHARE) * point.step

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
        return store.summarise([episode.outcome for episode in played])

    def save_checkpoint(self) -> None:
        """Of the `files`, it holds those that a later slice may still choose."""
        log, kept = self.log, []
        if log.evaluations and not self.is_over:
            late = [each for each in log.evaluations if each.step > LAST_QUARTER * log.env_steps]
            kept = [str(each.step) for each in (*late, *choose_checkpoints(log, self._task.parts.checkpoint))]
        self.state.update(reward=self.reward.state_dict(), files={step: self.files[step] for step in kept})
        self.state.update(record=np.array([len(log.curve), len(log.evaluations), log.eval_steps]))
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
