"""Putting an export into its folder with its README, without replacing anything that a person made there."""

import hashlib
import json
import shutil
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from ..data.metrics import Result, counted, measures
from ..errors import InputError
from ..files import keep_executable, read_json, write_bytes, write_json, write_text
from ..runs.folder import Candidate, RunFolder
from ..runs.project import remove_copies
from ..task.secrets import REMOVED, variables_in
from .verify import Playthrough, TrainedPolicy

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
