"""From what a caller names as a task, and the settings beside it, to one resolved `Task` and its designer."""

import dataclasses
import importlib.util
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

from ..envs import bundled_tasks, read_bundled
from ..errors import InputError, RewardError, suggest
from ..files import read_text
from ..llm.calls import check_model, default_model
from ..recipes import bundled_recipes, check_recipe, load_recipe
from ..reward.static_checks import text_errors
from ..rl.config import ALGORITHMS, require_trainers, settings_for, trainers_of
from ..runs.folder import NATIVE, RunFolder
from ..runs.layout import POLICY, START_POLICY, START_REWARD
from ..runs.leaderboard import Leaderboard
from ..search.guide import guide_refusal
from ..search.progress import Listener
from ..task.secrets import holds_secret, withheld
from ..task.settings import PICKLED, SECTIONS, Probed, Task, map_values, split_reference, suite_of, with_file
from ..task.taskfile import asks_a_model, needs_a_language_model, overlay, parse_task, read_toml

StrPath = str | PathLike[str]
# A task file, the name of a bundled task, or a dict laid out like a task file.
TaskLike = StrPath | Mapping[str, Any]

_TABLE_OF = {field.name: table for table in ("train", "search") for field in dataclasses.fields(SECTIONS[table])}
_NAMING_CODE = ("env", "train.trainer", "search.confirm_with")
_ENV_ARGUMENTS = ("env_kwargs", "variants")
# CUDA's libraries and compiler count towards the cap on the host's memory.
_GPU_WORKER_GB = 16.0


@dataclass(frozen=True)
class Resolved:
    """`home` is the folder of the user's own files, `file` their task file and `recipe` their recipe, if any."""

    task: Task
    name: str
    home: Path | None
    file: Path | None
    recipe: Path | None


def dotted(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Settings with the bare names of `[train]` and `[search]` spelt in full, and paths made absolute."""
    full = {f"{_TABLE_OF[key]}.{key}" if key in _TABLE_OF else key: value for key, value in settings.items()}
    if full.get("search.prompts"):
        full["search.prompts"] = str(Path(full["search.prompts"]).resolve())
    if method := full.get("search.method"):
        is_file = str(method) not in bundled_recipes() and (Path(method).suffix or Path(method).is_file())
        full["search.method"] = str(Path(method).expanduser().resolve() if is_file else method)
    if isinstance(python := full.get("sandbox.python"), str | PathLike):
        full["sandbox.python"] = str(Path(python).expanduser().absolute())
    return {key: value for key, value in full.items() if value is not None}


@contextmanager
def resolve(task: TaskLike | None, settings: Mapping[str, Any]) -> Iterator[Resolved]:
    """`settings` beat the task's own, which beat its method's.

    An env factory is pickled into a file that lasts as long as the context.
    """
    data, folder, name, file = _read(task)
    bundled = file is not None and file in bundled_tasks().values()
    given = dotted(settings)
    own_code = {key: text for key in _NAMING_CODE if isinstance(text := given.get(key), str) and ".py:" in text}
    if folder != Path.cwd():
        given |= {key: with_file(text, Path.cwd() / split_reference(text)[0]) for key, text in own_code.items()}
    if bundled:  # Its folder is ours, so a file of the user's can only be meant from where they are.
        given |= {key: map_values(value, _from_here) for key, value in given.items() if key.startswith(_ENV_ARGUMENTS)}
    own = overlay({} if bundled else data, given)
    data, recipe = _with_recipe(overlay(data, given), folder)
    if task is None and not (data.get("env") and data.get("goal")):
        raise InputError("no-task", "Name a task, or give both --env and --goal. `rewardsmith tasks` lists ours.")
    with tempfile.TemporaryDirectory(prefix="rewardsmith-") as temporary:
        if callable(data.get("env")):
            data["env"] = _pickle(data["env"], Path(temporary))
        resolved = _fit_sandbox(parse_task(data, folder, str(file or "The task")), data.get("sandbox", {}))
        require_trainers(resolved)
        _require_used(own.get("train", {}), resolved)
        if prompts := resolved.search.prompts:
            resolved = resolved.updated("search", prompts=str(folder / prompts))
        name = name or Path(resolved.env.partition(":")[0]).stem
        ours = bundled and not (own_code or any(key == "env" or key.startswith(_ENV_ARGUMENTS) for key in given))
        yield Resolved(
            withheld(resolved), name, None if ours else Path(resolved.folder), None if bundled else file, recipe
        )


def read_reward(reward: StrPath) -> str:
    """The source in a reward file."""
    return read_text(Path(reward), "reward")


def read_guide(guide: StrPath | None) -> str | None:
    """The source in a guide's file. What can be refused from its text alone is refused here."""
    if guide is None:
        return None
    if findings := text_errors(source := read_text(Path(guide), "guide"), "guide"):
        raise guide_refusal(findings)
    return source


def _read(task: TaskLike | None) -> tuple[Mapping[str, Any], Path, str, Path | None]:
    if task is None or isinstance(task, Mapping):
        return task or {}, Path.cwd(), "", None
    path, bundled = Path(task), bundled_tasks()
    if not path.is_file():
        if str(task) not in bundled:
            hint = "" if path.suffix else f" Nor is it a bundled task. {suggest(str(task), bundled)}"
            raise InputError("no-task", f"There is no task file {path}.{hint}")
        return read_bundled(str(task)), bundled[str(task)].parent, str(task), bundled[str(task)]
    path = path.resolve()
    return read_toml(path, "task file"), path.parent, path.parent.name if path.stem == "task" else path.stem, path


def _from_here(value: Any, keys: tuple[str, ...]) -> Any:
    is_file = isinstance(value, str) and os.path.isfile(value)  # noqa: PTH113 - any text may be here
    return str(Path(value).absolute()) if is_file else value


def _require_used(own: Mapping[str, Any], task: Task) -> None:
    """`own` is what the user wrote under `[train]`. A setting is used if either of the task's trainers uses it."""
    ignored = [ALGORITHMS[settings_for(task, trainer).algo].ignores for trainer in trainers_of(task)]
    for key in (key for key in own if own[key] is not False and all(key in keys for keys in ignored)):
        problem = f"`train.{key}` is a setting of PPO, and {task.train.algo.upper()} would ignore it."
        raise InputError("bad-task", f"{problem} Leave it out.")


def _with_recipe(data: dict[str, Any], folder: Path) -> tuple[dict[str, Any], Path | None]:
    """Also the recipe's file, if that is the user's."""
    search = data.get("search", {})
    name = search.get("method", "default") if isinstance(search, Mapping) else None
    if not isinstance(name, str):
        return data, None  # The task's own checks say what is wrong.
    recipe = load_recipe(name, folder)
    check_recipe(recipe, name)
    file = None if name in bundled_recipes() else (folder / Path(name).expanduser()).resolve()
    return overlay(recipe.under(data), {"search.method": recipe.name}), file


def _fit_sandbox(task: Task, own: Mapping[str, Any]) -> Task:
    """The sandbox that the simulator and the device need, wherever the task's `own` table is silent."""
    needs: dict[str, Any] = {"keep_kernels": True} if task.train.sim == "warp" or suite_of(task) else {}
    if task.train.device != "cpu":
        needs["memory_gb"] = _GPU_WORKER_GB
    unset = {name: value for name, value in needs.items() if name not in own}
    return task.updated("sandbox", **unset)


def _pickle(factory: Callable[..., Any], folder: Path) -> str:
    import cloudpickle

    class Pickler(cloudpickle.Pickler):
        def persistent_id(self, part: Any) -> None:
            if holds_secret(part):
                remedy = 'Take it as an argument, with `env_kwargs={"key": {"from_env": "NAME"}}`.'
                raise InputError(
                    "bad-task", f"The env factory holds a key or a password, which would be stored. {remedy}"
                )

    path = folder / f"env{PICKLED}"
    try:
        with path.open("wb") as file:
            Pickler(file).dump(factory)
    except InputError:
        raise
    except Exception as error:
        message = (
            f"The env factory cannot be sent to a worker ({error}). Put it in a file and name it `file.py:factory`."
        )
        raise InputError("bad-task", message) from None
    return str(path)


@dataclass(frozen=True)
class Start:
    """`files` are what the run copies, by their place in it. `warm` names the policy's origin, if there is one.

    `probed` has the scaling of the inputs and actions that this policy knows. A `native` start is the env's own reward.
    """

    files: dict[str, Path] = field(default_factory=dict)
    warm: str | None = None
    probed: Probed = field(default_factory=Probed)
    native: bool = False

    def require_same(self, run: RunFolder) -> None:
        if self.native and not run.header.get("from_native"):
            raise InputError("changed-task", f"{run.path} did not start from `native`. Choose another --out.")
        for name, source in self.files.items():
            if not (run.path / name).is_file() or (run.path / name).read_bytes() != source.read_bytes():
                raise InputError("changed-task", f"{run.path} did not start from {source}. Choose another --out.")


def starting_point(source: StrPath | None) -> Start:
    if source is None:
        return Start()
    if source == NATIVE:
        return Start(native=True)
    if not Path(source).is_dir():
        read_reward(source)
        return Start({START_REWARD: Path(source)})
    run = RunFolder(Path(source))
    candidates = run.candidates()
    id = Leaderboard(run).best(candidates)[0]
    best = next((candidate for candidate in candidates if candidate.id == id), None)
    if best and best.code == NATIVE:
        raise InputError("bad-start", f"The env's own reward won {run.path}. To start from that, use --from native.")
    if not (best and best.stage and (reward := run.reward_path(best))):
        raise RewardError("no-best", f"{run.path} has crowned no reward to start from. Give --from a reward file.")
    if run.is_edited(best):
        raise InputError("changed-task", f"{reward} was edited after its policy was trained. Give --from that file.")
    if not (run.path / best.stage / POLICY).is_file():
        raise InputError("bad-start", f"{run.path} holds no policy that another can start from. Give --from {reward}.")
    found = run.description().task.probed
    known = {name: getattr(found, name) for name in ("wrapper_state", "obs_scaling", "unbounded_range")}
    probed = Probed(**known, inherited=True)
    files = {START_REWARD: reward, START_POLICY: run.path / best.stage / POLICY}
    return Start(files, f"{run.path.name}/{best.id}", probed)


def with_model(task: Task, by_eye: bool, listener: Listener) -> Task:
    """The task with its model settled and checked. A run `by_eye` goes without a measure."""
    name, why = (task.search.model, None) if task.search.model else default_model()
    if not asks_a_model(task):
        name, why = "builtin", f"The method {task.search.method} asks no language model."
    model = check_model(name, task.llm, task.search.max_usd)
    task = task.updated("search", model=model)
    require_servable(task, by_eye)
    listener.say(why or f"Using {model}.")
    return task


def require_servable(task: Task, by_eye: bool) -> None:
    """Refuse what the task's settled model, or its lack of a measure, rules out."""
    model = task.search.model
    require_optuna(task)
    if by_eye and (task.search.tune or not asks_a_model(task)):
        raise InputError("no-measure", "Tuning and ranked signals go by a measure, and the task has none.")
    if model == "builtin" and not (task.measure.defined or by_eye):
        message = "The task has no measure, and `builtin` cannot draft one. Add a [measure], or name a --model."
        raise InputError("no-measure", message)
    if model == "builtin" and (needs := needs_a_language_model(task)):
        message = f"`builtin` cannot serve {' or '.join(needs)} (method {task.search.method})."
        raise InputError("bad-task", f"{message} They need a language model; name a --model.")


def require_optuna(task: Task) -> None:
    if (task.search.tune or task.parts.proposer == "tuner") and not importlib.util.find_spec("optuna"):
        raise InputError("missing-extra", "Tuning needs Optuna: pip install optuna")
