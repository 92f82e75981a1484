"""Writing an export into its folder, with its README, and without replacing anything that a person made there.

That of a Gymnasium env has a generated wrapper. That of a suite carries copies of the modules that ran in training.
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
from ..data.policy import NumpyPolicy
from ..errors import REDO, InputError
from ..files import keep_executable, read_json, write_bytes, write_json, write_text
from ..reward.source import names_read, standalone
from ..reward.spec import BASELINES, RewardSpec
from ..runs.folder import Candidate, RunFolder, current_task, env_project, require_whole_copies, task_at
from ..runs.integrity import require_whole
from ..runs.layout import POLICY
from ..runs.project import Project, located, remove_copies, without_trainers
from ..task.secrets import REMOVED, WITHHELD, variables_in
from ..task.settings import Task, files_of, suite_of
from .choice import TrainedPolicy, best_policy, choose_candidate
from .generate import module_names, write_code, write_readme
from .verify import Checker, Playthrough, Recording, files_used

# The modules that the export of every suite carries. They import only one another, NumPy and Gymnasium.
RUNTIME = (
    *("errors", "files", "status", "task/settings", "reward/program", "reward/combiners", "exporter/runtime"),
    *("data/episodes", "data/metrics", "data/policy", "envs/loading", "envs/measures", "envs/sim", "envs/spaces"),
    *("envs/task_env", "envs/seeding", "envs/masks", "envs/userfiles", "envs/wrappers"),
)
_SUITE = ("envs/device", "envs/suites/__init__", "envs/suites/base")
_BRIDGE = ("__init__", "bridge/__init__", "bridge/vectask", "bridge/wire")
# For each suite: how the names of its templates begin, and the modules that it carries too.
_KINDS = {
    "isaaclab": ("suite_", (*_SUITE, "envs/suites/isaaclab")),
    "mjlab": ("suite_", (*_SUITE, "envs/suites/isaaclab", "envs/suites/mjlab")),
    "maniskill": ("suite_", (*_SUITE, "envs/suites/maniskill")),
    "isaacgym": ("isaacgym_", (*_SUITE, *(f"envs/suites/isaacgym/{name}" for name in _BRIDGE))),
}
_PACKAGE, _FILES = Path(__file__).parent.parent, Path(__file__).parent / "files"
FORMAT = 3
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
_FIGURES = ("success", "fail_rate", "score", "rules", "episodes", "lost")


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
        self._reward = RewardSpec(candidate.code, run.stored_task.parts.combiner)
        require_whole(policy.stage, *policy.files, *self._reward.assets)
        env, homes = run.description(), run.header["homes"]
        self._home = run.home or Path(homes[-1] if homes else run.paths.project)
        own = without_trainers(task_at(run, self._home))
        self._project = self._copy_project(own)
        self.task = self._project.on_copies(own, Path("task")).with_probed(env.task)
        self.suite = suite_of(self.task)
        self._recording: Recording | None = None
        self.record: dict[str, Any] = {"format": FORMAT, "candidate": candidate.id}
        if self.suite:  # A scene has many fields, and each one that is computed has to be copied from the device.
            names = names_read(candidate.code)
            self.record["reads"] = [name for name in env.names if names is None or name in names]
        self.record |= {"task": _as_shipped(self.task).to_dict(), "project": self._layout(own)}
        folder.mkdir(exist_ok=True)
        if not self._reward.is_baseline:
            write_text(folder / "reward.py", standalone(candidate.code))
        for name in (*policy.files, *self._reward.assets):
            if not (policy.stage / name).is_file():
                raise InputError("corrupt", f"{policy.stage / name} is missing. {REDO}")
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
            source = None if self._reward.is_baseline else self._reward.source
            write_code(self.folder, record, self._recording.blueprint, source)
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
        if project.files or task.sandbox.writes or project.absent or suite_of(task):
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
        held = (path.relative_to(out).as_posix() for path in (*out.glob("*.*"), *out.glob("_runtime/**/*.py")))
        gone = [name for name in held if name not in new and (_is_our_code(name) or name == POLICY)]
        if edited := [name for name in (*replaced, *gone) if _edited_in_format_1(out, name, rewards)]:
            raise _edited_error(out, edited)
        for name in (*replaced, *gone, RECORD):
            if not (kept := out / PREVIOUS / name).exists():
                write_bytes(kept, (out / name).read_bytes())
        _clear_caches(out)
        remove_copies(out, gone)
    elif earlier:
        written = earlier.get("files", {})
        # An edit of the code that is no longer written would lose its effect, or sit beside code that it does not fit.
        gone = [name for name in written.keys() - new.keys() if _is_our_code(name) and (out / name).is_file()]
        edited = [name for name in (*replaced, *sorted(gone)) if _digest(out / name) != written.get(name)]
        if edited := edited + [RECORD] * (earlier.get("digest") != _with_digest(earlier)["digest"]):
            raise _edited_error(out, edited)
        stale = {path.relative_to(out).as_posix(): path for path in out.rglob("*") if path.is_file()}
        stale = {name: path for name, path in stale.items() if name in written.keys() - new.keys()}
        _clear_caches(out)
        remove_copies(out, [name for name, path in stale.items() if _digest(path) == written[name]])
    else:  # First, so that a folder that is left half filled is known as ours.
        write_json(out / RECORD, _with_digest({**record, "files": new}))
    for name in new:
        write_bytes(out / name, (made / name).read_bytes())
        keep_executable(made / name, out / name)
    write_json(out / RECORD, _with_digest({**record, "files": new}))


def _clear_caches(out: Path) -> None:
    for cache in [*out.glob("__pycache__"), *out.glob("_runtime/**/__pycache__"), *out.glob("task/**/__pycache__")]:
        shutil.rmtree(cache, ignore_errors=True)


def _is_our_code(name: str) -> bool:
    return name in ("reward.py", "policy.py") or name.startswith("_runtime/")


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
    result = played.result if played else None
    native = ["The reward is the env's own, which the wrapper passes through. So there is no reward.py."]
    lines = [*native * (candidate.code in BASELINES), *_as_played(policy, played), *_in_the_run(run, candidate, policy)]
    lines += ["", *(f"- {line}" for line in needed)] if needed else []
    return {
        **{name: getattr(result, name) if result else None for name in _FIGURES},
        "compared_steps": played.compared if played else 0,
        "policy": policy.stage.relative_to(run.path).as_posix() if policy.files else None,
        "in_run": {name: getattr(policy.result, name) for name in _FIGURES},
        "confirmed_with": _confirmed_with(run) if candidate.id in run.state.confirmations else None,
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


def _as_played(policy: TrainedPolicy, played: Playthrough | None) -> list[str]:
    lines = []
    if POLICY not in policy.files:
        lines.append(
            "The policy is in model.zip, as Stable-Baselines3 saved it. It has not been played here."
            if policy.files
            else "This export has no policy, as the run keeps none that your own trainer made."
        )
    if played is None:
        why = ", as that takes Isaac Gym's own training script" if POLICY in policy.files else ""
        return [*lines, f"This export has not been played{why}."]
    if result := played.result:
        lost = f" {result.lost} of them ended in an exception of the env's." if result.lost else ""
        got = f"got {measures(result)} on {result.episodes} new episodes"
        lines.append(f"Played away from the project, this export {got}.{lost}")
    else:
        alike, count = played.repeated
        why = "" if alike == count else " In this env, a seed and the actions may not decide an episode."
        lines.append(f"Replayed away from the project, {alike} of the run's {count} stored episodes went alike.{why}")
    if played.compared:
        lines.append(f"Its wrapper gave the terms, ends and outcomes of training's env on {played.compared:,} steps.")
    return lines


def _in_the_run(run: RunFolder, candidate: Candidate, policy: TrainedPolicy) -> list[str]:
    lines = [
        f"The policy got {measures(policy.result)} on {policy.result.episodes} episodes in the run. It is the best "
        f"that the run has for this reward: that of the {policy.origin} on seed {policy.seed}."
    ]
    lines += [f"It was warm-started from the policy of {run.header['warm_start']}."] if policy.warm else []
    if not (confirmed := run.state.confirmations.get(candidate.id)):
        return [*lines, "The reward has not been confirmed on fresh seeds."]
    means = Result(0, confirmed["success"], score=confirmed["score"], fail_rate=confirmed.get("fail_rate"))
    means = replace(means, rules=confirmed.get("rules", {}))
    seeds = counted(len(confirmed["per_seed"]), "seed")
    by = f" by {trainer}, which was not the search's trainer" if (trainer := _confirmed_with(run)) else ""
    return [*lines, f"Trained from scratch on {seeds}{by}, the reward got {measures(means)}."]


def _confirmed_with(run: RunFolder) -> str | None:
    """Without the folder of its file, which may name this machine."""
    return run.confirmed_with and Path(run.confirmed_with).name
