"""A training by a function `train(make_env, steps, seed)`: the user's own, or one that runs Stable-Baselines3.

It cannot pause, so a trial is one slice, and the policy that it returns is its only checkpoint.
"""

import inspect
import multiprocessing
import multiprocessing.util
import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, Self
from unittest.mock import patch

import gymnasium as gym

from ..data import episodes as store
from ..data.description import Description, holdout_episodes, selection_episodes
from ..data.metrics import CurvePoint, Evaluation, Result, TrainingLog
from ..envs import is_bundled
from ..envs.loading import blame
from ..envs.seeding import derive_seeds, seed_globals
from ..envs.variants import play_variants
from ..errors import EnvLoadError, InputError, RewardFault
from ..reward.spec import RewardSpec
from ..runs.layout import EPISODES, LATEST_EPISODES, TRAINER_FILES
from ..runs.project import located
from ..task.references import is_reference, split_reference
from ..task.settings import Task
from ..workers.job import Context
from ..workers.working_copy import in_use, is_in_copy, working_copy
from .evaluation import representative
from .external_policy import ExternalPolicy, defined_at
from .gym_env import BAD_TRAINER, EnvFactory
from .hyperparameters import TrainConfig
from .step_log import StepLog
from .trial_slice import SliceResult
from .watchdog import Watchdog, too_many_steps

TRIVIAL_REWARD = "def reward(s):\n    return 0.01 * s.step"
# The address of a Unix socket has about 100 bytes, of which multiprocessing needs 32 for its own names.
_LONGEST_SOCKET_FOLDER = 64
# A write that the sandbox has denied, in the words of Python, and of torch and HDF5.
_DENIED = re.compile("Permission denied: |(open|create) file.*Permission denied|File .* cannot be opened")


class ExternalTraining:
    """One trial. Within it, the job works in a copy of the task's folder, and a watchdog runs."""

    def __init__(
        self, context: Context, env: Description, config: TrainConfig, reward: RewardSpec, seed: int, steps: int
    ) -> None:
        self._context, self._task, self._seed, self._budget = context, env.task, seed, steps
        self._name, self._stack = env.task.train.trainer, ExitStack()
        self.out, self.log = context.out / "0", StepLog(Path(tempfile.mkdtemp()))
        self.make_env = EnvFactory(env.task, env.names, reward, config, seed, self.log.folder, os.getpid())
        self.watchdog = Watchdog(env.task, steps, self.log, context.abort)

    def __enter__(self) -> Self:
        self.out.mkdir()
        with ExitStack() as stack:
            stack.callback(shutil.rmtree, self.log.folder, ignore_errors=True)
            stack.enter_context(self.watchdog)
            writes = [located(Path(self._task.folder), path) for path in self._task.sandbox.writes]
            stack.enter_context(working_copy(self._folder(), writes, self.out / TRAINER_FILES))
            stack.callback(self.make_env.close)
            stack.callback(_end_subprocesses, {*multiprocessing.active_children()})
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *details: Any) -> None:
        self._stack.__exit__(*details)

    def load(self) -> Any:
        """The trainer's function."""
        if not is_reference(self._name):
            from .sb3_trainer import Sb3Trainer

            return Sb3Trainer(self._task, self.make_env.config)
        loader = self.make_env.in_this_process.loader
        loader.env_factory()  # Envs in subprocesses may send this one instances of the classes in their file.
        try:
            with in_use.set(by_trainer=True):
                function, module = loader.function(self._name)
        except InputError as error:
            raise EnvLoadError(BAD_TRAINER, f"The trainer {self._name} cannot be loaded. {error.message}") from None
        _make_importable(module, self.log.folder / "modules")
        self._arguments(function)
        return function

    def train(self, trainer: Any) -> ExternalPolicy:
        # The user's code may change anything in the process, and some of it can run only once in one.
        self._context.retire = is_reference(self._name)
        _shorten_socket_addresses()
        seed_globals(self._seed)
        args, kwargs = self._arguments(trainer)
        with self.blamed(), _counting_resets() as resets, in_use.set(by_trainer=True):
            returned = trainer(*args, **kwargs)
        self.make_env.in_this_process.writer.flush()
        if error := too_many_steps(self._task, self._budget, self.log.steps()):
            raise error
        if not (callable(returned) or hasattr(returned, "predict")):
            what = "None" if returned is None else f"a {type(returned).__name__}"
            remedy = "End it with `return policy`, where `policy(obs)` gives an action"
            message = f"The trainer {self._name} returned no policy, but {what}. {remedy}.{defined_at(trainer)}"
            raise InputError(BAD_TRAINER, message)
        if resets and not self.log.steps():
            problem = "played in an env, but took no step in one from make_env(), so it was never paid the reward"
            remedy = "Make every env with make_env(), and step that, not its `unwrapped`"
            raise InputError(BAD_TRAINER, f"The trainer {self._name} {problem}. {remedy}.{defined_at(trainer)}")
        if self._task.probed.shares_simulator:
            for env in list(self.make_env.in_this_process.open_envs):
                env.close()
        return ExternalPolicy(returned, self._task, self.watchdog.note_progress)

    def run(self, holdout: bool, variants: bool) -> SliceResult:
        """Train, evaluate, and leave the stage's files in `out`."""
        try:
            policy = self.train(trainer := self.load())
            steps, task = self.log.steps(), self._task
            self.make_env.reward.save_assets(self.make_env.in_this_process.combiner, self.out)
            curve = self.log.curve(steps) or self._curve_of_play(policy, steps)
        except RewardFault as fault:
            return SliceResult(self.log.steps(), 0, finding=fault.finding)
        played = policy.play(task, derive_seeds(selection_episodes(task), self._seed, "select"), None)
        store.save(representative(played), self.out / EPISODES)
        shutil.copyfile(self.out / EPISODES, self.out / LATEST_EPISODES)
        last = Evaluation(steps, store.summarise([episode.outcome for episode in played]))
        log = TrainingLog(steps, 0, curve, [last], last, self._held_out(policy, task) if holdout else None, last)
        if holdout and variants:
            results, faults = play_variants(task, partial(self._held_out, policy))
            log = replace(log, variants=results, variant_faults=faults)
        if not is_reference(self._name):
            trainer.save(self.out)
        files = sorted(path.name for path in self.out.iterdir())
        return SliceResult(steps, policy.steps, replace(log, eval_steps=policy.steps), files=files)

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """A fault that one of its envs has met comes first, whatever the trainer made of it."""
        try:
            yield
        except (Exception, SystemExit, KeyboardInterrupt) as error:
            raise self.log.fault() or self._raised(error) from None
        if fault := self.log.fault():
            raise fault

    def _raised(self, error: BaseException) -> BaseException:
        remedy = _where_to_write(getattr(error, "filename", None)) if _DENIED.search(str(error)) else ""
        return blame(BAD_TRAINER, f"The trainer {self._name}", error, remedy)

    def _folder(self) -> Path:
        """The one that it works in a copy of. A bundled task's is ours, and holds none of the trainer's files."""
        folder = Path(self._task.folder)
        if is_bundled(folder) and is_reference(self._name):
            return located(folder, split_reference(self._name)[0]).parent
        return folder

    def _arguments(self, trainer: Callable[..., Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """By name where it has our names, in whatever order, and else by position."""
        named = {"make_env": self.make_env, "steps": self._budget, "seed": self._seed}
        signature = inspect.signature(trainer)
        with suppress(TypeError):
            signature.bind(**named)
            return (), named
        with suppress(TypeError):
            bound = signature.bind(*named.values())
            if all(named.get(name, value) is value for name, value in bound.arguments.items()):
                return bound.args, {}
        given = ", ".join(signature.parameters)
        problem = f"The trainer {self._name} takes ({given}), but is called as `train(make_env, steps, seed)`."
        raise InputError(BAD_TRAINER, problem + defined_at(trainer))

    def _held_out(self, policy: ExternalPolicy, task: Task) -> Result:
        played = policy.play(task, derive_seeds(holdout_episodes(task), self._seed, "holdout"), [])
        return store.summarise([episode.outcome for episode in played])

    def _curve_of_play(self, policy: ExternalPolicy, steps: int) -> list[CurvePoint]:
        """For a trainer that took no steps to speak of: the terms in one episode of its policy."""
        with self.make_env() as env:
            env.reset()
            while not any(env.step(env.single.task_env.actions.native(policy.act(env.single)[0]))[2:4]):
                pass
        return [self.log.whole(steps)]


def time_external(context: Context, env: Description, config: TrainConfig, steps: int) -> dict[str, Any]:
    """As `jobs.time_training`, from a training of `steps`."""
    began, reward = time.monotonic(), RewardSpec(TRIVIAL_REWARD)
    with ExternalTraining(context, env, config, reward, 0, steps) as training:
        policy = training.train(training.load())
        trained, taken = time.monotonic(), training.log.steps()
        policy.play(env.task, range(2), None)
    stepping = training.watchdog.began or trained
    return {
        "seconds": time.monotonic() - began,
        "setup": min(stepping, trained) - began,
        "training": max(trained - stepping, 0.0) / max(taken, 1),
        "evaluation": (time.monotonic() - trained) / policy.steps,
    }


def _where_to_write(denied: Any) -> str:
    """With `writes` for a folder of the project, trainings would overwrite the user's files."""
    advice = f"Write to a new relative path, which is kept in the stage's {TRAINER_FILES}"
    if not isinstance(denied, str | os.PathLike):
        return f"{advice}. For a place outside your project, list its folder in `writes` under [sandbox]."
    if is_in_copy(path := Path(denied)):
        return f"{advice}."
    return f'{advice}, or add `writes = ["{path.parent if path.suffix else path}"]` under [sandbox] in the task file.'


@contextmanager
def _counting_resets() -> Iterator[set[int]]:
    """The ids of the envs that are reset in this process, which tell a script's own env from a scripted policy."""
    resets, reset = set[int](), gym.Env.reset

    def counted(env: gym.Env, **options: Any) -> Any:
        resets.add(id(env))
        return reset(env, **options)

    with patch.object(gym.Env, "reset", counted):
        yield resets


def _make_importable(module: ModuleType, folder: Path) -> None:
    """Let a spawned process import it by the name that its classes and functions are pickled under."""
    if "." not in module.__name__:
        folder.mkdir(exist_ok=True)
        run = "exec(compile(open(__file__, 'rb').read(), __file__, 'exec'))"
        (folder / f"{module.__name__}.py").write_text(f"__file__ = {module.__file__!a}\n{run}\n")
        sys.path.append(str(folder))


def _shorten_socket_addresses() -> None:
    """A worker's TMPDIR lies deep in a run folder, too deep for the socket of multiprocessing's fork server."""
    if sys.platform != "win32" and len(os.fsencode(tempfile.gettempdir())) > _LONGEST_SOCKET_FOLDER:
        alias = Path(f"/proc/{os.getpid()}/fd/{os.open(tempfile.gettempdir(), os.O_RDONLY)}")
        with patch.object(tempfile, "tempdir", str(alias) if alias.is_dir() else "/tmp"):
            multiprocessing.util.get_temp_dir()  # It is made once, and kept.


def _end_subprocesses(but: set[Any]) -> None:
    for child in {*multiprocessing.active_children()} - but:
        child.kill()
        child.join()
