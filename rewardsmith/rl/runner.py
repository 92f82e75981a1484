"""One slice of a training for K trials: resume, learn, evaluate, and leave the files and the next checkpoint.

A pause changes nothing that follows it. Its own point on the curve and its own evaluation are made after the
checkpoint is written, so they are in this slice's log but not in the next one's.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..data import episodes as store
from ..data.description import Description, holdout_episodes, selection_episodes
from ..data.metrics import Result
from ..data.policy import NumpyPolicy
from ..envs.make import make_task_env
from ..envs.seeding import derive_seeds, seed_globals
from ..envs.sim import HasCurriculum, innermost
from ..envs.variants import play_variants
from ..errors import RewardFault
from ..runs.layout import PEAK_POLICY, POLICY
from ..task.settings import Task, is_batch
from ..workers.job import Context
from .evaluation import Evaluator, Policies, play_held_out
from .hyperparameters import TrainConfig
from .learner import Learner, make_learner
from .reward_manager import RewardManager
from .shared_replay import Recorder
from .stopping import check_is_due, why_stop
from .trial_slice import SliceResult, TrialSlice, TrialState
from .vec_env import VecEnv


@contextmanager
def open_vec_env(
    task: Task,
    rewards: Sequence[RewardManager],
    seeds: Sequence[int],
    iteration: int = 0,
    reads: Collection[str] = (),
    bank: Path | None = None,
) -> Iterator[VecEnv]:
    """The envs of a slice that starts at `iteration`, with the fields in `reads` besides those of the rewards.

    They are closed, as some simulators allow one at a time. Code that runs on a device is first compared with NumPy,
    on the episodes in the file `bank` too.
    """
    reads = {*reads, *(name for reward in rewards for name in reward.reads)}
    seed_globals(global_seed := derive_seeds(1, *seeds, iteration)[0])
    with make_task_env(task, sum(reward.num_envs for reward in rewards), reads) as task_env:
        # Again, as the env may have imported torch.
        seed_globals(global_seed + 1)
        task_env.skip_native_reward(all(reward.spec.source != "native" for reward in rewards))
        # A suite's own Python may lack the package.
        if rewards[0].config.many_envs and hasattr(task_env.sim, "inner") and find_spec("array_api_compat"):
            from .device_vec_env import open_device_vec_env  # It imports torch.

            yield open_device_vec_env(task_env, rewards, seeds, store.load(bank) if bank else [], iteration)
        else:
            yield VecEnv(task_env, rewards, seeds)


class Runner:
    """Runs the job `jobs.train`, which says what goes in and what comes out."""

    def __init__(self, context: Context, env: Description, config: TrainConfig, trials: list[TrialState]) -> None:
        self._training_task, self._bank = env.task, context.inputs.get("bank")
        if curriculum := env.task.probed.curriculum:
            # Every policy is evaluated where a whole training leaves the curriculum.
            last = {**curriculum, "step": config.steps_per_env(config.iterations)}
            env = replace(env, task=env.task.updated("probed", curriculum=last))
        self._task, self._config, self._names = env.task, config, env.names
        self._first = trials[0].log.env_steps // config.size
        self._all = [TrialSlice(context, k, trial, env, config) for k, trial in enumerate(trials)]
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
        rewards = [trial.reward for trial in trials]
        with open_vec_env(self._training_task, rewards, seeds, self._first, reads, self._bank) as env:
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
                    with self._curriculum_as_paused(env):
                        env.resume([t.state["env"] for t in trials], list(map(learner.policy, range(len(trials)))))
                self._learn_until(stops, learner, env)
            except RewardFault as fault:
                env.faults = {k: fault for k in range(len(trials)) if k not in env.dismissed} | env.faults
            for k, trial in enumerate(trials):
                if k in env.faults:
                    trial.fault = env.faults[k].finding
                elif not trial.log.stop:
                    trial.take_state(learner, env, k)
        self._trials = [trial for trial in trials if not trial.fault]

    def _curriculum_as_paused(self, env: VecEnv) -> AbstractContextManager[None]:
        if not isinstance(sim := innermost(env.task_env.sim), HasCurriculum):
            return nullcontext()
        levels = sim.terrain_levels()
        for k, trial in enumerate(self._trials):
            levels[env.envs_of(k)] = trial.state.get("terrain_levels", levels[env.envs_of(k)])
        return sim.curriculum_held(self._config.steps_per_env(self._first), levels)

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

    def _check(self, due: list[TrialSlice], evaluator: Callable[[], Evaluator]) -> None:
        """See whether these solve the task. A batch may allow no second one, so its training episodes tell."""
        if is_batch(self._task):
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

        def evaluate(due: list[tuple[TrialSlice, int]]) -> None:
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
            return list(map(TrialSlice.summarise, self._trials, play_held_out(task, policies)))

        results, faults = play_variants(self._task, played)
        for k, trial in enumerate(self._trials):
            trial.log = replace(
                trial.log, variants={name: own[k] for name, own in results.items()}, variant_faults=faults
            )
