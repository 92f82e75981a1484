"""Writing an export. It carries copies of the modules that ran in training, so it computes the very same state."""

import copy
import hashlib
import shutil
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..core.errors import InputError
from ..core.files import write_json, write_text
from ..core.references import suite_of
from ..core.results import Result
from ..core.secrets import REMOVED, WITHHELD, variables_in
from ..core.source import names_read, standalone
from ..core.task import Task
from ..core.wording import measures
from ..runs.candidate import Candidate
from ..runs.folder import RunFolder
from ..runs.layout import COMBINER, POLICY
from ..runs.mending import require_whole
from ..runs.project import LARGEST_COPIED, Project, located
from ..workers.job import Job, JobFailed, Profile, Used
from ..workers.pool import Pool
from .checking import Played, check_export
from .placing import FORMAT, RECORD, move_into_place, require_free
from .policies import TrainedPolicy, best_policy, choose_candidate

RUNTIME = {
    "core": (
        *("combiners", "errors", "fields", "findings", "outcomes", "policy"),
        *("references", "results", "reward", "state", "task", "userfiles"),
    ),
    "envs": (
        *("catalogue", "exported", "formulas", "generic", "loading", "lost", "mujoco_fields"),
        *("mujoco_reader", "nan_inputs", "readers", "sim", "spaces", "world", "wrappers"),
    ),
}
# What `envs/suites` imports besides.
SUITE_RUNTIME = ("core/pulse", "core/seeds", "envs/device")
_PACKAGE, _FILES = Path(__file__).parent.parent, Path(__file__).parent / "files"


def write_export(run: RunFolder, id: str | None, out: Path) -> Path:
    """It is made and played in a temporary folder, and reaches `out` only if it plays as it did in the run."""
    candidate = choose_candidate(run, id)
    require_free(out)
    policy = best_policy(run, candidate)
    require_whole(policy.stage, POLICY, COMBINER)
    with tempfile.TemporaryDirectory(prefix="rewardsmith-") as temporary:
        export = _Export(run, candidate, policy, Path(temporary).resolve() / "export")
        played = None if suite_of(export.task) == "isaacgym" else export.play()
        export.write_readme(played)
        move_into_place(
            export.folder, export.record, out, [standalone(c.code) for c in run.candidates() if c.code and c.stage]
        )
    return out


class _Export:
    """An export in the making, in `folder`. `record` is its export.json."""

    def __init__(self, run: RunFolder, candidate: Candidate, policy: TrainedPolicy, folder: Path) -> None:
        assert candidate.code
        self._run, self._candidate, self._policy, self.folder = run, candidate, policy, folder
        env, homes = run.description(), run.header["homes"]
        self._home = run.home or Path(homes[-1] if homes else run.path / "task")
        self._project = self._copy_project()
        self.task = self._project.on_copies(run.task_at(self._home, as_named=True), Path("task")).settled_as(env.task)
        self._kind = {None: "", "isaacgym": "isaacgym_"}.get(suite_of(self.task), "suite_")
        shipped = replace(
            self.task,
            folder=Path(self.task.folder).as_posix(),
            sandbox=replace(self.task.sandbox, python=None),
            search=replace(self.task.search, model=None, prompts=None),
            measure=replace(self.task.measure, drafted=False),
        )
        self.record: dict[str, Any] = {"format": FORMAT, "candidate": candidate.id}
        if self._kind:  # A scene has many fields, and each one that is computed has to be copied from the device.
            names = names_read(candidate.code)
            self.record["reads"] = [name for name in env.names if names is None or name in names]
        self.record |= {"task": shipped.to_dict(), "project": self._layout()}
        write_text(folder / "reward.py", standalone(candidate.code))
        shutil.copyfile(policy.stage / POLICY, folder / POLICY)
        if (policy.stage / COMBINER).is_file():
            shutil.copyfile(policy.stage / COMBINER, folder / COMBINER)
        _copy_runtime(folder, self._kind)
        write_json(folder / RECORD, self.record)

    def play(self) -> Played:
        """Without the secrets that were left out of it, and only if it needs them, with them."""
        away_from = [Path.cwd(), self._home]
        stripped, without = self._stripped(), copy.deepcopy(self.record)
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

    def write_readme(self, played: Played | None) -> None:
        text = "\n".join([*self._figures(played.result if played else None), *self._needs(played)])
        names = ("success", "fail_rate", "score", "episodes", "lost")
        self.record["report"] = {
            **{name: getattr(played.result, name) if played else None for name in names},
            "policy": self._policy.stage.relative_to(self._run.path).as_posix(),
            "in_run": {name: getattr(self._policy.result, name) for name in names},
            "text": text,
        }
        readme = (_FILES / f"{self._kind}README.md.txt").read_text(encoding="utf-8")
        goal = "\n".join(f"    {line}" for line in self.task.goal.strip().splitlines())
        said = {"result": text, "combiner": self.task.parts.combiner}
        write_text(self.folder / "README.md", readme.format(goal=goal, id=self._candidate.id, **said))

    def _copy_project(self) -> Project:
        run, project = self._run, self._run.project
        run.require_whole_copies(skip_large=True)
        sources = {name: run.copy_of(name) for name in project.files}
        if not project.traced and run.home and not (project.changed(run.home) or project.missing(run.home)):
            used = _watch(run.task_at(run.home).settled_as(run.description().task), self.folder.parent)
            read = [path for path in used.read if not Path(path).is_relative_to(run.path)]
            project = project.extended(run.task_at(run.home, as_named=True), read, used.written, used.roots)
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

    def _stripped(self) -> dict[str, Path]:
        """The user's files whose copies lack a secret, by their place in the export."""
        originals = {f"task/{place}": (name, located(self._home, name)) for name, place in self._project.places.items()}
        return {
            place: path
            for place, (name, path) in originals.items()
            if name not in self._project.too_large and path.is_file() and self._project.is_same(name, path)
            if path.read_bytes().splitlines() != (self.folder / place).read_bytes().splitlines()
        }

    def _figures(self, played: Result | None) -> list[str]:
        run, policy = self._run, self._policy
        lines = ["This export has not been played, as that takes Isaac Gym's own training script."]
        if played:
            lost = f" {played.lost} of them ended in an exception of the env's." if played.lost else ""
            figure = measures(played) if self.task.measure.defined or self.task.measure.fail else "to the end"
            lines = [f"Played away from the project, this export got {figure} on {played.episodes} new episodes.{lost}"]
        lines.append(
            f"The policy got {measures(policy.result)} on {policy.result.episodes} episodes in the run. It is the best "
            f"that the run has for this reward: that of the {policy.origin} on seed {policy.seed}."
        )
        lines += [f"It was warm-started from the policy of {run.header['warm_start']}."] if policy.warm else []
        if not (confirmed := run.state.confirmations.get(self._candidate.id)):
            return [*lines, "The reward has not been confirmed on fresh seeds."]
        means = Result(0, confirmed["success"], score=confirmed["score"], fail_rate=confirmed.get("fail_rate"))
        seeds = f"{len(confirmed['per_seed'])} seed{'s' * (len(confirmed['per_seed']) > 1)}"
        return [*lines, f"Trained from scratch on {seeds}, the reward got {measures(means)}."]

    def _needs(self, played: Played | None) -> list[str]:
        """What the export does not carry."""
        variables = [
            each["from_env"] for each in variables_in(self.record["task"]["env_kwargs"]) if "default" not in each
        ]
        lines = [f"It needs the environment variable `{name}`." for name in (*variables, *self.task.sandbox.variables)]
        for place in self._stripped():
            need = (
                "Put it back: it was there for the play above."
                if self.record["project"]["lacking_secrets"]
                else "The env played without it."
            )
            lines.append(f"A secret in `{place}` was replaced by {REMOVED}. {need}")
        for place, original in self.record["project"]["too_large"].items():
            why = f"over the {LARGEST_COPIED >> 20} MB for a file, or the limit for all"
            lines.append(
                f"`{original}` was not copied ({why}). The export links to it; elsewhere, copy it to `{place}`."
            )
        lines += [
            f"The env reads `{path}` from there, and not from the export."
            for path in (played.outside if played else ())
        ]
        if self.task.probed.shares_simulator:
            lines.append("Copies of the env share a simulator, so each needs a process of its own.")
        return ["", *(f"- {line}" for line in lines)] if lines else []


def _watch(task: Task, scratch: Path) -> Used:
    """A run of format 1 or 2 has not recorded which files its env opens."""
    used: list[Used] = []
    job = Job(
        "rewardsmith.exporter.playing:watch_env", {"task": task.to_dict()}, scratch / "watched", on_used=used.append
    )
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
    write_text(runtime / "__init__.py", '"""Computes the state as it was computed in training."""\n')
    for package, modules in RUNTIME.items():
        write_text(runtime / package / "__init__.py", "")
        for module in modules:
            shutil.copyfile(_PACKAGE / package / f"{module}.py", runtime / package / f"{module}.py")
    if kind:
        shutil.copytree(_PACKAGE / "envs/suites", runtime / "envs/suites", ignore=shutil.ignore_patterns("__pycache__"))
        for module in SUITE_RUNTIME:
            shutil.copyfile(_PACKAGE / f"{module}.py", runtime / f"{module}.py")
