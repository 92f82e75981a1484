"""Serving the review page on loopback."""

import secrets
import socket
from collections.abc import Callable

import uvicorn

from ..core.errors import InputError
from .desk import Desk
from .routes import review_app

HOST = "127.0.0.1"


def serve(desk: Desk, port: int, announce: Callable[[str], object]) -> None:
    """Serve until interrupted. `announce` gets the link once it can be opened. Port 0 is any that is free."""
    token = secrets.token_urlsafe(24)
    # An access log would hold the token.
    config = uvicorn.Config(
        review_app(desk, token), log_config=None, access_log=False, ws="none", timeout_graceful_shutdown=2
    )
    with _listening(port) as listener:
        try:
            announce(f"http://{HOST}:{listener.getsockname()[1]}/?token={token}")
            uvicorn.Server(config).run([listener])
        finally:
            desk.close()


def _listening(port: int) -> socket.socket:
    if not 0 <= port <= 65535:
        raise InputError("bad-flag", f"--port is from 0 to 65535, not {port}.")
    try:
        return socket.create_server((HOST, port))
    except OSError as error:
        raise InputError("port-busy", f"Cannot listen on port {port}: {error.strerror}. Try another --port.") from None
