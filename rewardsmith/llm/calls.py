"""The one way to call a model: choose it, then ask side by side, within a budget, and never twice for one key.

`ThreadPoolExecutor` joins its threads when the interpreter exits, so Ctrl-C would wait for the slowest
reply. These are daemons.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import TracebackType
from typing import Generic, Self, TypeVar

from ..errors import InputError, Paused, suggest
from ..task.settings import LlmSettings
from .client import Served, not_sent
from .cost import Commons, Prices
from .model import Reply, Request
from .offline import Manual, Replay, reply_folder
from .provider import KEY_VARIABLES, find_endpoint, setting
from .store import Store

# Each provider, with what follows its slash.
PROVIDERS = {"openai": "NAME", "anthropic": "NAME", "ollama": "NAME", "replay": "PATH", "manual": "", "builtin": ""}
# The newest mid-priced models that the price table knows, so that --max-usd works with no set-up.
DEFAULTS = {"openai": "gpt-6.2-sol", "anthropic": "claude-sonnet-5-5"}
FAMILIES = {"gpt": "openai", "claude": "anthropic"}
T = TypeVar("T")
# After Ctrl-C: time for a reply that has just arrived to reach the disk.
GRACE_SECONDS = 1.0


def default_model() -> tuple[str, str]:
    """The model to use when none is named, and a sentence that says why."""
    for provider, name in DEFAULTS.items():
        if setting(KEY_VARIABLES[provider]):
            return f"{provider}/{name}", f"Using {provider}/{name} because {KEY_VARIABLES[provider]} is set."
    keys = " nor ".join(KEY_VARIABLES.values())
    return "builtin", f"Using builtin, which needs no language model, because neither {keys} is set."


def check_model(name: str, settings: LlmSettings, max_usd: float | None) -> str:
    """The canonical form of `name`, or an `InputError` if it cannot work. Nothing is sent."""
    if max_usd is not None and not max_usd >= 0:
        raise InputError("bad-budget", f"--max-usd must be 0 or more, not {max_usd}.")
    provider, rest = split_model(name)
    if provider == "replay":
        path = _replay_path(rest)
        reply_folder(path)
        return f"replay/{path}"
    if not rest:
        return provider
    model = f"{provider}/{rest}"
    endpoint = find_endpoint(model)
    if max_usd is not None:
        Prices(endpoint, settings).require()
    return model


def split_model(name: str) -> tuple[str, str]:
    """A model's provider, and what follows it."""
    given, _, rest = name.strip().partition("/")
    provider = given.lower()
    if provider not in PROVIDERS:
        raise InputError("unknown-provider", f"`{name}` names no model provider. {_advice(provider, name)}")
    if bool(rest) != bool(PROVIDERS[provider]):
        raise InputError("bad-model", f"`{name}` is not a model. Write it as `{_form(provider)}`.")
    return provider, rest


def _replay_path(text: str) -> Path:
    try:
        return Path(text).expanduser().resolve()
    except (RuntimeError, OSError, ValueError) as error:
        raise InputError("no-replay", f"Cannot find the replay folder {text}: {error}") from None


def _form(provider: str) -> str:
    return f"{provider}/{PROVIDERS[provider]}".rstrip("/")


def _advice(provider: str, name: str) -> str:
    forms = f"The forms are: {', '.join(map(_form, PROVIDERS))}."
    if (maker := FAMILIES.get(provider.partition("-")[0])) and "/" not in name:
        return f"Did you mean `{maker}/{name}`? {forms}"
    nearest = suggest(provider, PROVIDERS)
    return f"{nearest} {forms}" if nearest.endswith("?") else forms


def fulfil(future: Future[T], work: Callable[[], T]) -> None:
    """Do `work` now and put its outcome in `future`, unless that was cancelled."""
    if not future.set_running_or_notify_cancel():
        return
    with suppress(InvalidStateError):  # Whoever waited has given up.
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)


class Pool(Generic[T]):
    """Runs work in the order given, at most `size` pieces at a time."""

    def __init__(self, size: int) -> None:
        self._size = max(1, size)
        self._queue: deque[tuple[Future[T], Callable[[], T]]] = deque()
        self._workers = 0
        self._changed = threading.Condition()

    def submit(self, work: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        with self._changed:
            self._queue.append((future, work))
            if self._workers < self._size:
                threading.Thread(target=self._work, name="rewardsmith-llm", daemon=True).start()
                self._workers += 1
        return future

    def fail_queued(self, error: Exception) -> None:
        """End all work that has not started with `error`."""
        with self._changed:
            queued, self._queue = self._queue, deque()
        for future, _ in queued:
            if future.set_running_or_notify_cancel():
                future.set_exception(error)

    def wait(self, seconds: float = float("inf")) -> bool:
        """Whether all work ended in time."""
        deadline = time.monotonic() + seconds
        with self._changed:
            while self._workers and time.monotonic() < deadline:
                self._changed.wait(0.1)  # On Windows, Ctrl-C cannot break into a wait.
            return not self._workers

    def _work(self) -> None:
        while True:
            with self._changed:
                if not self._queue:
                    self._workers -= 1
                    self._changed.notify_all()
                    return
                future, work = self._queue.popleft()
            fulfil(future, work)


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
        self._abandon()  # A thread that still waits for a reply would keep the interpreter from exiting.
        if self._commons:
            self._commons.leave(self._abandon)
        if idle and isinstance(self._source, Served):
            self._source.close()

    @property
    def offline(self) -> bool:
        """Whether replies come from files. A replay may give them out in the order of asking."""
        return self._model.partition("/")[0] in ("manual", "replay")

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
        elif self.offline:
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
