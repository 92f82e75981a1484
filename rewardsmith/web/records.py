"""Reading what the pages show of a run beyond its summary: training logs, diagnoses and model calls.

The run may be somebody else's, so nothing is read from outside its folder, and bad bytes do not stop a page.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..data.metrics import TrainingLog
from ..errors import InputError
from ..files import read_json
from ..llm.store import Store
from ..runs.folder import Candidate, RunFolder
from ..runs.layout import ANALYSIS, RESULT, Layout, Purpose, stages
from ..runs.summary import Best
from ..serialize import from_json

# A page can do without these, and reads them only through `_is_own_file`, or not at all.
_OPTIONAL_SUFFIXES = {".md", ".mp4", ".jpg", ".py", ".npz", ".pt"}
LONGEST_TEXT = 200_000


@dataclass(frozen=True)
class Call:
    """`reply` is None until there is one. `record` holds its model, tokens and cost."""

    key: str
    prompt: str
    reply: str | None
    record: dict[str, Any]


class _UntrustedRun(RunFolder):
    """Forgets a candidate's stage if it is in a hidden folder, where `open_run` may not have looked for links."""

    def candidates(self) -> list[Candidate]:
        def is_visible(stage: str) -> bool:
            return not any(part.startswith(".") for part in Path(stage).parts)

        return [c if is_visible(c.stage or "") else replace(c, stage=None) for c in super().candidates()]


def open_run(path: Path) -> RunFolder:
    """The run at `path`, refused if reading its records could lead out of it."""
    root = path.resolve()
    if Layout(root).header.is_file():
        for entry in _links_and_special_files(root):
            if entry.is_dir() or entry.suffix not in _OPTIONAL_SUFFIXES:
                message = f"{entry} is a link or a special file, and a page reads only a run's own plain files."
                raise InputError("foreign-file", f"{message} Replace it with a copy, or remove it.")
    return _UntrustedRun(root)


def _links_and_special_files(root: Path) -> Iterator[Path]:
    folders = [str(root)]
    while folders:
        try:
            entries = list(os.scandir(folders.pop()))
        except FileNotFoundError:
            continue  # A run that is going moves folders into place.
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                # Workers keep what they like in the scratch folder, and nothing reads it.
                folders += [] if entry.path == str(Layout(root).scratch) else [entry.path]
            elif not entry.is_file(follow_symlinks=False):
                yield Path(entry.path)


@contextmanager
def reporting_damage(path: Path) -> Iterator[None]:
    """Report records of the wrong shape as damage to the run."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        cause = f"{type(error).__name__}: {error}"
        raise InputError("corrupt", f"A record in {path} is damaged ({cause}). Restore it from a copy.") from None


def training_log(run: RunFolder, stage: Path | str | None) -> TrainingLog | None:
    stored = _json(run, run.path / stage / RESULT).get("record") if stage else None
    return from_json(TrainingLog, stored) if stored else None


def seed_logs(run: RunFolder, best: Best | None) -> dict[str, TrainingLog]:
    """The trainings behind a confirmed figure, by label. A `train` run keeps them with its one candidate."""
    if not (best and best.confirmed):
        return {}
    purpose: Purpose = "candidates" if run.header.get("train") else "confirm"
    found = {}
    for seed in (each.seed for each in best.confirmed.per_seed):
        logs = (training_log(run, stage) for stage in reversed(stages(run.paths.seed_trial(purpose, best.id, seed))))
        if log := next(filter(None, logs), None):
            found[f"seed {seed}"] = log
    return found


def diagnoses(run: RunFolder, candidate: Candidate) -> list[tuple[str, str]]:
    """Each diagnosis's code and evidence."""
    stored = _json(run, run.paths.candidate(candidate.id) / ANALYSIS / RESULT).get("diagnoses")
    return [(str(code), str(text)) for code, text in stored or [(code, "") for code in candidate.diagnoses]]


def model_calls(run: RunFolder) -> list[Call]:
    store = Store(run.paths.calls)
    keys = [path.name.removesuffix(".prompt.md") for path in store.folder.glob("[!.]*.prompt.md")]
    return [
        Call(
            key,
            _text(run, store.prompt_path(key)) or "",
            _text(run, store.reply_path(key)),
            _json(run, store.record_path(key)),
        )
        for key in sorted(keys, key=lambda key: re.sub(r"\d+", lambda digits: digits[0].zfill(9), key))
    ]


def _json(run: RunFolder, path: Path) -> dict[str, Any]:
    return read_json(path, parse=dict) if _is_own_file(run, path) else {}


def _text(run: RunFolder, path: Path) -> str | None:
    if not _is_own_file(run, path):
        return None
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        text = file.read(LONGEST_TEXT)
        return f"{text}\n\n[Cut here. The rest is in calls/{path.name}.]" if file.read(1) else text


def _is_own_file(run: RunFolder, path: Path) -> bool:
    try:
        return path.resolve().is_relative_to(run.path) and path.is_file()
    except (OSError, ValueError, RuntimeError):
        return False
