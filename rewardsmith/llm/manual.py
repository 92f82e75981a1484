"""A person carries each prompt to a chat window and saves the reply."""

from pathlib import Path

from ..core.errors import Paused
from ..core.files import read_text
from .model import Reply, Request
from .store import Store

_MISNAMED = "  {0.name} is not read: save it as plain text, under the name above.\n"


class Manual:
    """Writes the prompt, and takes the reply from the file beside it."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._awaited: dict[str, list[Path]] = {}
        # One error for every unanswered call, so that whichever is raised lists them all, later ones included.
        self._pause = Paused("waiting", "", status="waiting")

    def answer(self, request: Request) -> None:
        """Store the reply to `request` if it is there, and pause if not."""
        self._store.save_prompt(request)
        path = self._store.reply_path(request.key)
        text = read_text(path, "reply") if path.exists() else ""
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
        misnamed = "".join(map(_MISNAMED.format, reply.parent.glob(f"{reply.name}.*")))
        return f"\n  prompt: {self._store.prompt_path(key)}\n{images}  reply:  {reply}\n{misnamed}"
