"""The review page's HTTP routes."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import APIRouter, Body, FastAPI, HTTPException, Request
from fastapi.responses import FileResponse, HTMLResponse, PlainTextResponse

from ..core.errors import RewardsmithError
from ..runs.clips import KINDS
from .desk import Desk
from .frame import Assets, render
from .guard import Guard

Text = Annotated[str, Body(embed=True)]


def review_app(desk: Desk, token: str) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        # After SIGTERM, the server ends the process before its caller can tidy up.
        desk.close()

    async def explain(_: Request, error: Exception) -> PlainTextResponse:
        return PlainTextResponse(str(error).encode(errors="replace"), 400)

    assets = Assets.named("review.css", "review.js")
    app = FastAPI(lifespan=lifespan, openapi_url=None, exception_handlers={RewardsmithError: explain, OSError: explain})
    app.add_middleware(Guard, token=token, policy=assets.policy(served=True))
    app.include_router(_showing(desk, token, assets))
    app.include_router(_steering(desk))
    return app


def _showing(desk: Desk, token: str, assets: Assets) -> APIRouter:
    routes = APIRouter()

    def address(video: Path) -> str:
        return "video?" + urlencode({"id": video.parent.name, "name": video.name, "token": token})

    @routes.get("/")
    def page() -> HTMLResponse:
        return HTMLResponse(render("review.html.j2", assets=assets, name=desk.path.name, kinds=KINDS))

    @routes.get("/state")
    def state() -> dict[str, Any]:
        return desk.state()

    @routes.post("/pane")
    def pane(id: Text, again: Annotated[bool, Body()] = False) -> dict[str, Any]:
        return desk.pane(id, address, again)

    @routes.get("/video")
    def video(id: str, name: str) -> FileResponse:
        if (path := desk.video(id, name)) is None:
            raise HTTPException(404)
        return FileResponse(path, media_type="video/mp4")

    return routes


def _steering(desk: Desk) -> APIRouter:
    routes = APIRouter()

    @routes.post("/prefer")
    def prefer(better: Text, worse: Text) -> None:
        desk.prefer(better, worse)

    @routes.post("/remarks")
    def remark(text: Text) -> None:
        desk.remark(text)

    @routes.post("/remarks/{id}/withdraw")
    def withdraw(id: int) -> None:
        desk.withdraw(id)

    @routes.post("/remarks/{id}/draft")
    def draft(id: int) -> None:
        desk.require(id, approve=False)

    @routes.post("/remarks/{id}/approve")
    def approve(id: int) -> None:
        desk.require(id, approve=True)

    @routes.post("/next-round")
    def next_round() -> None:
        desk.go_on(another_round=True)

    @routes.post("/confirm")
    def confirm() -> None:
        desk.go_on(another_round=False)

    @routes.post("/stop")
    def stop() -> None:
        desk.resumer.stop()

    return routes
