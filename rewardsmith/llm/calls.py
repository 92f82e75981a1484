"""The one way to call a model: choose it, then ask side by side, within a budget, and never twice for one key."""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError, wait
from contextlib import suppress
from pathlib import Path
from typing import Self

from ..errors import InputError, Paused, suggest
from ..task.method import WITHOUT_CALLS
from ..task.settings import LlmSettings
from ..waiting import result_of
from .cost import Prices, SharedLimits
from .endpoint import KEY_VARIABLES, URL_VARIABLES, find_endpoint, key_variable
from .hosted import Api
from .offline import Manual, Replay, reply_folder
from .provider import Message, Reply, Request
from .retrying import not_sent
from .store import Store

# Each provider, with what follows its slash.
PROVIDERS = {**dict.fromkeys(URL_VARIABLES, "NAME"), "replay": "PATH", "manual": "", "builtin": "", "agent": ""}
# The newest mid-priced models that the price table knows, so that --max-usd works with no set-up.
DEFAULTS = {"openai": "gpt-6.2-sol", "anthropic": "claude-sonnet-5-5"}
FAMILIES = {"gpt": "openai", "claude": "anthropic"}
# After Ctrl-C: time for a reply that has just arrived to reach the disk.
GRACE_SECONDS = 1.0


def default_model() -> tuple[str, str]:
    """The model to use when none is named, and a sentence that says why."""
    for provider, name in DEFAULTS.items():
        if variable := key_variable(provider):
            return f"{provider}/{name}", f"Using {provider}/{name} because {variable} is set."
    keys = " nor ".join(KEY_VARIABLES[provider][0] for provider in DEFAULTS)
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


class Calls:
    """The calls of one run, stored in `folder`. `model` is a name that `check_model` returned. `say` hears of waits.

    Each call has a daemon thread. `ThreadPoolExecutor` joins its threads when the interpreter exits, so Ctrl-C would
    wait for the slowest reply.
    """

    def __init__(
        self,
        model: str,
        folder: Path,
        settings: LlmSettings,
        max_usd: float | None,
        shared: SharedLimits | None = None,
        say: Callable[[str], None] = lambda _: None,
    ) -> None:
        self._say = say
        self._model, self._settings, self._max_usd, self._shared = model, settings, max_usd, shared
        self._store = Store(folder.absolute())
        self._slots = threading.Semaphore(settings.parallel)
        # This guards everything below.
        self._lock = threading.RLock()
        self._backend: Api | Manual | Replay | None = None
        self._queue: deque[tuple[Request, Future[Reply | None]]] = deque()
        self._futures: dict[str, Future[Reply | None]] = {}
        self._threads: list[threading.Thread] = []
        self._closed = False

    def __enter__(self) -> Self:
        if self._shared:
            self._shared.stopped.add_done_callback(lambda _: self._abandon())
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        """Finish what was asked; after an error, only what is in flight; after Ctrl-C, hardly anything."""
        try:
            if error is not None:
                self._stop()
            if error is None or isinstance(error, Exception):
                while wait(list(self._futures.values()), 0.1).not_done:  # On Windows, Ctrl-C cannot break a wait.
                    pass
        finally:
            self._abandon()
            deadline = time.monotonic() + GRACE_SECONDS
            for thread in self._threads:
                thread.join(max(0.0, deadline - time.monotonic()))
        if isinstance(self._backend, Api) and not any(thread.is_alive() for thread in self._threads):
            self._backend.close()

    @property
    def offline(self) -> bool:
        """Whether replies come from files. A replay may give them out in the order of asking."""
        return self._model.partition("/")[0] in ("manual", "replay")

    def has(self, key: str) -> bool:
        """Whether the call has been made."""
        return self._store.has(key)

    def replay_lacks(self, key: str) -> bool:
        """Whether the model is a replay that has no reply for this call."""
        backend = self._open_backend() if self._model.startswith("replay/") else None
        return isinstance(backend, Replay) and not backend.has(key)

    def ask(self, requests: Sequence[Request]) -> list[Future[Reply | None]]:
        """One future for each request, at once. It gives None for an optional request that has no reply."""
        with self._lock:
            return [self._start(request) for request in requests]

    def reply(self, key: str, *messages: Message, optional: bool = False) -> Reply | None:
        """Ask once, and wait."""
        return result_of(self.ask([Request(key, messages, optional)])[0])

    def _start(self, request: Request) -> Future[Reply | None]:
        if (running := self._futures.get(request.key)) and not running.done():
            return running
        future: Future[Reply | None] = Future()
        if self.offline or self._closed or self._store.has(request.key):
            # Files are read here and now, so that their order is the order of the requests.
            _complete(future, self._answer, request)
        else:
            self._futures[request.key] = future
            self._queue.append((request, future))
            thread = threading.Thread(target=self._send_next, name="rewardsmith-llm", daemon=True)
            thread.start()
            self._threads.append(thread)
        return future

    def _send_next(self) -> None:
        """The oldest call that waits, so that calls leave in the order of asking whichever thread gets a slot."""
        with self._slots:
            with self._lock:
                if not self._queue:
                    return
                request, future = self._queue.popleft()
                if not future.set_running_or_notify_cancel():
                    return
            _complete(future, self._answer_or_halt, request)

    def _answer_or_halt(self, request: Request) -> Reply | None:
        try:
            return self._answer(request)
        except Exception as error:
            # A bad key or an outage would meet every queued call too. A shorter prompt may still fit the budget.
            if not (isinstance(error, Paused) and error.status == "over-budget"):
                self._fail_queued(error)
            raise

    def _answer(self, request: Request) -> Reply | None:
        if not self._store.has(request.key):
            self._open_backend().answer(request)
        # Read back, so that a first run and a resumed one see the very same text.
        self._store.finalize(request.key)
        return self._store.load(request.key)

    def _open_backend(self) -> Api | Manual | Replay:
        """Made on first use, so that a run whose calls are all stored needs no key and no replay folder."""
        with self._lock:
            if self._closed:
                raise not_sent()
            self._backend = self._backend or self._make_backend()
            return self._backend

    def _make_backend(self) -> Api | Manual | Replay:
        provider, _ = split_model(self._model)
        if provider in WITHOUT_CALLS:
            raise InputError("no-model", "This step needs a language model, and `builtin` is none. Choose a --model.")
        if provider == "manual":
            return Manual(self._store)
        if provider == "replay":
            return Replay(self._model, self._store)
        return Api(self._model, self._store, self._settings, self._max_usd, self._shared, self._say)

    def _fail_queued(self, error: Exception) -> None:
        with self._lock:
            while self._queue:
                _, future = self._queue.popleft()
                if future.set_running_or_notify_cancel():
                    future.set_exception(error)

    def _stop(self) -> None:
        """Send nothing more."""
        with self._lock:
            self._closed = True
            if isinstance(self._backend, Api):
                self._backend.stop()
        self._fail_queued(not_sent())

    def _abandon(self) -> None:
        """Also wake whoever waits for a reply. One that still arrives is stored."""
        self._stop()
        for future in self._futures.values():
            with suppress(InvalidStateError):
                future.set_exception(not_sent())


def _complete(future: Future[Reply | None], answer: Callable[[Request], Reply | None], request: Request) -> None:
    with suppress(InvalidStateError):  # The future was abandoned.
        try:
            future.set_result(answer(request))
        except Exception as error:
            future.set_exception(error)
