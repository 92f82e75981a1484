"""The review page, from which a person watches a run and steers it."""

import sys
from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from ..errors import InputError
from ..web.review import Api, ReviewPage
from . import feedback
from .inputs import StrPath
from .video import clips


def review(run: StrPath, *, port: int = 0, on_ready: Callable[[str], object] | None = None) -> None:
    """Serve a run's review page on loopback until interrupted. By default it takes any free port.

    `on_ready` gets the page's link, which is otherwise printed. Filming and further rounds run the run's code.
    """
    if missing := [name for name in ("fastapi", "uvicorn") if find_spec(name) is None]:
        message = f"The review page needs {' and '.join(missing)}. Run: pip install fastapi uvicorn"
        raise InputError("missing-extra", message)
    from ..web.server import serve

    page = ReviewPage(Path(run), Api(feedback.feedback, feedback.withdraw, feedback.prefer, feedback.require, clips))
    # Ctrl-C is the ordinary way to end it.
    with suppress(KeyboardInterrupt):
        serve(page, port, on_ready or _print_link)


def _print_link(link: str) -> None:
    print(f"Open {link}\nAnyone on this machine with that link can steer the run. Ctrl-C ends it.", file=sys.stderr)
