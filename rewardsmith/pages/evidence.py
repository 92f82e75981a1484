"""What a run folder holds beyond its summary: curves, diagnoses and the calls to a model."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..core.errors import InputError
from ..core.files import read_json
from ..core.records import Record
from ..core.serialize import from_json
from ..llm.store import Store
from ..runs.candidate import Candidate
from ..runs.folder import RunFolder
from ..runs.layout import ANALYSIS
from .confined import own_file

LONGEST_TEXT = 200_000


@dataclass(frozen=True)
class Call:
    """`reply` is None until there is one. `record` holds its model, tokens and cost."""

    key: str
    prompt: str
    reply: str | None
    record: dict[str, Any]


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Report records of the wrong shape as damage to the run."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        cause = f"{type(error).__name__}: {error}"
        raise InputError("corrupt", f"A record in {path} is damaged ({cause}). Restore it from a copy.") from None


def training_of(run: RunFolder, candidate: Candidate) -> Record | None:
    return _record(run, candidate.stage) if candidate.stage else None


def seed_trainings(run: RunFolder, id: str, seeds: list[int]) -> dict[int, Record]:
    """The trainings behind a confirmed figure. A `train` run keeps them with its one candidate."""
    home = "candidates" if run.header.get("train") else "confirm"
    stages = range(len(run.stored_task.search.stage_ends), 0, -1)
    found = {}
    for seed in seeds:
        records = (_record(run, f"{home}/{id}/seed-{seed}/stage-{stage}") for stage in stages)
        if record := next(filter(None, records), None):
            found[seed] = record
    return found


def diagnoses_of(run: RunFolder, candidate: Candidate) -> list[tuple[str, str]]:
    """Each diagnosis's code and evidence."""
    stored = _json(run, "candidates", candidate.id, ANALYSIS, "result.json").get("diagnoses")
    return [(str(code), str(text)) for code, text in stored or [(code, "") for code in candidate.diagnoses]]


def calls_of(run: RunFolder) -> list[Call]:
    store = Store(run.path / "calls")
    keys = [path.name.removesuffix(".prompt.md") for path in store.folder.glob("[!.]*.prompt.md")]
    return [
        Call(
            key,
            _text(run, store.prompt_path(key)) or "",
            _text(run, store.reply_path(key)),
            _json(run, str(store.record_path(key))),
        )
        for key in sorted(keys, key=lambda key: re.sub(r"\d+", lambda digits: digits[0].zfill(9), key))
    ]


def _record(run: RunFolder, stage: str) -> Record | None:
    stored = _json(run, stage, "result.json").get("record")
    return from_json(Record, stored) if stored else None


def _json(run: RunFolder, *parts: str) -> dict[str, Any]:
    path = own_file(run.path, *parts)
    return read_json(path, parse=dict) if path else {}


def _text(run: RunFolder, path: Path) -> str | None:
    if not (own := own_file(run.path, str(path))):
        return None
    with own.open(encoding="utf-8-sig", errors="replace") as file:
        text = file.read(LONGEST_TEXT)
        return f"{text}\n\n[Cut here. The rest is in calls/{path.name}.]" if file.read(1) else text
