"""Making an export of a run, and testing it before it reaches its folder.

That of a single env has a generated wrapper. That of a batch carries copies of the modules that ran in training.
"""

import copy
import hashlib
import shutil
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..data.labels import reward_spec
from ..data.policy import NumpyPolicy
from ..errors import REDO, InputError
from ..files import write_json, write_text
from ..reward.editing import standalone
from ..reward.method import LEARNED_ARRAYS
from ..reward.source import names_read
from ..reward.spec import BASELINES
from ..runs.folder import Candidate, RunFolder
from ..runs.integrity import require_whole
from ..runs.layout import POLICY
from ..runs.project import Project, located, without_trainers
from ..runs.task_files import current_task, env_project, require_whole_copies, task_at
from ..task.references import files_of
from ..task.secrets import REMOVED, WITHHELD, variables_in
from ..task.settings import Task, is_batch, suite_of
from .choice import TrainedPolicy, best_policy, choose_candidate
from .destination import FORMAT, RECORD, move_into_place, require_free
from .generate import module_names, write_code, write_readme
from .report import report, requirements
from .verify import Checker, Playthrough, Recording, files_used

# The modules that the export of every suite carries. They import only one another, NumPy and Gymnasium.
RUNTIME = (
    *(
        "errors",
        "files",
        "status",
        "task/field",
        "task/settings",
        "task/references",
        "reward/program",
        "reward/combiners",
        "exporter/runtime",
    ),
    *("data/episodes", "data/metrics", "data/policy", "envs/loading", "envs/measures", "envs/sim", "envs/spaces"),
    *("envs/task_env", "envs/task_fields", "envs/seeding", "envs/masks", "envs/userfiles", "envs/wrappers"),
)
_SUITE = ("envs/device", "envs/suites/__init__", "envs/suites/base")
_BRIDGE = ("__init__", "bridge/__init__", "bridge/vectask", "bridge/wire")
# For each kind of batch: how the names of its templates begin, and the modules that it carries too.
_KINDS = {
    "vector": ("vector_", ("envs/device", "envs/from_fields", "envs/physics", "envs/vector", "envs/waves")),
    "isaaclab": ("suite_", (*_SUITE, "envs/suites/isaaclab")),
    "mjlab": ("suite_", (*_SUITE, "envs/suites/isaaclab", "envs/suites/mjlab")),
    "maniskill": ("suite_", (*_SUITE, "envs/suites/maniskill")),
    "isaacgym": ("isaacgym_", (*_SUITE, *(f"envs/suites/isaacgym/{name}" for name in _BRIDGE))),
}
_PACKAGE, _FILES = Path(__file__).parent.parent, Path(__file__).parent / "files"


def write_export(run: RunFolder, id: str | None, out: Path) -> Path:
    """It is made and tested in a temporary folder, and reaches `out` only if it plays as the run did."""
    candidate = choose_candidate(run, id)
    require_free(out)
    policy = best_policy(run, candidate)
    with tempfile.TemporaryDirectory(prefix="rewardsmith-") as temporary:
        export = _Export(run, candidate, policy, Path(temporary).resolve() / "export")
        untested = export.suite == "isaacgym" or (export.suite and POLICY not in policy.files)
        played = None if untested else export.play()
        ports, lacking = export.add_onnx()
        needed = [*requirements(export.record, export.stripped(), played), *lacking]
        export.record["report"] = report(run, candidate, policy, played, needed)
        export.add_readme(ports)
        codes = [each.code for each in run.candidates() if each.code and each.stage]
        move_into_place(export.folder, export.record, out, [standalone(c) for c in codes if c not in BASELINES])
    return out


class _Export:
    """An export in the making, in `folder`. `record` is its export.json."""

    def __init__(self, run: RunFolder, candidate: Candidate, policy: TrainedPolicy, folder: Path) -> None:
        assert candidate.code
        self._run, self._policy, self.folder = run, policy, folder
        env, homes = run.description(), run.header["homes"]
        reward = reward_spec(candidate.code, replace(env, task=run.stored_task.with_probed(env.task)))
        require_whole(policy.stage, *policy.files, *reward.assets)
        if lost := next(
            (name for name in (*policy.files, *reward.assets) if not (policy.stage / name).is_file()), None
        ):
            raise InputError("corrupt", f"{policy.stage / lost} is missing. {REDO}")
        self._reward = reward.frozen(policy.stage)
        self._code = None if reward.is_baseline else standalone(reward.source)
        if reward.method:
            self._code = reward.method.exported(reward.source, self._reward.learned or {})
        self._home = run.home or Path(homes[-1] if homes else run.paths.project)
        own = without_trainers(task_at(run, self._home))
        self._project = self._copy_project(own)
        self.task = self._project.on_copies(own, Path("task")).with_probed(env.task)
        self.suite = self.task.train.sim if is_batch(self.task) else None
        self._recording: Recording | None = None
        self.record: dict[str, Any] = {"format": FORMAT, "candidate": candidate.id}
        if self.suite:  # A scene has many fields, and each one that is computed has to be copied from the device.
            names = names_read(self._code or candidate.code)
            self.record["reads"] = [name for name in env.names if names is None or name in names]
        self.record |= {"task": _as_shipped(self.task).to_dict(), "project": self._layout(own)}
        folder.mkdir(exist_ok=True)
        if self._code:
            write_text(folder / "reward.py", self._code)
        # Fitted weights of the terms stand in the code itself.
        assets = [name for name in reward.assets if name != LEARNED_ARRAYS or name in (self._code or "")]
        for name in (*policy.files, *assets):
            shutil.copyfile(policy.stage / name, folder / name)
        if self.suite:
            copy_runtime(folder, self.suite)
            if POLICY not in policy.files:
                (folder / "policy.py").unlink()

    def play(self) -> Playthrough:
        """Play it without the secrets that were left out of it, and with them only if it needs them."""
        stripped, without = self.stripped(), copy.deepcopy(self.record)
        variables = variables_in(without["task"]["env_kwargs"])
        withheld = [each for each in variables if each["from_env"].startswith(WITHHELD)]
        for entry in withheld:
            entry["default"] = REMOVED
        try:
            return self._play_as(without, replace(self.task, secrets=None), {})
        except InputError:
            if not (stripped or withheld):
                raise
        if withheld and stripped:  # It may need only the variables.
            with suppress(InputError):
                return self._play_as(self.record, self.task, {})
        lacking = {place: hashlib.sha256((self.folder / place).read_bytes()).hexdigest() for place in stripped}
        self.record["project"]["lacking_secrets"] = lacking
        return self._play_as(self.record, self.task, stripped)

    def _play_as(self, record: dict[str, Any], task: Task, restored: dict[str, Path]) -> Playthrough:
        """If it plays with this `record`, that is the one that it keeps."""
        write_json(self.folder / RECORD, record)
        checker = Checker(self.folder, task, self._policy, self._reward, [Path.cwd(), self._home], restored)
        if not self.suite:
            self._recording = checker.record()
            write_code(self.folder, record, self._recording.blueprint, self._code)
        played = checker.check(self._recording, lambda: current_task(self._run))
        self.record = record
        return played

    def add_onnx(self) -> tuple[list[Any], list[str]]:
        """Its inputs and outputs, or else why there is none."""
        if not (self._recording and POLICY in self._policy.files):
            return [], []
        from .onnx_policy import write_onnx  # Its libraries are slow to import.

        recording, policy = self._recording, NumpyPolicy.load(self.folder / POLICY)
        try:
            return write_onnx(self.folder / "policy.onnx", self.task, recording.blueprint, policy, recording.sample), []
        except InputError as error:
            return [], [error.message]

    def add_readme(self, ports: list[Any]) -> None:
        if self._recording:
            write_readme(self.folder, self.record, self._recording.blueprint, ports)
            return
        assert self.suite
        template = (_FILES / f"{_KINDS[self.suite][0]}README.md.txt").read_text(encoding="utf-8")
        goal = "\n".join(f"    {line}" for line in self.task.goal.strip().splitlines())
        said = {"result": self.record["report"]["text"], "combiner": self.task.parts.combiner}
        write_text(self.folder / "README.md", template.format(goal=goal, id=self.record["candidate"], **said))

    def _copy_project(self, task: Task) -> Project:
        """`task` names no trainer."""
        run, project = self._run, env_project(self._run)
        require_whole_copies(run, but=[*project.too_large, *(run.project.files.keys() - project.files.keys())])
        sources = {name: run.copy_of(name) for name in project.files}
        if not project.traced and run.home and not (project.changed(run.home) or project.missing(run.home)):
            used = files_used(current_task(run).with_probed(run.description().task), self.folder.parent)
            read = [path for path in used.read if not Path(path).is_relative_to(run.path)]
            project = project.extended(task_at(run, run.home), read, used.written, used.roots)
        if project.files or task.sandbox.writes or project.absent or suite_of(task) or run.state.sim == "vector":
            sources = {name: sources.get(name) or located(self._home, name) for name in project.files}
            project.copy(sources, self.folder / "task")
        if name := next((name for name in project.too_large if name in project.changed(self._home)), None):
            raise InputError("changed-task", f"{located(self._home, name)} has changed since the run. Restore it.")
        return project

    def _layout(self, task: Task) -> dict[str, Any]:
        """What a wrapper needs to know of the project. A `self_contained` one can run from any folder."""
        project = self._project
        roots = project.roots or sorted({Path(place).parent.as_posix() for place in project.places.values()})
        files = [Path("/", place) for place in project.places.values() if place.endswith((".py", ".so"))]
        starts = [located(Path("/", project.folder), root) for root in roots]
        modules = module_names(file.relative_to(start) for start in starts for file in files if start in file.parents)
        too_large = {f"task/{project.places[name]}": str(self._original(name)) for name in project.too_large}
        places = {*project.places.values()}
        alone = len(places) <= 1 and places <= {project.places.get(name) for name in files_of(task)}
        return {
            "roots": roots,
            "modules": sorted(modules),
            "too_large": too_large,
            "lacking_secrets": {},
            "self_contained": alone and not (task.sandbox.writes or project.absent),
        }

    def _original(self, name: str) -> Path:
        kept = name in self._run.project.places and self._run.copy_of(name).is_file()
        return self._run.copy_of(name) if kept else located(self._home, name)

    def stripped(self) -> dict[str, Path]:
        """The user's files whose copies lack a secret, by their place in the export."""
        originals = {f"task/{place}": (name, located(self._home, name)) for name, place in self._project.places.items()}
        return {
            place: path
            for place, (name, path) in originals.items()
            if name not in self._project.too_large and path.is_file() and self._project.is_same(name, path)
            if path.read_bytes().splitlines() != (self.folder / place).read_bytes().splitlines()
        }


def _as_shipped(task: Task) -> Task:
    """Without what names this machine or a model, or would need rewardsmith."""
    return replace(
        task,
        folder=Path(task.folder).as_posix(),
        sandbox=replace(task.sandbox, python=None),
        search=replace(task.search, model=None, prompts=None),
        fields={name: replace(spec, drafted=False) for name, spec in task.fields.items()},
        measure=replace(task.measure, drafted=False),
        rules={name: replace(rule, drafted=False) for name, rule in task.rules.items()},
        variants={},
    )


def copy_runtime(out: Path, suite: str) -> None:
    """Give a suite's export in `out` its wrapper, its policy's code, and the modules that those import."""
    prefix, modules = _KINDS[suite]
    for name in ("wrapper.py", "policy.py", *(["reward_server.py"] if suite == "isaacgym" else [])):
        shutil.copyfile(_FILES / f"{prefix}{name}.txt", out / name)
    for module in (*RUNTIME, *modules):
        copied = out / "_runtime" / f"{module}.py"
        copied.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(_PACKAGE / f"{module}.py", copied)
        copied.with_name("__init__.py").touch()
