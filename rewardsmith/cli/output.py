"""Standard output, faults and exit statuses."""

import dataclasses
import json
import os
import re
import shlex
import signal
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn, TypeVar

import typer

from ..core.errors import RewardsmithError
from ..runs.summary import RunSummary
from . import text

T = TypeVar("T")

_EXIT = {"finished": 0, "no-signal": 1, "failed": 1}
_INTERRUPTED = "Interrupted. Finished work is kept, and `rewardsmith resume` goes on with a run."
# The progress bar hides it.
_SHOW_CURSOR = "\x1b[?25h\n"
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(message: str) -> str:
    """Text from a model or a file, without the characters that would command a terminal."""
    return _CONTROL.sub("\N{REPLACEMENT CHARACTER}", message)


def emit(result: T, as_text: Callable[[T], str], as_json: bool) -> None:
    print(json.dumps(result, default=dataclasses.asdict, indent=1) if as_json else printable(as_text(result)))


def finish_run(summary: RunSummary, as_json: bool) -> NoReturn:
    status = _EXIT.get(summary.status, 3)
    shown = summary if as_json else dataclasses.replace(summary, message="")
    if as_json or status != 3 or summary.candidates:
        emit(shown, text.run_summary, as_json)
    going_on = f"\nTo go on: rewardsmith resume {shlex.quote(summary.run)}" if status == 3 else ""
    if summary.message:
        print(printable(summary.message + going_on), file=sys.stderr)
    raise typer.Exit(status)


def main_with_faults(app: typer.Typer) -> NoReturn:
    """Run a command, turning each kind of fault into one message and its exit status."""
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
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, handler)


def _interrupt(*_: object) -> NoReturn:
    _on_stop_signals(_leave_now)
    raise KeyboardInterrupt


def _leave_now(*_: object) -> NoReturn:
    """A second Ctrl-C skips the tidying up. That is safe: files are written atomically, and workers end with us."""
    _on_stop_signals(signal.SIG_IGN)
    # Not `print`, which the signal may have broken into.
    with suppress(OSError):
        os.write(1, _as_json("interrupted", _INTERRUPTED).encode())
        os.write(2, f"{_SHOW_CURSOR if os.isatty(2) else ''}{_INTERRUPTED}\n".encode())
    os._exit(130)


def _usage(error: Any) -> str:
    message, context = error.format_message(), getattr(error, "ctx", None)
    return message if message.startswith("Usage:") or not context else f"{message} See `{context.command_path} --help`."


def _fail(code: str, message: str, status: int) -> NoReturn:
    # A signal now would cut the report short or double it. Afterwards, one ends an exit that hangs.
    _on_stop_signals(signal.SIG_IGN)
    with suppress(OSError):  # The log may be on the disk that is full.
        print(printable(message), file=sys.stderr, flush=True)
    print(_as_json(code, message), end="", flush=True)
    _on_stop_signals(lambda *_: os._exit(status))
    sys.exit(status)


def _as_json(code: str, message: str) -> str:
    return json.dumps({"error": {"code": code, "message": message}}) + "\n" if "--json" in sys.argv[1:] else ""
