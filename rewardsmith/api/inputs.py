"""From what a caller names as a task, and the settings beside it, to one resolved `Task` and its designer."""

import dataclasses
import importlib.util
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any

from ..envs import bundled_tasks, read_bundled
from ..errors import InputError, RewardError, suggest
from ..files import read_text
from ..llm.calls import check_model, default_model
from ..llm.image_text import require_transformers
from ..recipes import bundled_recipes, check_recipe, load_recipe
from ..rl.config import ALGORITHMS, OWN_TRAINERS, PPO_KEYS, algorithm_name, require_trainers, settings_for, trainers_of
from ..runs.folder import NATIVE, Candidate, RunFolder
from ..runs.integrity import require_whole
from ..runs.layout import GUIDE_POLICY, HEADER, POLICY, START_POLICY, START_REWARD
from ..runs.leaderboard import Leaderboard
from ..runs.task_files import current_task
from ..search.budget import more_trainings
from ..search.guide import PolicyGuide, read_guide_file
from ..search.guided import require_guided_learner
from ..search.progress import Listener
from ..task.method import AGENT, WITHOUT_CALLS, asks_a_model, needs_a_language_model, takes_a_model
from ..task.references import PICKLED, map_values, split_reference, with_file
from ..task.secrets import holds_secret, withheld
from ..task.settings import SECTIONS, SEES_FRAMES, Probed, Task, is_batch, suite_of
from ..task.taskfile import as_data, overlay, parse_task, read_toml

StrPath = str | PathLike[str]
# A task file, the name of a bundled task, a run folder for its task, or a dict laid out like a task file.
TaskLike = StrPath | Mapping[str, Any]

_TABLE_OF = {field.name: table for table in ("train", "search") for field in dataclasses.fields(SECTIONS[table])}
_NAMING_CODE = ("env", "train.trainer", "search.confirm_with")
_ENV_ARGUMENTS = ("env_kwargs", "variants")
# CUDA's libraries and compiler count towards the cap on the host's memory.
GPU_WORKER_GB = 16.0
_GUIDED = " (guided)"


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
    earlier = _task_of_run(RunFolder(Path(task))) if isinstance(task, str | PathLike) and _is_run(task) else None
    data, folder, name, file = (as_data(earlier), Path(earlier.folder), "", None) if earlier else _read(task)
    bundled = file is not None and file in bundled_tasks().values()
    given = dotted(settings)
    data = _without_other_budgets(_without_ppo_keys(data, given, bundled, earlier is not None), given)
    data = _without_cpu_budget(data, given) if bundled else data
    own_code = {key: text for key in _NAMING_CODE if isinstance(text := given.get(key), str) and ".py:" in text}
    if folder != Path.cwd():
        given |= {key: with_file(text, Path.cwd() / split_reference(text)[0]) for key, text in own_code.items()}
    if bundled:  # Its folder is ours, so a file of the user's can only be meant from where they are.
        given |= {key: map_values(value, _from_here) for key, value in given.items() if key.startswith(_ENV_ARGUMENTS)}
    own = overlay({} if bundled or earlier else data, given)
    if earlier and "method" in own.get("search", {}):
        raise InputError("bad-flag", f"The task of the run {task} comes with its method. Name a task file instead.")
    data, recipe = (overlay(data, given), None) if earlier else _with_recipe(overlay(data, given), folder)
    if task is None and not (data.get("env") and data.get("goal")):
        raise InputError("no-task", "Name a task, or give both --env and --goal. `rewardsmith tasks` lists ours.")
    with tempfile.TemporaryDirectory(prefix="rewardsmith-") as temporary:
        if callable(data.get("env")):
            data["env"] = _pickle(data["env"], Path(temporary))
        resolved = _fit_sandbox(parse_task(data, folder, str(file or "The task")), data.get("sandbox", {}))
        resolved = replace(resolved, secrets=earlier.secrets) if earlier else resolved
        resolved = resolved if resolved.train.steps == "auto" else resolved.updated("train", max_steps=None)
        require_guided_learner(resolved)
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
    """The source in a guide's file."""
    return None if guide is None else read_guide_file(Path(guide))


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


def _is_run(task: StrPath) -> bool:
    """A bundled task's name stays that, even beside a run folder that was called after it."""
    return Path(task, HEADER).is_file() and str(task) not in bundled_tasks()


def _task_of_run(run: RunFolder) -> Task:
    return current_task(run).updated("train", max_steps=run.train_settings.max_steps).updated("search", minutes=None)


def _without_other_budgets(data: Mapping[str, Any], given: Mapping[str, Any]) -> Mapping[str, Any]:
    """A task's own `data`, less the way of setting the budget that the `given` settings replace with another."""
    tables = {name: table for name, table in overlay({}, given).items() if isinstance(table, Mapping)}
    train, search = tables.get("train", {}), tables.get("search", {})
    is_number = str(train.get("steps", "auto")).strip().lower() != "auto"
    replaced = {
        "train": "steps" if "max_steps" in train or "minutes" in search else None,
        "search": "minutes" if is_number or "max_steps" in train else None,
    }
    own = {name: table for name in replaced if isinstance(table := data.get(name), Mapping)}
    return {**data, **{name: {k: v for k, v in table.items() if k != replaced[name]} for name, table in own.items()}}


def _without_cpu_budget(data: Mapping[str, Any], given: Mapping[str, Any]) -> Mapping[str, Any]:
    """A bundled task's `data`, less its cap on steps if that is far too low for a simulator on a GPU."""
    train = overlay(data, given).get("train")
    if not isinstance(train, Mapping) or train.get("sim") != "warp" or train.get("device", "cpu") == "cpu":
        return data
    return {**data, "train": {key: value for key, value in data.get("train", {}).items() if key != "max_steps"}}


def _without_ppo_keys(
    data: Mapping[str, Any], given: Mapping[str, Any], bundled: bool, of_run: bool
) -> Mapping[str, Any]:
    """A task's own `data`, less what must not reach the learner of guided training. A run's trainer is left too."""
    train, wanted = data.get("train", {}), overlay(data, given).get("train")
    if not (isinstance(train, Mapping) and isinstance(wanted, Mapping) and wanted.get("guided") is True):
        return data
    if not bundled and str(train.get("algo")).strip().lower() == "sac" and train.get("trainer", "auto") in OWN_TRAINERS:
        return data
    dropped = (*PPO_KEYS, *(("algo", "trainer", "kwargs", "action_repeat") if of_run else ()))
    data = {**data, "train": {key: value for key, value in train.items() if key not in dropped}}
    return {**data, "search": {**data["search"], "confirm_with": None}} if of_run else data


def _from_here(value: Any, keys: tuple[str, ...]) -> Any:
    is_file = isinstance(value, str) and os.path.isfile(value)  # noqa: PTH113 - any text may be here
    return str(Path(value).absolute()) if is_file else value


def _require_used(own: Mapping[str, Any], task: Task) -> None:
    """`own` is what the user wrote under `[train]`. A setting is used if either of the task's trainers uses it."""
    ignored = [ALGORITHMS[settings_for(task, trainer).algo].ignores for trainer in trainers_of(task)]
    for key in (key for key in own if own[key] is not False and all(key in keys for keys in ignored)):
        algo = settings_for(task).algo if task.train.algo == "auto" else task.train.algo
        problem = f"`train.{key}` is a setting of PPO, and {algo.upper()} would ignore it."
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
        needs["memory_gb"] = GPU_WORKER_GB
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

    `probed` has the scaling of the inputs and actions that this policy knows, or the policy that is the `guide`. Any
    other guide is source code. A `native` start is the env's own reward.
    """

    files: dict[str, Path] = field(default_factory=dict)
    warm: str | None = None
    probed: Probed = field(default_factory=Probed)
    native: bool = False
    guide: str | PolicyGuide | None = None

    @property
    def guide_header(self) -> dict[str, Any]:
        """What run.json keeps of the guide."""
        return self.guide.header if isinstance(self.guide, PolicyGuide) else {"guide": self.guide} if self.guide else {}

    def more_trainings(self, task: Task) -> int:
        return more_trainings(task, START_REWARD in self.files or self.native, bool(self.warm))

    def require_same(self, run: RunFolder) -> None:
        if self.native and not run.header.get("from_native"):
            raise InputError("changed-task", f"{run.path} did not start from `native`. Choose another --out.")
        for name, source in self.files.items():
            if not (run.path / name).is_file() or (run.path / name).read_bytes() != source.read_bytes():
                raise InputError("changed-task", f"{run.path} did not start from {source}. Choose another --out.")


def starting_point(source: StrPath | None, guide: StrPath | None, task: Task) -> Start:
    """What `--from` and `--guide` give. A guided run takes over no weights: it learns from the policy's episodes."""
    start, earlier = Start(native=source == NATIVE), None
    if source is not None and not start.native:
        if Path(source).is_dir():
            start = _from_run(earlier := RunFolder(Path(source)), task)
        else:
            read_reward(source)
            start = Start({START_REWARD: Path(source)})
    if guide is not None and Path(guide).is_dir():
        return _guided_by(RunFolder(Path(guide)), task, start)
    if guide is None and earlier and task.train.guided:
        return _guided_by(earlier, task, start)
    return replace(start, guide=read_guide(guide))


def _best_of(run: RunFolder) -> Candidate | None:
    candidates = run.candidates()
    id = Leaderboard(run).best(candidates)[0]
    return next((candidate for candidate in candidates if candidate.id == id), None)


def _from_run(run: RunFolder, task: Task) -> Start:
    best, before = _best_of(run), run.stored_task
    if best and best.code == NATIVE:
        raise InputError("bad-start", f"The env's own reward won {run.path}. To start from that, use --from native.")
    if not (best and best.stage and (reward := run.reward_path(best))):
        raise RewardError("no-best", f"{run.path} has crowned no reward to start from. Give --from a reward file.")
    if run.is_edited(best):
        raise InputError("changed-task", f"{reward} was edited after its policy was trained. Give --from that file.")
    if task.train.guided:
        return Start({START_REWARD: reward})
    if not (run.path / best.stage / POLICY).is_file():
        raise InputError("bad-start", f"{run.path} holds no policy that another can start from. Give --from {reward}.")
    algo = "sac" if algorithm_name(run.algo) == "sac" else "ppo"
    if before.train.guided and algo != settings_for(task.updated("probed", start_algo=algo)).algo:
        remedy = f"Add --guided to learn from it, or --algo {algo} to take over its weights, or give --from {reward}."
        raise InputError("bad-start", f"The policy of {run.path} was guided, and is another learner's. {remedy}")
    files = {START_REWARD: reward, START_POLICY: run.path / best.stage / POLICY}
    return Start(files, _origin(run, best), replace(_inherited(run), start_algo=algo))


def _guided_by(run: RunFolder, task: Task, start: Start) -> Start:
    """The guide is the policy that an export of the run would have."""
    from ..exporter.choice import best_policy

    if not (task.train.guided or task.parts.takes_demonstrations):
        its_own = f", or give its guide, {run.paths.guide_code}" if run.paths.guide_code.is_file() else ""
        raise InputError("bad-flag", f"A run's policy can be a guide only for training. Add --guided{its_own}.")
    if not ((best := _best_of(run)) and best.stage):
        raise RewardError("no-best", f"{run.path} has crowned no policy to learn from. Give --guide a file.")
    if not (file := best_policy(run, best).stage / POLICY).is_file():
        raise InputError("bad-start", f"{run.path} holds no policy that another can learn from. Give --guide a file.")
    require_whole(file.parent, POLICY)
    if (train := run.stored_task.train).observe != task.train.observe:
        problem = f"The policy of {run.path} was trained with `train.observe` = {train.observe}"
        raise InputError("bad-start", f"{problem}, and this task has {task.train.observe}. Keep it the same.")
    guide = PolicyGuide(file, _origin(run, best), train.sample_actions)
    return replace(start, files=start.files | {GUIDE_POLICY: file}, probed=_inherited(run), guide=guide)


def _origin(run: RunFolder, best: Candidate) -> str:
    """The mark of a guided policy passes to every policy that descends from it."""
    guided = run.stored_task.train.guided or (run.header.get("warm_start") or "").endswith(_GUIDED)
    return f"{run.path.name}/{best.id}{_GUIDED * guided}"


def _inherited(run: RunFolder) -> Probed:
    found = run.description().task.probed
    known = {name: getattr(found, name) for name in ("wrapper_state", "obs_scaling", "unbounded_range")}
    return Probed(**known, inherited=True)


def with_model(task: Task, by_eye: bool, listener: Listener) -> Task:
    """The task with its model settled and checked. A run `by_eye` goes without a measure."""
    name, why = (task.search.model, None) if task.search.model else default_model()
    if not asks_a_model(task) and name == AGENT:
        raise InputError("bad-task", f"The method {task.search.method} writes its own rewards, and takes no agent's.")
    if not takes_a_model(task):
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
    require_labeller(task)
    if by_eye and task.parts.learns:
        raise InputError("no-measure", "A learned reward is judged by the task's measures, and this task has none.")
    if by_eye and task.train.guided:
        raise InputError("no-measure", "--guided judges the guide by the task's measures, and this task has none.")
    if by_eye and (task.search.tune or not asks_a_model(task)):
        raise InputError("no-measure", "Tuning and ranked signals go by a measure, and the task has none.")
    if model in WITHOUT_CALLS and not (task.measure.defined or by_eye):
        message = f"The task has no measure, and `{model}` cannot draft one. Add a [measure], or name a --model."
        raise InputError("no-measure", message)
    if model in WITHOUT_CALLS and (needs := needs_a_language_model(task)):
        message = f"`{model}` cannot serve {' or '.join(needs)} (method {task.search.method})."
        raise InputError("bad-task", f"{message} They need a language model; name a --model.")


def require_labeller(task: Task) -> None:
    parts, model = task.parts, task.search.model
    if parts.labelled_by_a_model and model in WITHOUT_CALLS:
        problem = f"The method {task.search.method} asks a model for labels, and `{model}` gives none"
        raise InputError(
            "no-model", f"{problem}. Name a --model, or stand in for one with --set parts.labeller=measures."
        )
    if parts.needs_labels and parts.labeller == "image-text":
        require_transformers()
    if parts.reward_model in SEES_FRAMES and is_batch(task):
        raise InputError("bad-task", f"The method {task.search.method} takes frames of single envs, not of a batch.")


def require_optuna(task: Task) -> None:
    if (task.search.tune or task.parts.proposer == "tuner") and not importlib.util.find_spec("optuna"):
        raise InputError("missing-extra", "Tuning needs Optuna: pip install optuna")
