"""Replies from files: those that a person saves, or the replay of earlier ones.

Each backend's `answer` puts the reply in the store, from which the caller reads it.
"""

import re
from pathlib import Path

from ..errors import InputError, Paused
from ..files import read_text
from .provider import Reply, Request
from .store import Store

# How the key of a call for a guide begins. The number of the attempt follows.
GUIDE_KEY = "guide-a"


class Manual:
    """Writes the prompt, and takes the reply from the file beside it."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._awaited: dict[str, list[Path]] = {}
        # One error for every unanswered call, so that whichever is raised lists them all, later ones included.
        self._pause = Paused("waiting", "", status="waiting")

    def answer(self, request: Request) -> None:
        """Store the reply to `request` if it is there, and pause if not."""
        path = self._store.reply_path(request.key)
        text = read_text(path, "reply") if path.exists() else ""
        # A prompt may have changed since it was answered. The run keeps the one that the model saw.
        if not (text.strip() and self._store.prompt_path(request.key).exists()):
            self._store.save_prompt(request)
        self._note(request, awaited=not text.strip())
        if not text.strip():
            raise self._pause.with_traceback(None)
        self._store.save_record(request.key, "manual", Reply(text, usd=0.0))

    def _note(self, request: Request, awaited: bool) -> None:
        self._awaited.pop(request.key, None)
        if awaited:
            self._awaited[request.key] = self._store.image_paths(request)
        files = "".join(map(self._files, self._awaited))
        self._pause.message = (
            f"Waiting for replies. Paste each prompt into a new chat, and save the whole answer as its reply file:\n"
            f"{files}\nThen resume the run, or give the same command again."
        )
        self._pause.args = (self._pause.code, self._pause.message)

    def _files(self, key: str) -> str:
        images = "".join(f"  attach: {path}\n" for path in self._awaited[key])
        reply = self._store.reply_path(key)
        # Notepad and TextEdit add an ending of their own, which the file manager then hides.
        advice = "is not read: save it as plain text, under the name above."
        misnamed = "".join(f"  {path.name} {advice}\n" for path in reply.parent.glob(f"{reply.name}.*"))
        return f"\n  prompt: {self._store.prompt_path(key)}\n{images}  reply:  {reply}\n{misnamed}"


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
        path = self._path(request.key)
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

    def has(self, key: str) -> bool:
        return (path := self._path(key)) is not None and self._read(key, path) is not None

    def _path(self, key: str) -> Path | None:
        """Files without keys are given out in two queues, so that a guide never takes another call's reply."""
        if self._by_key:
            return self._source.reply_path(key)
        unused = (path for path in _reply_files(self._source.folder) if path.name not in self._used)
        return next((path for path in unused if _is_guide(path) == key.startswith(GUIDE_KEY)), None)

    def _read(self, key: str, path: Path) -> Reply | None:
        if self._by_key and self._source.has(key):
            earlier = self._source.load(key)
            return earlier and Reply(earlier.text, earlier.complete, usd=0.0, warnings=earlier.warnings)
        if not path.exists():
            return None
        text = read_text(path, "reply")
        # A blank file under a key is one that a person had yet to fill in.
        return None if self._by_key and not text.strip() else Reply(text, usd=0.0)


def _is_guide(path: Path) -> bool:
    """Whether a reply defines `guide`. One that also defines `reward` must have the word in its file's name."""
    try:
        defined = re.findall(rb"\bdef[ \t]+(guide|reward)[ \t]*\(", path.read_bytes())
    except OSError:
        return False  # The call whose turn it is names the fault.
    return b"guide" in defined and (b"reward" not in defined or "guide" in path.stem.lower())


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
