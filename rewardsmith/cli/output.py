"""Standard output and error, and turning errors and signals into one message and an exit status."""

import dataclasses
import json
import os
import re
import signal
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

import typer

from ..errors import RewardsmithError

_INTERRUPTED = "Interrupted. Finished work is kept, and `rewardsmith resume` goes on with a run."
# The progress bar hides it.
_SHOW_CURSOR = "\x1b[?25h\n"
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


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
