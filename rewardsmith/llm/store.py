"""The files of each call: `<key>.prompt.md`, `<key>.reply.md`, and `<key>.json`, which marks it as done.

A prompt's pictures are `<key>.image-1.jpg` and so on.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..core.errors import InputError
from ..core.files import read_json, read_text, write_json, write_text
from .model import Reply, Request, render

# Far above any output limit, so that a reply which was paid for can always be read back.
REPLY_BYTES = 50_000_000


@dataclass(frozen=True)
class Store:
    """A flat folder of calls."""

    folder: Path

    def prompt_path(self, key: str) -> Path:
        return self.folder / f"{key}.prompt.md"

    def reply_path(self, key: str) -> Path:
        return self.folder / f"{key}.reply.md"

    def record_path(self, key: str) -> Path:
        return self.folder / f"{key}.json"

    def image_paths(self, request: Request) -> list[Path]:
        count = sum(len(message.images) for message in request.messages)
        return [self.folder / f"{request.key}.image-{number + 1}.jpg" for number in range(count)]

    def has(self, key: str) -> bool:
        return self.record_path(key).exists()

    def load(self, key: str) -> Reply | None:
        """The reply to a call that is done, or None if it went unanswered."""
        record = _read_record(self.record_path(key))
        if record.get("unanswered"):
            return None
        return Reply(
            text=read_text(self.reply_path(key), "reply", REPLY_BYTES),
            complete=record.get("complete", True),
            input_tokens=record.get("input_tokens"),
            output_tokens=record.get("output_tokens"),
            usd=record.get("usd"),
            warnings=tuple(record.get("warnings", ())),
        )

    def records(self) -> list[dict[str, Any]]:
        """The record of every call that was answered."""
        records = (_read_record(path) for path in sorted(self.folder.glob("[!.]*.json")))
        return [record for record in records if not record.get("unanswered")]

    def save_prompt(self, request: Request) -> None:
        paths = self.image_paths(request)
        write_text(self.prompt_path(request.key), render(request.messages, [path.name for path in paths]))
        for path, image in zip(paths, (image for turn in request.messages for image in turn.images), strict=True):
            path.write_bytes(image.jpeg)

    def save_reply(self, key: str, model: str, reply: Reply, **notes: Any) -> None:
        write_text(self.reply_path(key), reply.text)
        self.save_record(key, model, reply, **notes)

    def save_record(self, key: str, model: str, reply: Reply, **notes: Any) -> None:
        figures = {"input_tokens": reply.input_tokens, "output_tokens": reply.output_tokens, "usd": reply.usd}
        record = {"model": model, **figures, "complete": reply.complete, "warnings": reply.warnings, **notes}
        write_json(self.record_path(key), record)

    def save_unanswered(self, key: str, model: str) -> None:
        write_json(self.record_path(key), {"model": model, "unanswered": True})


def _read_record(path: Path) -> dict[str, Any]:
    record = read_json(path)
    figures = ("input_tokens", "output_tokens", "usd", "usd_at_most")
    if not isinstance(record, dict) or not all(isinstance(record.get(name), int | float | None) for name in figures):
        raise InputError("corrupt", f"{path} is not the record of a model call. Restore it, or delete it to redo it.")
    return record
