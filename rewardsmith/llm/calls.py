"""The one way to call a model: side by side, within a budget, and never twice for the same key."""

import threading
from collections.abc import Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import TracebackType
from typing import Self

from ..core.errors import InputError, Paused
from ..core.task import LlmSettings
from .choose import split_model
from .commons import Commons
from .manual import Manual
from .model import Reply, Request
from .pool import Pool, fulfil
from .replay import Replay
from .served import Served, not_sent
from .store import Store

# After Ctrl-C: time for a reply that has just arrived to reach the disk.
GRACE_SECONDS = 1.0


class Calls:
    """The calls of one run, stored in `folder`. `model` is a name that `check_model` returned.

    With `commons`, the calls also keep to the budget and the gates that they share with other runs.
    """

    def __init__(
        self, model: str, folder: Path, settings: LlmSettings, max_usd: float | None, commons: Commons | None = None
    ) -> None:
        self._model = model
        self._commons = commons
        self._store = Store(folder.absolute())
        self._settings = settings
        self._max_usd = max_usd
        self._source: Manual | Replay | Served | None = None
        self._pool: Pool[Reply | None] = Pool(settings.parallel)
        self._in_flight: dict[str, Future[Reply | None]] = {}
        self._lock = threading.RLock()
        self._closed = self._abandoned = False

    def __enter__(self) -> Self:
        if self._commons:
            self._commons.join(self._abandon)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        """Finish what was asked; after an error, only what is in flight; after Ctrl-C, hardly anything."""
        try:
            if error is None:
                self._wait()
        finally:
            self._stop()
        if isinstance(error, Exception):
            self._wait()
        idle = self._pool.wait(GRACE_SECONDS)
        if self._commons:
            self._commons.leave(self._abandon)
        if idle and isinstance(self._source, Served):
            self._source.close()

    def ask(self, requests: Sequence[Request]) -> list[Future[Reply | None]]:
        """One future for each request, at once. It gives None for an optional request that has no reply."""
        with self._lock:
            return [self._start(request) for request in requests]

    def _start(self, request: Request) -> Future[Reply | None]:
        if (running := self._in_flight.get(request.key)) and not running.done():
            return running
        future: Future[Reply | None] = Future()
        if self._store.has(request.key):
            fulfil(future, partial(self._load, request.key))
        elif self._closed:
            future.set_exception(not_sent())
        elif self._model.partition("/")[0] in ("manual", "replay"):
            # Files are served here and now, so that their order is the order of the requests.
            fulfil(future, partial(self._answer, request))
        else:
            future = self._in_flight[request.key] = self._pool.submit(partial(self._answer_or_halt, request))
        return future

    def _answer(self, request: Request) -> Reply | None:
        self._open().answer(request)
        # Read back, so that a first run and a resumed one see the very same text.
        return self._load(request.key)

    def _load(self, key: str) -> Reply | None:
        self._store.settle(key)
        return self._store.load(key)

    def _answer_or_halt(self, request: Request) -> Reply | None:
        try:
            return self._answer(request)
        except Exception as error:
            # A bad key or an outage would meet every queued call too. A shorter prompt may still fit the budget.
            if not (isinstance(error, Paused) and error.status == "over-budget"):
                self._pool.fail_queued(error)
            raise

    def _open(self) -> Manual | Replay | Served:
        """Made on first use, so that a run whose calls are all stored needs no key and no replay folder."""
        with self._lock:
            if self._closed:
                raise not_sent()
            if self._source is None:
                self._source = self._make_source()
            return self._source

    def _make_source(self) -> Manual | Replay | Served:
        provider, _ = split_model(self._model)
        if provider == "builtin":
            raise InputError("no-model", "This step needs a language model, and `builtin` is none. Choose a --model.")
        if provider == "manual":
            return Manual(self._store)
        if provider == "replay":
            return Replay(self._model, self._store)
        return Served(self._model, self._store, self._settings, self._max_usd, self._commons)

    def _wait(self) -> None:
        while not (self._abandoned or self._pool.wait(0.1)):
            pass

    def _abandon(self) -> None:
        """Wake whoever waits for a reply. One that still arrives is stored."""
        self._abandoned = True
        self._stop()
        for future in list(self._in_flight.values()):
            with suppress(InvalidStateError):
                future.set_exception(not_sent())

    def _stop(self) -> None:
        with self._lock:
            self._closed = True
            if isinstance(self._source, Served):
                self._source.stop()
        self._pool.fail_queued(not_sent())
