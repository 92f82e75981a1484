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
from ..runs.candidate import Candidate
from ..runs.folder import RunFolder
from ..runs.integrity import require_whole
from ..runs.layout import POLICY
from ..runs.project import Project, located
from ..runs.project_files import current_task, require_whole_copies, task_at
from ..task.secrets import REMOVED, WITHHELD, variables_in
from ..task.settings import Task, suite_of
from ..workers.job import Job, JobFailed, Profile, Used
from ..workers.pool import Pool
from .destination import FORMAT, RECORD, move_into_place, needs, report, require_free, write_readme
from .verify import Played, TrainedPolicy, best_policy, check_export, choose_candidate, watch_env

RUNTIME = (
    *("errors", "serialize", "task/settings", "reward/program", "reward/combiners", "data/metrics", "data/policy"),
    *("envs/generic", "envs/loading", "envs/measures", "envs/mujoco_fields", "envs/sim", "envs/spaces"),
    *("envs/status", "envs/task_env", "envs/userfiles", "envs/wrappers", "data/episodes"),
)
# What `envs/suites` imports besides.
SUITE_RUNTIME = ("envs/seeding", "envs/device")
_PACKAGE, _FILES = Path(__file__).parent.parent, Path(__file__).parent / "files"


def write_export(run: RunFolder, id: str | None, out: Path) -> Path:
    """It is made and played in a temporary folder, and reaches `out` only if it plays as it did in the run."""
    candidate = choose_candidate(run, id)
    require_free(out)
    policy = best_policy(run, candidate)
    require_whole(policy.stage, POLICY, *_assets(run, candidate))
    with tempfile.TemporaryDirectory(prefix="rewardsmith-") as temporary:
        export = _Export(run, candidate, policy, Path(temporary).resolve() / "export")
        played = None if suite_of(export.task) == "isaacgym" else export.play()
        export.record["report"] = report(
            run, candidate, policy, played, needs(export.record, export.stripped(), played)
        )
        write_readme(export.folder, export.kind, export.record)
        move_into_place(
            export.folder, export.record, out, [standalone(c.code) for c in run.candidates() if c.code and c.stage]
        )
    return out


class _Export:
    """An export in the making, in `folder`. `record` is its export.json."""

    def __init__(self, run: RunFolder, candidate: Candidate, policy: TrainedPolicy, folder: Path) -> None:
        assert candidate.code
        self._run, self._policy, self.folder = run, policy, folder
        env, homes = run.description(), run.header["homes"]
        self._home = run.home or Path(homes[-1] if homes else run.paths.project)
        self._project = self._copy_project()
        self.task = self._project.on_copies(task_at(run, self._home), Path("task")).settled_as(env.task)
        self.kind = {None: "", "isaacgym": "isaacgym_"}.get(suite_of(self.task), "suite_")
        shipped = replace(
            self.task,
            folder=Path(self.task.folder).as_posix(),
            sandbox=replace(self.task.sandbox, python=None),
            search=replace(self.task.search, model=None, prompts=None),
            measure=replace(self.task.measure, drafted=False),
        )
        self.record: dict[str, Any] = {"format": FORMAT, "candidate": candidate.id}
        if self.kind:  # A scene has many fields, and each one that is computed has to be copied from the device.
            names = names_read(candidate.code)
            self.record["reads"] = [name for name in env.names if names is None or name in names]
        self.record |= {"task": shipped.to_dict(), "project": self._layout()}
        write_text(folder / "reward.py", standalone(candidate.code))
        shutil.copyfile(policy.stage / POLICY, folder / POLICY)
        for name in _assets(run, candidate):
            shutil.copyfile(policy.stage / name, folder / name)
        _copy_runtime(folder, self.kind)
        write_json(folder / RECORD, self.record)

    def play(self) -> Played:
        """Without the secrets that were left out of it, and only if it needs them, with them."""
        away_from = [Path.cwd(), self._home]
        stripped, without = self.stripped(), copy.deepcopy(self.record)
        withheld = [
            each for each in variables_in(without["task"]["env_kwargs"]) if each["from_env"].startswith(WITHHELD)
        ]
        for entry in withheld:
            entry["default"] = REMOVED
        write_json(self.folder / RECORD, without)
        try:
            played = check_export(self.folder, replace(self.task, secrets=None), self._policy, away_from, {})
            self.record = without
            return played
        except InputError:
            if not (stripped or withheld):
                raise
        lacking = {place: hashlib.sha256((self.folder / place).read_bytes()).hexdigest() for place in stripped}
        if withheld and stripped:  # It may need only the variables.
            with suppress(InputError):
                write_json(self.folder / RECORD, self.record)
                return check_export(self.folder, self.task, self._policy, away_from, {})
        self.record["project"]["lacking_secrets"] = lacking
        write_json(self.folder / RECORD, self.record)
        return check_export(self.folder, self.task, self._policy, away_from, stripped)

    def _copy_project(self) -> Project:
        run, project = self._run, self._run.project
        require_whole_copies(run, but=project.too_large)
        sources = {name: run.copy_of(name) for name in project.files}
        if not project.traced and run.home and not (project.changed(run.home) or project.missing(run.home)):
            used = _watch(current_task(run).settled_as(run.description().task), self.folder.parent)
            read = [path for path in used.read if not Path(path).is_relative_to(run.path)]
            project = project.extended(task_at(run, run.home), read, used.written, used.roots)
        project.copy(
            {name: sources.get(name) or located(self._home, name) for name in project.files}, self.folder / "task"
        )
        for name in (name for name in project.too_large if name in project.changed(self._home)):
            raise InputError("changed-task", f"{located(self._home, name)} has changed since the run. Restore it.")
        return project

    def _layout(self) -> dict[str, Any]:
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
        kept = self._run.path / "task" / self._project.places[name]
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


def _watch(task: Task, scratch: Path) -> Used:
    """A run of format 1 or 2 has not recorded which files its env opens."""
    used: list[Used] = []
    job = Job(watch_env(task), scratch / "watched", on_used=used.append)
    with Pool(1, Profile.of(task), scratch / "scratch") as pool:
        try:
            pool.submit(job).result()
        except JobFailed as error:
            raise InputError("env-error", f"Looking at the env failed. {error.message}") from None
    return used[0]


def _copy_runtime(out: Path, kind: str) -> None:
    for name in ("wrapper.py", "policy.py", *(["payer.py"] if kind == "isaacgym_" else [])):
        shutil.copyfile(_FILES / f"{kind}{name}.txt", out / name)
    runtime = out / "_runtime"
    for module in (*RUNTIME, *(SUITE_RUNTIME if kind else ())):
        write_text((runtime / module).with_name("__init__.py"), '"""Computes the state as it was in training."""\n')
        shutil.copyfile(_PACKAGE / f"{module}.py", runtime / f"{module}.py")
    if kind:
        shutil.copytree(_PACKAGE / "envs/suites", runtime / "envs/suites", ignore=shutil.ignore_patterns("__pycache__"))
