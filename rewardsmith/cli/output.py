"""Standard output and error: results, progress, and one message and an exit status for each error and signal.

Progress is a bar in a terminal, and an occasional line anywhere else.
"""

import dataclasses
import json
import os
import re
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any, NoReturn

import typer

from ..errors import RewardsmithError
from ..search.progress import Listener

_INTERRUPTED = "Interrupted. Finished work is kept, and `rewardsmith resume` goes on with a run."
# The progress bar hides it.
_SHOW_CURSOR = "\x1b[?25h\n"
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
LINE_SECONDS = 20


def printable(message: str) -> str:
    """Text from a model or a file, without the characters that would command a terminal."""
    return _CONTROL.sub("\N{REPLACEMENT CHARACTER}", message)


def emit(result: object, text: str, as_json: bool) -> None:
    """Print a command's result, as JSON or else as its `text`."""
    print(json.dumps(result, default=dataclasses.asdict, indent=1) if as_json else printable(text))


def say(message: str, end: str = "\n") -> None:
    with suppress(OSError):  # A log that is full or closed is no reason to stop the work.
        print(printable(message), end=end, file=sys.stderr, flush=True)


def run_app(app: typer.Typer) -> NoReturn:
    """Run a command, turning each kind of error into one message and its exit status."""
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    # A shell starts a background job with SIGINT ignored, and `kill -INT` should still stop it.
    _on_stop_signals(_interrupt)
    try:
        status = app(prog_name="rewardsmith", standalone_mode=False) or 0
    except RewardsmithError as error:
        _fail(error.code, error.message, error.exit_status)
    except (typer.Abort, KeyboardInterrupt):
        status = 130
    except typer.TyperException as error:
        _fail("usage", _usage(error), 2)
    except OSError as error:
        where = f" {error.filename}" if error.filename else ""
        _fail("file-system", f"Cannot use the file or folder{where}: {error.strerror or error}.", 2)
    except Exception:
        _fail("bug", f"{traceback.format_exc()}\nThis is a bug in rewardsmith. Finished work is kept.", 70)
    if status == 130:
        _fail("interrupted", _INTERRUPTED, 130)
    sys.exit(status)


def _on_stop_signals(handler: Callable[..., Any] | signal.Handlers) -> None:
    for stop_signal in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop_signal, handler)


def _interrupt(*_: object) -> NoReturn:
    _on_stop_signals(_exit_at_once)
    raise KeyboardInterrupt


def _exit_at_once(*_: object) -> NoReturn:
    """A second Ctrl-C skips the tidying up. That is safe: files are written atomically, and workers end with us."""
    _on_stop_signals(signal.SIG_IGN)
    # Not `print`, which the signal may have broken into.
    with suppress(OSError):
        os.write(1, _json_error("interrupted", _INTERRUPTED).encode())
        os.write(2, f"{_SHOW_CURSOR if os.isatty(2) else ''}{_INTERRUPTED}\n".encode())
    os._exit(130)


def _usage(error: Any) -> str:
    message, context = error.format_message(), getattr(error, "ctx", None)
    return message if message.startswith("Usage:") or not context else f"{message} See `{context.command_path} --help`."


def _fail(code: str, message: str, status: int) -> NoReturn:
    # A signal now would cut the report short or double it. Afterwards, one ends an exit that hangs.
    _on_stop_signals(signal.SIG_IGN)
    say(message)
    print(_json_error(code, message), end="", flush=True)
    _on_stop_signals(lambda *_: os._exit(status))
    sys.exit(status)


def _json_error(code: str, message: str) -> str:
    return json.dumps({"error": {"code": code, "message": message}}) + "\n" if "--json" in sys.argv[1:] else ""


class _Clock:
    """Estimates the time left from the pace so far. Steps that a resume finds done take no time, and do not count."""

    def __init__(self) -> None:
        self._last: tuple[float, float] | None = None

    def left(self, done: float, total: float) -> str:
        now = time.monotonic()
        if self._last is None or now - self._last[0] < 1:
            self._last = (self._last[0] if self._last else now, done) if done else None
        elif done > self._last[1] and now - self._last[0] > 3:
            seconds = round((total - done) * (now - self._last[0]) / (done - self._last[1]))
            return f"about {seconds // 60}:{seconds % 60:02} left"
        return ""


class _Lines:
    def __init__(self) -> None:
        self._clock, self._printed = _Clock(), time.monotonic()

    def say(self, message: str) -> None:
        say(message)

    def progress(self, doing: str, done: float, total: float) -> None:
        left = self._clock.left(done, total)
        if left and time.monotonic() - self._printed > LINE_SECONDS:
            self._printed = time.monotonic()
            self.say(f"{doing}: {done / total:.0%} of all training done, {left}")


class _Bar:
    def __init__(self, bar: Any) -> None:
        self._bar, self._clock = bar, _Clock()
        self._task = bar.add_task("Starting", total=None, left="")

    def say(self, message: str) -> None:
        self._bar.console.print(printable(message), markup=False, highlight=False, emoji=False, soft_wrap=True)

    @contextmanager
    def hidden(self) -> Iterator[None]:
        self._bar.stop()
        yield
        self._bar.start()

    def progress(self, doing: str, done: float, total: float) -> None:
        left = self._clock.left(done, total)
        self._bar.update(self._task, description=doing, completed=done, total=total or None, left=left)


def bar_hidden(listener: Listener) -> AbstractContextManager[None]:
    """Take the bar away while a person types."""
    return listener.hidden() if isinstance(listener, _Bar) else nullcontext()


@contextmanager
def show_progress() -> Iterator[Listener]:
    if not sys.stderr.isatty():
        yield _Lines()
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

    columns = ("{task.description}", BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), "{task.fields[left]}")
    with Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=2) as bar:
        yield _Bar(bar)
