"""The files of each call: `<key>.prompt.md`, `<key>.reply.md`, and `<key>.json`, which marks it as done.

A prompt's pictures are `<key>.image-1.jpg` and so on.
"""

import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..files import read_json, read_text, write_json, write_text
from .provider import Reply, Request, render

# Far above any output limit, so that a reply which was paid for can always be read back.
REPLY_BYTES = 50_000_000
# The disk space that is set aside for a reply.
ROOM_BYTES_A_TOKEN, LEAST_ROOM, MOST_ROOM = 8, 4096, 2**21
_REDO = "Restore it, or delete {}: the call then leaves the totals, and is made again if it is still needed."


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

    def record(self, key: str) -> dict[str, Any]:
        return _read_record(self.record_path(key))

    def load(self, key: str) -> Reply | None:
        """The reply to a call that is done, or None if it went unanswered."""
        record = self.record(key)
        if record.get("unanswered"):
            return None
        return Reply(
            text=record["text"] if "text" in record else self._read_reply(key),
            complete=record.get("complete", True),
            input_tokens=record.get("input_tokens"),
            output_tokens=record.get("output_tokens"),
            usd=record.get("usd"),
            warnings=tuple(record.get("warnings", ())),
        )

    def finalize(self, key: str) -> None:
        """Give a reply that is still inside its record its own file, and refuse one that has changed since."""
        path = self.record_path(key)
        record = _read_record(path)
        if "text" in record:
            write_text(self.reply_path(key), record.pop("text"))
            write_json(path, {**record, "crc32": self._checksum(key)})
        elif "crc32" in record and record["crc32"] != self._checksum(key):
            said = f"{self.reply_path(key)} is not the reply that was received."
            raise InputError("corrupt", f"{said} {_REDO.format(path.name)}")

    def records(self) -> list[dict[str, Any]]:
        """The record of every call that was answered."""
        records = (_read_record(path) for path in sorted(self.folder.glob("[!.]*.json")))
        return [record for record in records if not record.get("unanswered")]

    def save_prompt(self, request: Request) -> None:
        paths = self.image_paths(request)
        write_text(self.prompt_path(request.key), render(request.messages, [path.name for path in paths]))
        for path, image in zip(paths, (image for turn in request.messages for image in turn.images), strict=True):
            path.write_bytes(image.jpeg)

    @contextmanager
    def room_for(self, key: str, max_tokens: int) -> Iterator[None]:
        """Hold disk space for a reply, so that none is bought that cannot be kept."""
        write_text(self._room_path(key), " " * min(LEAST_ROOM + ROOM_BYTES_A_TOKEN * max_tokens, MOST_ROOM))
        try:
            yield
        finally:
            self._room_path(key).unlink(missing_ok=True)

    def save_reply(self, key: str, model: str, reply: Reply, **notes: Any) -> None:
        """Text and record in one write, over the space that was held. `finalize` splits them, and syncs them."""
        room = self._room_path(key)
        room.touch()
        with room.open("r+b") as file:
            file.write(json.dumps({**_record(model, reply), **notes, "text": reply.text}).encode())
            file.truncate()
        room.replace(self.record_path(key))

    def save_record(self, key: str, model: str, reply: Reply) -> None:
        """For a reply whose file is there already."""
        write_json(self.record_path(key), _record(model, reply))

    def save_unanswered(self, key: str, model: str, **notes: Any) -> None:
        write_json(self.record_path(key), {"model": model, "unanswered": True, **notes})

    def _room_path(self, key: str) -> Path:
        return self.folder / f".{key}.partial"

    def _read_reply(self, key: str) -> str:
        return read_text(self.reply_path(key), "reply", REPLY_BYTES)

    def _checksum(self, key: str) -> int | None:
        """Of the text, so that a change of line ends does not count."""
        try:
            return zlib.crc32(self._read_reply(key).encode())
        except InputError:
            return None


def _record(model: str, reply: Reply) -> dict[str, Any]:
    figures = {"input_tokens": reply.input_tokens, "output_tokens": reply.output_tokens, "usd": reply.usd}
    return {"model": model, **figures, "complete": reply.complete, "warnings": reply.warnings}


def _read_record(path: Path) -> dict[str, Any]:
    record = read_json(path, remedy := _REDO.format("it"))
    figures = ("input_tokens", "output_tokens", "usd", "usd_at_most")
    if not isinstance(record, dict) or not all(isinstance(record.get(name), int | float | None) for name in figures):
        raise InputError("corrupt", f"{path} is not the record of a model call. {remedy}")
    return record
