"""Writing an export into its folder, with its README, and without replacing anything that a person made there.

It carries copies of the modules that ran in training, so it computes the very same state.
"""

import copy
import hashlib
import json
import shutil
import tempfile
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..data.metrics import Result, counted, measures
from ..errors import InputError
from ..files import keep_executable, read_json, write_bytes, write_json, write_text
from ..reward.source import names_read, standalone
from ..reward.spec import RewardSpec
from ..runs.folder import Candidate, RunFolder, current_task, require_whole_copies, task_at
from ..runs.integrity import require_whole
from ..runs.layout import POLICY
from ..runs.project import Project, located, remove_copies
from ..task.secrets import REMOVED, WITHHELD, variables_in
from ..task.settings import Task, suite_of
from .verify import Playthrough, TrainedPolicy, best_policy, check_export, choose_candidate, files_used

# The modules that every export carries. They import only one another, NumPy and Gymnasium.
RUNTIME = (
    *("errors", "files", "status", "task/settings", "reward/program", "reward/combiners", "exporter/runtime"),
    *("data/episodes", "data/metrics", "data/policy", "envs/loading", "envs/measures", "envs/sim", "envs/spaces"),
    *("envs/task_env", "envs/seeding", "envs/masks", "envs/userfiles", "envs/wrappers"),
)
_SUITE = ("envs/device", "envs/suites/__init__", "envs/suites/base")
_BRIDGE = ("__init__", "bridge/__init__", "bridge/vectask", "bridge/wire")
# For a Gymnasium env and for each suite: how the names of its templates begin, and the modules that it carries too.
_KINDS = {
    None: ("", ("envs/generic", "envs/mujoco_fields", "envs/physics")),
    "isaaclab": ("suite_", (*_SUITE, "envs/suites/isaaclab")),
    "mjlab": ("suite_", (*_SUITE, "envs/suites/isaaclab", "envs/suites/mjlab")),
    "maniskill": ("suite_", (*_SUITE, "envs/suites/maniskill")),
    "isaacgym": ("isaacgym_", (*_SUITE, *(f"envs/suites/isaacgym/{name}" for name in _BRIDGE))),
}
_PACKAGE, _FILES = Path(__file__).parent.parent, Path(__file__).parent / "files"
FORMAT = 2
RECORD = "export.json"
# An export of format 1 has no record of its files, so those that are replaced are kept in this folder.
PREVIOUS = "previous"
# How the digests begin of each file of code that such an export was written with.
_FORMAT_1_CODE = (
    "1e1fd3fa5fdd",
    "452e6ca0263f",
    "47e9240f3f3b",
    "4972c75f0426",
    "6fb819eb189c",
    "7a956c14c6be",
    "dd559f4bccf5",
    "eb2c11579685",
)
_FIGURES = ("success", "fail_rate", "score", "episodes", "lost")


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
            rules={name: replace(rule, drafted=False) for name, rule in self.task.rules.items()},
            variants={},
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


def require_free(out: Path) -> dict[str, Any] | None:
    """The record of the earlier export in `out`, if it holds one. Any other folder must be empty."""
    if (out / RECORD).is_file():
        match read_json(out / RECORD, "Restore it, or choose another --out."):
            case {"format": int(found)} if found > FORMAT:
                versions = f"has format {found}, and this rewardsmith writes {FORMAT}"
                raise InputError("newer-format", f"{out} {versions}. Upgrade rewardsmith, or choose another --out.")
            case {"format": int(), "candidate": str()} as record:
                return dict(record)
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError("not-empty", f"{out} exists and is not an earlier export. Choose another --out.")
    return None


def move_into_place(made: Path, record: dict[str, Any], out: Path, rewards: Collection[str]) -> None:
    """Move the export in `made` to `out`. `rewards` are those that an export of this run may hold unedited."""
    new = {path.relative_to(made).as_posix(): _digest(path) for path in sorted(made.rglob("*")) if path.is_file()}
    new.pop(RECORD, None)
    earlier = require_free(out) or {}
    replaced = [name for name, digest in new.items() if (out / name).exists() and _digest(out / name) != digest]
    if earlier.get("format") == 1:
        if edited := [name for name in replaced if _edited_in_format_1(out, name, rewards)]:
            raise _edited_error(out, edited)
        for name in (*replaced, RECORD):
            if not (kept := out / PREVIOUS / name).exists():
                write_bytes(kept, (out / name).read_bytes())
    elif earlier:
        written = earlier.get("files", {})
        edited = [name for name in replaced if _digest(out / name) != written.get(name)]
        if edited := edited + [RECORD] * (earlier.get("digest") != _with_digest(earlier)["digest"]):
            raise _edited_error(out, edited)
        stale = {path.relative_to(out).as_posix(): path for path in out.rglob("*") if path.is_file()}
        stale = {name: path for name, path in stale.items() if name in written.keys() - new.keys()}
        remove_copies(out, [name for name, path in stale.items() if _digest(path) == written[name]])
    else:  # First, so that a folder that is left half filled is known as ours.
        write_json(out / RECORD, _with_digest({**record, "files": new}))
    for name in new:
        write_bytes(out / name, (made / name).read_bytes())
        keep_executable(made / name, out / name)
    for cache in [*out.glob("__pycache__"), *out.glob("_runtime/**/__pycache__"), *out.glob("task/**/__pycache__")]:
        shutil.rmtree(cache, ignore_errors=True)
    write_json(out / RECORD, _with_digest({**record, "files": new}))


def _edited_in_format_1(out: Path, name: str, rewards: Collection[str]) -> bool:
    if name == "reward.py":
        return (out / name).read_bytes().splitlines() not in (code.encode().splitlines() for code in rewards)
    if name in ("wrapper.py", "policy.py"):
        return not (_digest(out / name) or "").startswith(_FORMAT_1_CODE)
    return name.startswith("task/")


def _with_digest(record: dict[str, Any]) -> dict[str, Any]:
    """With a digest of the rest, which shows an edit of the record itself."""
    rest = {key: value for key, value in record.items() if key != "digest"}
    return {**rest, "digest": hashlib.sha256(json.dumps(rest, sort_keys=True).encode()).hexdigest()}


def _digest(path: Path) -> str | None:
    """Line ends do not count, as version control may change them."""
    return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest() if path.is_file() else None


def _edited_error(out: Path, names: list[str]) -> InputError:
    remedy = "Nothing was changed. Move what you want to keep, or choose another --out."
    problem = f"In {out}, you have edited or added {', '.join(names)}, which this would replace."
    return InputError("edited", f"{problem} {remedy}")


def report(
    run: RunFolder, candidate: Candidate, policy: TrainedPolicy, played: Playthrough | None, needed: list[str]
) -> dict[str, Any]:
    """The figures as export.json keeps them, and as `text`."""
    lines = [_as_played(played), *_in_the_run(run, candidate, policy)]
    lines += ["", *(f"- {line}" for line in needed)] if needed else []
    return {
        **{name: getattr(played.result, name) if played else None for name in _FIGURES},
        "policy": policy.stage.relative_to(run.path).as_posix(),
        "in_run": {name: getattr(policy.result, name) for name in _FIGURES},
        "text": "\n".join(lines),
    }


def requirements(record: Mapping[str, Any], stripped: Iterable[str], played: Playthrough | None) -> list[str]:
    """`record` is the export's export.json, and `stripped` are its files that a secret was taken out of."""
    task, project = record["task"], record["project"]
    variables = [each["from_env"] for each in variables_in(task["env_kwargs"]) if "default" not in each]
    lines = [f"It needs the environment variable `{name}`." for name in (*variables, *task["sandbox"]["variables"])]
    remedy = "Put it back: it was there for the play above." if project["lacking_secrets"] else "It played without it."
    lines += [f"A secret in `{place}` was replaced by {REMOVED}. {remedy}" for place in stripped]
    for place, original in project["too_large"].items():
        remedy = f"The export links to it; elsewhere, copy it to `{place}`."
        lines.append(f"`{original}` was not copied, for its size. {remedy}")
    if played:
        lines += [f"The env reads `{path}` from there, and not from the export." for path in played.outside]
    if task["probed"]["shares_simulator"]:
        lines.append("Copies of the env share a simulator, so each needs a process of its own.")
    return lines


def write_readme(folder: Path, prefix: str, record: Mapping[str, Any]) -> None:
    template = (Path(__file__).parent / f"files/{prefix}README.md.txt").read_text(encoding="utf-8")
    goal = "\n".join(f"    {line}" for line in record["task"]["goal"].strip().splitlines())
    said = {"result": record["report"]["text"], "combiner": record["task"]["parts"]["combiner"]}
    write_text(folder / "README.md", template.format(goal=goal, id=record["candidate"], **said))


def _as_played(played: Playthrough | None) -> str:
    if played is None:
        return "This export has not been played, as that takes Isaac Gym's own training script."
    result = played.result
    lost = f" {result.lost} of them ended in an exception of the env's." if result.lost else ""
    return f"Played away from the project, this export got {measures(result)} on {result.episodes} new episodes.{lost}"


def _in_the_run(run: RunFolder, candidate: Candidate, policy: TrainedPolicy) -> list[str]:
    lines = [
        f"The policy got {measures(policy.result)} on {policy.result.episodes} episodes in the run. It is the best "
        f"that the run has for this reward: that of the {policy.origin} on seed {policy.seed}."
    ]
    lines += [f"It was warm-started from the policy of {run.header['warm_start']}."] if policy.warm else []
    if not (confirmed := run.state.confirmations.get(candidate.id)):
        return [*lines, "The reward has not been confirmed on fresh seeds."]
    means = Result(0, confirmed["success"], score=confirmed["score"], fail_rate=confirmed.get("fail_rate"))
    seeds = counted(len(confirmed["per_seed"]), "seed")
    return [*lines, f"Trained from scratch on {seeds}, the reward got {measures(means)}."]
