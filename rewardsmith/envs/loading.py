"""Finding and running the user's own code, and reporting the faults in it."""

import ast
import importlib
import importlib.util
import os
import pickle
import sys
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium as gym

from ..errors import EnvLoadError, InputError, suggest
from ..task.references import PICKLED, is_reference, map_values, split_reference
from ..task.settings import Task
from .userfiles import is_library, package_of
from .wrappers import lift_time_limits

_OURS = f"{Path(__file__).parent.parent}{os.sep}"


def blame(
    code: str, doing: str, error: BaseException, remedy: str = "", kind: type[InputError] = InputError
) -> BaseException:
    """A fault in the user's code as one message, with the places in it that were running."""
    if isinstance(error, InputError | MemoryError):
        return error
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [f for f in frames if not f.filename.startswith((_OURS, "<"))]
    shown = [f for f in theirs if "site-packages" not in f.filename][-3:] or theirs[-1:]
    places = "".join(f"\n  {frame.filename}, line {frame.lineno}, in {frame.name}" for frame in shown)
    places += f"\n    {shown[-1].line}" if shown and not str(error) else ""
    hint = f"\n{remedy}" if remedy else ""
    if isinstance(error, PermissionError) and not remedy:
        hint = "\nWorkers have no network and write only to TMPDIR; `[sandbox]` in the task file can allow more."
    return kind(code, f"{doing} raised {type(error).__name__}: {str(error)[:1000]}{places}{hint}")


def env_arguments(task: Task) -> dict[str, Any]:
    """A copy of `env_kwargs` for one env to keep, with each `{ from_env = "NAME" }` replaced by that variable."""

    def filled(value: Any, _: object) -> Any:
        match value:
            case {"from_env": str(name), **rest} if rest.keys() <= {"default", "as"}:
                if name in os.environ:
                    return int(os.environ[name]) if rest.get("as") == "int" else os.environ[name]
                if "default" not in rest:
                    raise InputError("no-variable", f"`env_kwargs` needs the environment variable {name}. Set it.")
                return rest["default"]
        return value

    return {key: map_values(value, filled) for key, value in task.env_kwargs.items()}


class Loader:
    """Loads each of a task's files afresh and once, so that no job sees what an earlier one left in them.

    A file that needs its package is imported as part of it, and a worker forgets that after each job.
    """

    def __init__(self, task: Task) -> None:
        self._task = task
        self._modules: dict[Path, ModuleType] = {}

    def path(self, file: str) -> Path:
        path = Path(self._task.folder, Path(file).expanduser())
        if not path.is_file():
            raise InputError("missing-file", f"There is no file {path}. Paths in a task start from its folder.")
        return path

    def function(self, reference: str) -> tuple[Callable[..., Any], ModuleType]:
        """What `file.py:name` refers to, and its module."""
        file, name = split_reference(reference)
        module = self.module(self.path(file))
        if not callable(getattr(module, name, None)):
            raise _no_function(file, name, module)
        return getattr(module, name), module

    def env_factory(self) -> Callable[..., gym.Env]:
        """Makes the task's env. Keywords are passed on, and beat `env_kwargs`."""
        task, factory = self._task, self.factory()

        def make(**extra: Any) -> gym.Env:
            try:
                env = factory(**{**env_arguments(task), **extra})
            except Exception as error:
                unknown = isinstance(error, gym.error.UnregisteredEnv) and ":" not in task.env
                remedy = f"If a package registers it, name that too: `package:{task.env}`." if unknown else ""
                raise blame("env-error", f"Making the env `{task.env}`", error, remedy, kind=EnvLoadError) from None
            _require_gymnasium(env, task.env)
            lift_time_limits(env, task.horizon)
            return env

        return make

    def factory(self) -> Callable[..., Any]:
        """The user's own, or Gymnasium's for an id."""
        try:
            return self._find_factory()
        except Exception as error:
            raise blame("env-error", f"Loading the env `{self._task.env}`", error, kind=EnvLoadError) from None

    def _find_factory(self) -> Callable[..., Any]:
        name = self._task.env.strip()
        _import_from(Path(self._task.folder))
        if is_reference(name):
            return self.function(name)[0]
        if name.endswith(PICKLED):
            return pickle.loads(self.path(name).read_bytes())
        if name.endswith(".py") or ".py:" in name:
            file = name.rpartition(".py")[0]
            remedy = f"Write it like `{file}.py:make_env`; arguments go under [env_kwargs]."
            raise InputError("bad-task", f"The env `{name}` names a file but no factory. {remedy}")
        package, _, attribute = name.partition(":")
        if attribute.isidentifier():
            module = importlib.import_module(package)
            if hasattr(module, attribute):
                return getattr(module, attribute)
            if not any(spec.name == attribute for spec in gym.registry.values()):
                raise _no_function(package, attribute, module)
        # The task's horizon replaces the registered time limit, so it may be longer.
        limit = {"max_episode_steps": self._task.horizon} if self._task.horizon else {}
        return partial(gym.make, name, disable_env_checker=True, **limit)

    def module(self, path: Path) -> ModuleType:
        if path not in self._modules:
            _import_from(path.parent)
            try:
                code = ast.parse(path.read_bytes(), path)  # noqa: TID251 - only one thread loads
                package = package_of(path, code, Path(self._task.folder))
                self._modules[path] = _import_in_package(*package) if package else _run_file(path, f"_task_{path.stem}")
            except (Exception, SystemExit) as error:
                raise blame("env-error", f"Importing {path}", error, kind=EnvLoadError) from None
        return self._modules[path]


def _run_file(path: Path, name: str) -> ModuleType:
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    # Compiled from the text, since cached bytecode can miss an edit made within the same second.
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


def _import_in_package(root: Path, name: str) -> ModuleType:
    """Where the package's name means another, such as an installed copy of it, the user's goes by an alias."""
    _import_from(root)
    top, dot, rest = name.partition(".")
    found = sys.modules[top].__spec__ if top in sys.modules else importlib.util.find_spec(top)
    places = [Path(place).resolve() for place in (found and found.submodule_search_locations) or ()]
    if (folder := root / top).resolve() in places:
        return importlib.import_module(name)
    alias = f"_task_{top}"
    if getattr(sys.modules.get(alias), "__path__", None) != [str(folder)]:
        for stale in [each for each in sys.modules if each.partition(".")[0] == alias]:
            del sys.modules[stale]
        if (folder / "__init__.py").is_file():
            _run_file(folder / "__init__.py", alias)
        else:
            sys.modules[alias] = ModuleType(alias)
            sys.modules[alias].__path__ = [str(folder)]
    return importlib.import_module(alias + dot + rest)


def _import_from(folder: Path) -> None:
    """Put it on `sys.path`, ahead of the user's other folders and behind the libraries, so that it shadows none."""
    after = max((at for at, entry in enumerate(sys.path) if is_library(entry)), default=-1) + 1
    if str(folder) not in sys.path[: after + 1]:
        sys.path[after:] = [str(folder), *(entry for entry in sys.path[after:] if entry != str(folder))]


def _no_function(where: str, name: str, module: ModuleType) -> InputError:
    known = [key for key, value in vars(module).items() if callable(value) and not key.startswith("_")]
    return InputError("bad-task", f"{where} defines no function `{name}`. {suggest(name, known)}")


def _require_gymnasium(env: Any, name: str) -> None:
    if isinstance(env, gym.Env):
        for space in ("observation_space", "action_space"):
            if not isinstance(getattr(env, space, None), gym.Space):
                remedy = "Set it in __init__ to one of gymnasium.spaces."
                raise InputError("unsupported-env", f"The env `{name}` has no Gymnasium `{space}`. {remedy}")
        return
    kinds = " ".join(f"{kind.__module__}.{kind.__name__}" for kind in type(env).__mro__)
    if hasattr(env, "possible_agents"):
        why = "has several agents, and one policy is trained. Wrap it as a gymnasium.Env that controls one or all"
    elif "gym.core.Env" in kinds:
        why = "uses the old `gym` API. Port it to Gymnasium, or wrap it with shimmy.GymV21CompatibilityV0"
    elif hasattr(env, "num_envs"):
        why = "is a vector env. Have its factory take `num_envs` and return a Gymnasium VectorEnv, or return one env"
    elif env is None:
        why = "is None. The factory must return the env"
    else:
        why = f"is a {type(env).__name__}. The factory must return a gymnasium.Env"
    raise InputError("unsupported-env", f"The env `{name}` {why}.")
