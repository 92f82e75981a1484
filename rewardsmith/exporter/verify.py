"""Testing an export in clean processes: its wrapper against training's env, its policy against the run's figure."""

import importlib
import json
import math
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from ..data import episodes
from ..data.description import holdout_episodes
from ..data.episodes import Outcome, evenly, summarise
from ..data.metrics import Result, measures
from ..envs.loading import Loader, blame
from ..envs.make import make_task_env
from ..envs.play import play
from ..envs.seeding import derive_seeds
from ..errors import InputError, RewardFault
from ..files import read_json
from ..reward.spec import RewardSpec
from ..runs.layout import EPISODES, POLICY
from ..stats.ranking import rate_lead, score_lead
from ..status import LostEpisodes, heartbeat
from ..task.settings import Task, is_batch
from ..waiting import result_of
from ..workers.job import Call, Context, Job, JobFailed, Profile, Used, job
from ..workers.pool import Pool
from .blueprint import Blueprint, draw_blueprint
from .choice import TrainedPolicy
from .runtime import ExportedProject
from .traces import Echo, Exported, SideBySide, Trace, Training, first_difference, is_close, trace

R = TypeVar("R")

_SUITE_ENVS, _RANDOM_EPISODES = 32, 4
# Of the run's stored episodes, so many are replayed where there is a policy to play as well.
_REPLAYED = 3
# In standard errors, either way.
_NOISE_Z = 3.0
# Where every episode is alike there is no noise, and rounding alone moves a score by this share of its size.
_ROUNDING = 1e-3
_TRACES, _SAMPLE = "traces.json", "sample.npz"
_NOT_CARRIED = (
    "Nothing was exported. The env depends on something that was not carried, such as a folder's listing or a file "
    "that only compiled code opens. To have a file carried, open it once in the env's Python code."
)


@dataclass(frozen=True)
class Setup:
    """What a job needs to play a copy of the export, with none of the folders `away_from` to import from.

    `restored` are the user's files, by place, to put back in it with their secrets. `seeds` are those of the episodes
    to compare, of which the first have the actions of the stored episodes `replayed`, and the last random ones.
    """

    away_from: list[str]
    restored: dict[str, str]
    reward: RewardSpec
    dt: float | None
    seeds: list[int]
    replayed: list[int]


@dataclass(frozen=True)
class Recording:
    """What training's env did. `folder` has its traces, and a `sample` of the policy's inputs and actions."""

    blueprint: Blueprint
    traces: list[Trace]
    folder: Path

    @property
    def sample(self) -> dict[str, np.ndarray]:
        with np.load(self.folder / _SAMPLE) as file:
            return dict(file)


@dataclass(frozen=True)
class Played:
    """`difference` is the first between the wrapper and training's env. With one, the policy is not played."""

    result: Result | None = None
    difference: str | None = None


@dataclass(frozen=True)
class Playthrough:
    """`outside` are the user's files that the export read from their own places, and not from its copies.

    The wrapper equalled training's env on `compared` steps. With no policy there is no `result`, and `repeated`
    says how many of the run's stored episodes came out as they did there, and of how many.
    """

    result: Result | None
    outside: list[str]
    compared: int = 0
    repeated: tuple[int, int] = (0, 0)


class Checker:
    """Tests the export in the folder `export`, whose export.json is written. `task` has the secrets that it may use."""

    def __init__(
        self,
        export: Path,
        task: Task,
        policy: TrainedPolicy,
        reward: RewardSpec,
        away_from: Sequence[Path],
        restored: Mapping[str, Path],
    ) -> None:
        self._export, self._task, self._policy = export, task, policy
        self._inputs, self._has_policy = {"export": export}, (export / POLICY).is_file()
        stored = []
        if (path := policy.stage / EPISODES).is_file() and not is_batch(task):
            self._inputs["episodes"], stored = path, episodes.load(path, ["dt"])
        count = min(_REPLAYED, len(stored)) if self._has_policy else len(stored)
        replayed = evenly(len(stored), count) if stored else []
        self._outcomes = [stored[index].outcome for index in replayed]
        seeds = [*(stored[index].seed for index in replayed), *derive_seeds(1, policy.seed, "export", "random")]
        dt = float(stored[0].rows["dt"][0]) if stored else None
        originals = {place: str(path) for place, path in restored.items()}
        self._setup = Setup(list(map(str, away_from)), originals, reward, dt, seeds, replayed)

    def record(self) -> Recording:
        """Have training's env play on the export's copy of the project."""
        blueprint, _, folder = self._run_away(record_training(self._setup), self._inputs)
        return Recording(blueprint, read_json(folder / _TRACES), folder)

    def check(self, recording: Recording | None, original: Callable[[], Task]) -> Playthrough:
        """A suite has no `recording`. `original` gives the task on the user's own files."""
        seeds = derive_seeds(holdout_episodes(self._task), self._policy.seed, "export") if self._has_policy else []
        played, outside = self._play(seeds, recording)
        if recording and played.difference and first_difference(recording.traces, self.record().traces):
            played, outside = self._play(seeds, recording, side_by_side=True)
        if played.difference:
            problem = f"The export's wrapper differs from training's env. {played.difference} Nothing was exported."
            cause = "A field or measure must depend on one env alone; if yours do, this is a fault of rewardsmith's."
            raise InputError("export-differs", f"{problem} {cause}")
        compared = sum("reward" in step for each in recording.traces for step in each) if recording else 0
        if not played.result:
            assert recording
            return Playthrough(None, outside, compared, (self._repeated(recording, original), len(self._outcomes)))
        self._require_same_figure(played.result)
        return Playthrough(played.result, outside, compared)

    def _require_same_figure(self, result: Result) -> None:
        policy = self._policy
        if not differs(result, policy.result):
            return
        # New episodes part from the run's by chance now and then. The run's own episodes do not.
        again = self._play(derive_seeds(policy.result.episodes, policy.seed, policy.purpose), None)[0].result
        if again and differs(again, policy.result):
            figures = f"gets {measures(again)}, where the same policy got {measures(policy.result)} in the run"
            raise InputError("export-differs", f"Away from your project the export {figures}. {_NOT_CARRIED}")

    def _repeated(self, recording: Recording, original: Callable[[], Task]) -> int:
        """The stored episodes that replay alike. Some envs repeat none; if the original repeats all, so must this."""

        def alike(traces: list[Trace]) -> int:
            pairs = zip(traces, self._outcomes, strict=False)
            return sum(is_close(steps[-1].get("outcome"), asdict(outcome)) for steps, outcome in pairs)

        count, in_place = alike(recording.traces), 0
        if count < len(self._outcomes):
            with suppress(InputError, JobFailed):  # The project may have changed or gone.
                task = original().with_probed(self._task)
                folder = _run(record_original(task, self._setup), task, self._export.parent, self._inputs)[2]
                in_place = alike(read_json(folder / _TRACES))
        if count < in_place == len(self._outcomes):
            figures = f"only {count} of the run's {in_place} stored episodes replay as they went; in it, all do"
            raise InputError("export-differs", f"Away from your project {figures}. {_NOT_CARRIED}")
        return count

    def _play(
        self, seeds: list[int], recording: Recording | None, side_by_side: bool = False
    ) -> tuple[Played, list[str]]:
        inputs = self._inputs | ({"traces": recording.folder / _TRACES} if recording else {})
        call = play_export(self._setup, seeds, side_by_side, self._task.train.device, self._policy.result.curriculum)
        played, used, _ = self._run_away(call, inputs)
        return played, [path for path in used.read if path not in self._setup.restored.values()]

    def _run_away(self, call: Call[R], inputs: dict[str, Path]) -> tuple[R, Used, Path]:
        task, export = self._task, self._export
        # The export makes the folders that it writes to in its own copy.
        sandbox = replace(task.sandbox, writes=[path for path in task.sandbox.writes if path.startswith(("/", "~"))])
        (empty := export.with_name("elsewhere")).mkdir(exist_ok=True)
        try:
            return _run(call, replace(task, folder=str(empty), sandbox=sandbox), export.parent, inputs)
        except (JobFailed, InputError) as error:
            message = f"The export does not play away from your project, so nothing was exported. {error.message}"
            raise InputError("export-fails", message) from None


def differs(a: Result, b: Result) -> bool:
    """By more than the noise of evaluation."""
    if (a.score is None) != (b.score is None):
        return True
    not_failing = [Result(each.episodes, fail_rate=each.fail_rate) for each in (a, b)]
    same_score = math.isclose(a.score or 0.0, b.score or 0.0, rel_tol=_ROUNDING, abs_tol=1e-9)
    return max(map(abs, (rate_lead(a, b), rate_lead(*not_failing), 0.0 if same_score else score_lead(a, b)))) > _NOISE_Z


@job("driver")
def record_training(context: Context, setup: Setup) -> Blueprint:
    with _copy_of_export(context, setup) as copy:
        project = ExportedProject(copy)
        project.prepare()
        os.chdir(project.task.folder)
        sys.path.extend(project.roots)
        loader = Loader(project.task)
        env, training = _record(context, project.task, loader, setup)
        blueprint = draw_blueprint(env, training, loader, copy, project.modules)
        training.task_env.sim.close()
    return blueprint


@job("driver")
def record_original(context: Context, task: Task, setup: Setup) -> dict[str, Any]:
    _record(context, task, Loader(task), setup)[1].task_env.sim.close()
    return {}


def _record(context: Context, task: Task, loader: Loader, setup: Setup) -> tuple[Any, Training]:
    env, export = loader.env_factory()(), context.inputs["export"]
    training = Training(task, env, loader, setup.reward, export, setup.dt)
    traces = [trace(training, seed, training.actions(script, seed)) for seed, script in _scripts(context, setup)]
    if not any("outcome" in steps[-1] for steps in traces):
        raise InputError("env-error", traces[0][-1]["lost"])
    (context.out / _TRACES).write_text(json.dumps(traces), encoding="utf-8")
    if (export / POLICY).is_file():
        np.savez(context.out / _SAMPLE, **training.sample())  # type: ignore[arg-type]
    return env, training


def _scripts(context: Context, setup: Setup) -> list[tuple[int, Any]]:
    stored = episodes.load(context.inputs["episodes"], ["action"]) if setup.replayed else []
    return list(zip(setup.seeds, [*(stored[index].rows["action"][1:] for index in setup.replayed), ()], strict=True))


@job("sim")
def play_export(
    context: Context, setup: Setup, seeds: list[int], side_by_side: bool, device: str, curriculum: dict[str, int]
) -> Played:
    """Compare the wrapper with the input `traces`, if that is given, and then play the policy on `seeds`."""
    with _copy_of_export(context, setup) as copy:
        sys.path.insert(0, str(copy))
        wrapper, task = importlib.import_module("wrapper"), ExportedProject(copy).task
        policy = importlib.import_module("policy") if seeds else None
        if is_batch(task):
            result = summarise(list(_play_batch(wrapper, policy, seeds, device, curriculum)))
            return Played(replace(result, curriculum=curriculum))
        exported = Exported(wrapper.make_env(), policy and policy.Policy, task)
        if "traces" in context.inputs:
            compare = _compare_side_by_side if side_by_side else _compare
            if difference := compare(context, setup, exported, copy):
                return Played(difference=difference)
            # An env may count its episodes, so the figure is that of a new one. Some can be made only once.
            if policy and not task.probed.shares_simulator:
                with suppress(Exception):
                    exported.env.close()
                exported = Exported(wrapper.make_env(), policy.Policy, task)
        return Played(summarise(list(_play(exported, task, seeds))) if policy else None)


def _compare(context: Context, setup: Setup, exported: Exported, copy: Path) -> str | None:
    expected = json.loads(context.inputs["traces"].read_bytes())
    scripts = ([np.array(step["action"]) for step in steps if "action" in step] for steps in expected)
    found = [trace(exported, seed, script) for seed, script in zip(setup.seeds, scripts, strict=True)]
    return first_difference(expected, found)


def _compare_side_by_side(context: Context, setup: Setup, exported: Exported, copy: Path) -> str | None:
    project, outside = ExportedProject(copy), (Path.cwd(), sys.path[:])
    task = project.task.updated("probed", wrapper_state={})  # The wrapper pins them.
    os.chdir(task.folder)
    sys.path.extend(project.roots)
    both = SideBySide(
        exported, training := Training(task, Echo(exported.tap), Loader(task), setup.reward, copy, setup.dt)
    )
    for seed, script in _scripts(context, setup):
        trace(both, seed, training.actions(script, seed))
    os.chdir(outside[0])
    sys.path[:] = outside[1]
    return both.difference


@contextmanager
def _copy_of_export(context: Context, setup: Setup) -> Iterator[Path]:
    context.retire = True
    copy = Path(tempfile.mkdtemp(), "export")
    shutil.copytree(context.inputs["export"], copy)
    for place, original in setup.restored.items():
        shutil.copyfile(original, copy / place)
    sys.path[:] = [entry for entry in sys.path if entry not in setup.away_from]
    try:
        yield copy
    except Exception as error:
        # A suite's export has its own copy of our classes.
        ours = hasattr(error, "exit_status") or isinstance(error, RewardFault)
        fault = error if ours else blame("env-error", "It", error)
        raise InputError("env-error", str(fault).replace(f"{copy}/", "")) from None


def _play(exported: Exported, task: Task, seeds: list[int]) -> Iterator[Outcome]:
    env, act, losses = exported.env, exported.policy, LostEpisodes()
    for seed in seeds:
        losses.started += 1
        try:
            obs, info = env.reset(seed=seed)
            done = False
            while not done:
                obs, _, terminated, truncated, info = env.step(act(obs))
                done = terminated or truncated
            yield Outcome(**info["outcome"])
        except InputError as error:
            losses.note(str(error), seed)
            no = False if task.measure.success else None
            yield Outcome(0, no, no, None, None, 0.0, False, lost=True)


def _play_batch(
    wrapper: Any, policy: Any, seeds: list[int], device: str, curriculum: dict[str, int]
) -> Iterator[Outcome]:
    """Each env plays the same number of episodes, so short ones are not favoured."""
    unbatched = wrapper.TASK.train.sim == "maniskill" and device == "cpu"
    count = 1 if unbatched else min(len(seeds), _SUITE_ENVS)
    env, left = wrapper.make_env(count, device), [len(seeds) // count] * count
    act, sim = policy.Policy(env), None if wrapper.TASK.train.sim == "vector" else env.rewardsmith.task_env.sim.inner
    if curriculum:
        from ..envs.suites import hold_for_evaluation  # It imports torch.

        hold_for_evaluation(sim, curriculum)
    env.reset(seed=seeds[0])
    while any(left):
        ended = env.step(act())[-1]["outcomes"]
        for index in (index for index in ended if left[index]):
            left[index] -= 1
            yield Outcome(**ended[index])
        if ended and sim and not sim.resets_itself:
            env.reset(options={"env_idx": sys.modules["torch"].tensor(sorted(ended), device=sim.device)})
        heartbeat()


def files_used(task: Task, scratch: Path) -> Used:
    """The files that the env opens in a few episodes. A run of format 1 or 2 has not recorded them."""
    try:
        return _run(play_at_random(task), task, scratch, {})[1]
    except JobFailed as error:
        raise InputError("env-error", f"Looking at the env failed. {error.message}") from None


@job("sim")
def play_at_random(context: Context, task: Task) -> dict[str, Any]:
    with make_task_env(task, 2) as task_env:
        rng, seeds = np.random.default_rng(0), range(_RANDOM_EPISODES)
        play(task_env, seeds, lambda *_: task_env.actions.sample(rng, 2), "random")
    return {}


def _run(call: Call[R], task: Task, scratch: Path, inputs: dict[str, Path]) -> tuple[R, Used, Path]:
    """Run one job in a new worker. Gives its result, the user's files that it used, and the folder of its own."""
    used: list[Used] = []
    into = Path(tempfile.mkdtemp(dir=scratch), "result")
    with Pool(1, Profile.of(task), scratch / "scratch") as pool:
        return call.read(result_of(pool.submit(Job(call, into, inputs, on_used=used.append)))), used[0], into
