"""Settling who designs a new run's rewards, and what they start from."""

import importlib.util
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..core.errors import InputError, RewardError
from ..core.parts import asks_a_model, needs_a_language_model
from ..core.task import Probed, Task
from ..llm.choose import check_model, default_model
from ..runs.folder import RunFolder
from ..runs.layout import POLICY, START_POLICY, START_REWARD
from ..runs.standing import Standing
from ..search.progress import Listener
from .inputs import StrPath, read_reward


@dataclass(frozen=True)
class Start:
    """`files` are what the run copies, by their place in it. `warm` names the policy's origin, if there is one.

    `probed` has the scaling of the inputs and actions that this policy knows.
    """

    files: dict[str, Path] = field(default_factory=dict)
    warm: str | None = None
    probed: Probed = field(default_factory=Probed)

    def require_same(self, run: RunFolder) -> None:
        for name, source in self.files.items():
            if not (run.path / name).is_file() or (run.path / name).read_bytes() != source.read_bytes():
                raise InputError("changed-task", f"{run.path} did not start from {source}. Choose another --out.")


def starting_point(source: StrPath | None) -> Start:
    if source is None:
        return Start()
    if not Path(source).is_dir():
        read_reward(source)
        return Start({START_REWARD: Path(source)})
    run = RunFolder(Path(source))
    candidates = run.candidates()
    id = Standing(run).best(candidates)[0]
    best = next((candidate for candidate in candidates if candidate.id == id), None)
    if not (best and best.stage and (reward := run.reward_path(best))):
        raise RewardError("no-best", f"{run.path} has crowned no reward to start from. Give --from a reward file.")
    if run.is_edited(best):
        raise InputError("changed-task", f"{reward} was edited after its policy was trained. Give --from that file.")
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
    task = replace(task, search=replace(task.search, model=model))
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
