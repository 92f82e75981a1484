"""Writing an export. It carries copies of the modules that ran in training, so it computes the very same state."""

import copy
import hashlib
import shutil
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..files import write_json, write_text
from ..reward.source import names_read, standalone
from ..reward.spec import RewardSpec
from ..runs.folder import Candidate, RunFolder
from ..runs.integrity import require_whole
from ..runs.layout import POLICY
from ..runs.project import Project, located
from ..runs.project_files import current_task, require_whole_copies, task_at
from ..task.secrets import REMOVED, WITHHELD, variables_in
from ..task.settings import Task, suite_of
from .destination import FORMAT, RECORD, move_into_place, report, require_free, requirements, write_readme
from .verify import Playthrough, TrainedPolicy, best_policy, check_export, choose_candidate, files_used

# The modules that every export carries. They import only one another, NumPy and Gymnasium.
RUNTIME = (
    *("errors", "serialize", "status", "task/settings", "reward/program", "reward/combiners", "exporter/runtime"),
    *("data/episodes", "data/metrics", "data/policy", "envs/loading", "envs/measures", "envs/sim", "envs/spaces"),
    *("envs/task_env", "envs/seeding", "envs/userfiles", "envs/wrappers"),
)
_SUITE = ("envs/device", "envs/suites/__init__", "envs/suites/base")
_BRIDGE = ("__init__", "bridge/__init__", "bridge/vectask", "bridge/wire")
# For a Gymnasium env and for each suite: how the names of its templates begin, and the modules that it carries too.
_KINDS = {
    None: ("", ("envs/generic", "envs/mujoco_fields")),
    "isaaclab": ("suite_", (*_SUITE, "envs/suites/isaaclab")),
    "mjlab": ("suite_", (*_SUITE, "envs/suites/isaaclab", "envs/suites/mjlab")),
    "maniskill": ("suite_", (*_SUITE, "envs/suites/maniskill")),
    "isaacgym": ("isaacgym_", (*_SUITE, *(f"envs/suites/isaacgym/{name}" for name in _BRIDGE))),
}
_PACKAGE, _FILES = Path(__file__).parent.parent, Path(__file__).parent / "files"


def write_export(run: RunFolder, id: str | None, out: Path) -> Path:
    """It is made and played in a temporary folder, and reaches `out` only if it plays as it did in the run."""
    candidate = choose_candidate(run, id)
    require_free(out)
    policy = best_policy(run, candidate)
    require_whole(policy.stage, POLICY, *_assets(run, candidate))
    with tempfile.TemporaryDirectory(prefix="rewardsmith-") as temporary:
        export = _Export(run, candidate, policy, Path(temporary).resolve() / "export")
        played = None if export.suite == "isaacgym" else export.play()
        needed = requirements(export.record, export.stripped(), played)
        export.record["report"] = report(run, candidate, policy, played, needed)
        write_readme(export.folder, _KINDS[export.suite][0], export.record)
        rewards = [standalone(each.code) for each in run.candidates() if each.code and each.stage]
        move_into_place(export.folder, export.record, out, rewards)
    return out


class _Export:
    """An export in the making, in `folder`. `record` is its export.json."""

    def __init__(self, run: RunFolder, candidate: Candidate, policy: TrainedPolicy, folder: Path) -> None:
        assert candidate.code
        self._run, self._policy, self.folder = run, policy, folder
        env, homes = run.description(), run.header["homes"]
        self._home = run.home or Path(homes[-1] if homes else run.paths.project)
        self._project = self._copy_project()
        self.task = self._project.on_copies(task_at(run, self._home), Path("task")).with_probed(env.task)
        self.suite = suite_of(self.task)
        shipped = replace(
            self.task,
            folder=Path(self.task.folder).as_posix(),
            sandbox=replace(self.task.sandbox, python=None),
            search=replace(self.task.search, model=None, prompts=None),
            measure=replace(self.task.measure, drafted=False),
        )
        self.record: dict[str, Any] = {"format": FORMAT, "candidate": candidate.id}
        if self.suite:  # A scene has many fields, and each one that is computed has to be copied from the device.
            names = names_read(candidate.code)
            self.record["reads"] = [name for name in env.names if names is None or name in names]
        self.record |= {"task": shipped.to_dict(), "project": self._layout()}
        write_text(folder / "reward.py", standalone(candidate.code))
        shutil.copyfile(policy.stage / POLICY, folder / POLICY)
        for name in _assets(run, candidate):
            shutil.copyfile(policy.stage / name, folder / name)
        copy_runtime(folder, self.suite)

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
        played = check_export(self.folder, task, self._policy, [Path.cwd(), self._home], restored)
        self.record = record
        return played

    def _copy_project(self) -> Project:
        run, project = self._run, self._run.project
        require_whole_copies(run, but=project.too_large)
        sources = {name: run.copy_of(name) for name in project.files}
        if not project.traced and run.home and not (project.changed(run.home) or project.missing(run.home)):
            used = files_used(current_task(run).with_probed(run.description().task), self.folder.parent)
            read = [path for path in used.read if not Path(path).is_relative_to(run.path)]
            project = project.extended(task_at(run, run.home), read, used.written, used.roots)
        sources = {name: sources.get(name) or located(self._home, name) for name in project.files}
        project.copy(sources, self.folder / "task")
        if name := next((name for name in project.too_large if name in project.changed(self._home)), None):
            raise InputError("changed-task", f"{located(self._home, name)} has changed since the run. Restore it.")
        return project

    def _layout(self) -> dict[str, Any]:
        """What `runtime.ExportedProject` needs to know of the project."""
        project = self._project
        roots = project.roots or sorted({Path(place).parent.as_posix() for place in project.places.values()})
        modules = set()
        for root in (located(Path("/", project.folder), root) for root in roots):
            for file in (Path("/", place) for place in project.places.values() if place.endswith((".py", ".so"))):
                parts = file.relative_to(root).parts if file.is_relative_to(root) else ()
                modules |= {".".join(parts[:end]).removesuffix(".py") for end in range(1, len(parts) + 1)}
        too_large = {f"task/{project.places[name]}": str(self._original(name)) for name in project.too_large}
        return {
            "roots": roots,
            "modules": sorted(name for name in modules if "__init__" not in name),
            "too_large": too_large,
            "lacking_secrets": {},
        }

    def _original(self, name: str) -> Path:
        kept = self._run.paths.project / self._project.places[name]
        return kept if kept.is_file() else located(self._home, name)

    def stripped(self) -> dict[str, Path]:
        """The user's files whose copies lack a secret, by their place in the export."""
        originals = {f"task/{place}": (name, located(self._home, name)) for name, place in self._project.places.items()}
        return {
            place: path
            for place, (name, path) in originals.items()
            if name not in self._project.too_large and path.is_file() and self._project.is_same(name, path)
            if path.read_bytes().splitlines() != (self.folder / place).read_bytes().splitlines()
        }


def _assets(run: RunFolder, candidate: Candidate) -> tuple[str, ...]:
    return RewardSpec(candidate.code or "", run.stored_task.parts.combiner).assets


def copy_runtime(out: Path, suite: str | None) -> None:
    """Give the export in `out` its wrapper, its policy's code, and the modules that those import."""
    prefix, modules = _KINDS[suite]
    for name in ("wrapper.py", "policy.py", *(["reward_server.py"] if suite == "isaacgym" else [])):
        shutil.copyfile(_FILES / f"{prefix}{name}.txt", out / name)
    for module in (*RUNTIME, *modules):
        copied = out / "_runtime" / f"{module}.py"
        copied.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(_PACKAGE / f"{module}.py", copied)
        copied.with_name("__init__.py").touch()
