"""Standard output, faults and exit statuses."""

import dataclasses
import json
import re
import shlex
import signal
import sys
import traceback
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

import typer

from ..core.errors import RewardsmithError
from ..runs.summary import RunSummary
from . import text

T = TypeVar("T")

_EXIT = {"finished": 0, "no-signal": 1, "failed": 1}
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
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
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
        _fail("interrupted", "Interrupted. Finished work is kept, and `rewardsmith resume` goes on with a run.", 130)
    sys.exit(status)


def _usage(error: Any) -> str:
    message, context = error.format_message(), getattr(error, "ctx", None)
    return message if message.startswith("Usage:") or not context else f"{message} See `{context.command_path} --help`."


def _fail(code: str, message: str, status: int) -> NoReturn:
    print(printable(message), file=sys.stderr)
    if "--json" in sys.argv[1:]:
        print(json.dumps({"error": {"code": code, "message": message}}))
    sys.exit(status)
