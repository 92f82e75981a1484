"""Serving the review page on loopback, to the person who started it and nobody else."""

import re
import secrets
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlencode

import uvicorn
from fastapi import Body, FastAPI, HTTPException, Request
from fastapi.responses import FileResponse, HTMLResponse, PlainTextResponse
from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..errors import InputError, RewardsmithError
from ..runs.clips import KINDS
from .render import Assets, render
from .review import ReviewPage

# Any port, since an SSH tunnel may use another. A rebound DNS name is what must not pass.
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")
Text = Annotated[str, Body(embed=True)]
HOST = "127.0.0.1"


class SecurityMiddleware:
    """Refuses a request without the token, or from another origin, and adds the security headers to every answer."""

    def __init__(self, app: ASGIApp, token: str, policy: str) -> None:
        self._app, self._token = app, token.encode()
        self._headers = {
            "Content-Security-Policy": policy,
            "Cross-Origin-Resource-Policy": "same-origin",
            "Referrer-Policy": "same-origin",
            "X-Content-Type-Options": "nosniff",
            "Cache-Control": "no-store",
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(self._headers)
            await send(message)

        refusal = None if scope["type"] == "lifespan" else self._refusal(HTTPConnection(scope))
        await (PlainTextResponse(refusal, 403) if refusal else self._app)(scope, receive, send_with_headers)

    def _refusal(self, request: HTTPConnection) -> str | None:
        host = request.headers.get("host", "")
        if not _LOOPBACK.fullmatch(host):
            return "This page answers only at 127.0.0.1 or localhost."
        if request.headers.get("origin", f"http://{host}") != f"http://{host}":
            return "Requests from other sites are refused."
        # The token is no cookie, as a browser would give that to every other port of this host.
        if not secrets.compare_digest(request.query_params.get("token", "").encode(), self._token):
            return "The token is missing or wrong. Open the link that `rewardsmith review` printed."
        return None


def review_app(page: ReviewPage, token: str) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        # After SIGTERM, the server ends the process before its caller can tidy up.
        page.close()

    async def explain(_: Request, error: Exception) -> PlainTextResponse:
        return PlainTextResponse(str(error).encode(errors="replace"), 400)

    assets = Assets.named("review.css", "in_step.js", "review.js")
    app = FastAPI(lifespan=lifespan, openapi_url=None, exception_handlers={RewardsmithError: explain, OSError: explain})
    app.add_middleware(SecurityMiddleware, token=token, policy=assets.policy(served=True))

    def video_url(video: Path) -> str:
        return "video?" + urlencode({"id": video.parent.name, "name": video.name, "token": token})

    @app.get("/")
    def index() -> HTMLResponse:
        return HTMLResponse(render("review.html.j2", assets=assets, name=page.path.name, kinds=KINDS))

    @app.get("/state")
    def state() -> dict[str, Any]:
        return page.state()

    @app.post("/pane")
    def pane(id: Text, again: Annotated[bool, Body()] = False) -> dict[str, Any]:
        return page.pane(id, video_url, again)

    @app.get("/video")
    def video(id: str, name: str) -> FileResponse:
        if (path := page.video(id, name)) is None:
            raise HTTPException(404)
        return FileResponse(path, media_type="video/mp4")

    @app.post("/prefer")
    def prefer(better: Text, worse: Text) -> None:
        page.api.prefer(page.path, better, worse)

    @app.post("/choices/{id}/withdraw")
    def withdraw_preference(id: int) -> None:
        page.api.withdraw_preference(page.path, id)

    @app.post("/styles/{figure}")
    def require_less(figure: str) -> None:
        page.require_less(figure)

    @app.post("/remarks")
    def remark(text: Text) -> None:
        page.api.feedback(page.path, text)

    @app.post("/remarks/{id}/withdraw")
    def withdraw(id: int) -> None:
        page.api.withdraw(page.path, id)

    @app.post("/remarks/{id}/{step}")
    def require(id: int, step: Literal["draft", "approve"]) -> None:
        page.require(id, approve=step == "approve")

    @app.post("/next-round")
    def next_round() -> None:
        page.resume(another_round=True)

    @app.post("/confirm")
    def confirm() -> None:
        page.resume(another_round=False)

    @app.post("/stop")
    def stop() -> None:
        page.resumer.stop()

    return app


def serve(page: ReviewPage, port: int, announce: Callable[[str], object]) -> None:
    """Serve until interrupted. `announce` gets the link once it can be opened. Port 0 is any that is free."""
    token = secrets.token_urlsafe(24)
    # An access log would hold the token.
    config = uvicorn.Config(
        review_app(page, token), log_config=None, access_log=False, ws="none", timeout_graceful_shutdown=2
    )
    with _listening(port) as listener:
        try:
            announce(f"http://{HOST}:{listener.getsockname()[1]}/?token={token}")
            uvicorn.Server(config).run([listener])
        finally:
            page.close()


def _listening(port: int) -> socket.socket:
    if not 0 <= port <= 65535:
        raise InputError("bad-flag", f"--port is from 0 to 65535, not {port}.")
    try:
        return socket.create_server((HOST, port))
    except OSError as error:
        raise InputError("port-busy", f"Cannot listen on port {port}: {error.strerror}. Try another --port.") from None
