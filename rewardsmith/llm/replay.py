"""Replies that already exist: an earlier run's by key, or a folder of Markdown files in name order."""

import re
from pathlib import Path

from ..core.errors import InputError, Paused
from ..core.files import read_text
from .model import Reply, Request
from .store import Store


class Replay:
    """Copies one existing reply into the run for each request."""

    def __init__(self, model: str, store: Store) -> None:
        self._model = model
        self._store = store
        self._source = Store(reply_folder(Path(model.partition("/")[2])))
        self._by_key = any(self._source.folder.glob("*.reply.md"))
        # Each record names its file, so a resumed run goes on where it stopped.
        self._used = {record.get("source") for record in store.records() if record.get("model") == model}

    def answer(self, request: Request) -> None:
        """Store the reply to `request`, or the fact that an optional one has none."""
        path = self._source.reply_path(request.key) if self._by_key else self._next_file()
        reply = None if path is None else self._read(request.key, path)
        if path is not None and reply is not None:
            self._store.save_prompt(request)
            self._store.save_reply(request.key, self._model, reply, source=path.name)
            self._used.add(path.name)
        elif request.optional:
            self._store.save_unanswered(request.key, self._model)
        else:
            wanted = "another .md file" if path is None else path.name
            raise Paused(
                "replay-exhausted",
                f"{self._source.folder} has no reply left for call {request.key}. "
                f"Add {wanted} to it and resume, or resume with another --model.",
            )

    def _next_file(self) -> Path | None:
        return next((path for path in _reply_files(self._source.folder) if path.name not in self._used), None)

    def _read(self, key: str, path: Path) -> Reply | None:
        if self._by_key and self._source.has(key):
            earlier = self._source.load(key)
            return earlier and Reply(earlier.text, earlier.complete, usd=0.0, warnings=earlier.warnings)
        if not path.exists():
            return None
        text = read_text(path, "reply")
        # A blank file under a key is one that a person had yet to fill in.
        return None if self._by_key and not text.strip() else Reply(text, usd=0.0)


def reply_folder(path: Path) -> Path:
    """The folder that holds the replies of `replay/PATH`."""
    if not path.is_dir():
        state = "is not a folder" if path.exists() else "does not exist"
        raise InputError("no-replay", f"The replay folder {path} {state}. Name a run, or a folder of .md replies.")
    folder = path / "calls" if (path / "calls").is_dir() else path
    if not _reply_files(folder):
        raise InputError("no-replay", f"{folder} holds no replies. Name a run that called a model, or add .md files.")
    return folder


def _reply_files(folder: Path) -> list[Path]:
    files = (path for path in folder.glob("[!.]*.md") if path.is_file())
    replies = (path for path in files if not path.name.endswith(".prompt.md") and path.name != "README.md")
    return sorted(replies, key=lambda path: (_natural(path.stem), path.name))


def _natural(name: str) -> list[str | int]:
    """A sort key that puts 2 before 10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name))]
