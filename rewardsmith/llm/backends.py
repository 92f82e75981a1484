"""Where a reply comes from: a model's API, a person who saves it to a file, or the replay of earlier replies.

Each backend's `answer` puts the reply in the store, from which the caller reads it.
"""

import re
import threading
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path

from ..errors import InputError, Paused
from ..files import read_text
from ..task.settings import LlmSettings
from .cost import Budget, Prices, RateLimiter, Reservation, SharedLimits, charged
from .provider import PICTURE_TOKENS, Completion, Endpoint, Message, Provider, Reply, Request, find_endpoint
from .store import Store

# English runs at four or five characters a token, and code at fewer.
MOST_CHARACTERS_A_TOKEN = 7
SHORTEST_JUDGED_PROMPT = 500
FRAMING_TOKENS_A_MESSAGE = 32
# How the key of a call for a guide begins. The number of the attempt follows.
GUIDE_KEY = "guide-a"


class Api:
    """Reserves the budget, sends the request, prices the reply and stores it. Several threads call `answer` at once."""

    def __init__(
        self, model: str, store: Store, settings: LlmSettings, max_usd: float | None, shared: SharedLimits | None
    ) -> None:
        self._model = model
        self._store = store
        self._settings = settings
        self._endpoint = find_endpoint(model)
        self._prices = Prices(self._endpoint, settings)
        self._budgets = [] if max_usd is None else [Budget(max_usd, charged(store.folder))]
        self._budgets += [shared.budget] if shared and shared.budget else []
        self._limiter = shared.rate_limiters[self._endpoint.provider] if shared else None
        self._provider: Provider | None = None
        self._connecting = threading.Lock()
        self._stopped = threading.Event()

    def answer(self, request: Request) -> None:
        if self._budgets:
            self._prices.require()
        with self._limiter.slots if self._limiter else nullcontext():
            self._send_within_budgets(request)

    def stop(self) -> None:
        """Send nothing more, not even the calls that are waiting for the budget."""
        self._stopped.set()

    def close(self) -> None:
        if self._provider is not None:
            self._provider.close()

    def _send_within_budgets(self, request: Request) -> None:
        held: list[Reservation] = []
        max_tokens, paid = self._settings.max_output_tokens, 0.0
        try:
            for budget in self._budgets:
                held.append(budget.reserve(lambda tokens: self._worst_case(request, tokens) or 0.0, max_tokens))
                max_tokens = held[-1].max_tokens
            reply = self._send(request, max_tokens)
            paid = held[-1].usd if held and reply.usd is None else reply.usd or 0.0
        finally:
            for budget, reservation in zip(self._budgets, held, strict=False):
                budget.release(reservation, paid)

    def _send(self, request: Request, max_tokens: int) -> Reply:
        provider = self._connect()
        if self._stopped.is_set():
            raise not_sent()
        self._store.save_prompt(request)
        # Asked first, as it loads the price table: a kill between a reply's arrival and its storing loses the reply.
        at_most = self._worst_case(request, max_tokens)
        with self._store.room_for(request.key, max_tokens):
            completion = provider.complete(request.messages, max_tokens)
            reply = Reply(
                # JSON can carry half of a surrogate pair, which no UTF-8 file can hold.
                text=self._endpoint.mask(completion.text).encode(errors="replace").decode(),
                complete=not completion.flaw,
                input_tokens=completion.usage.input,
                output_tokens=completion.usage.output,
                usd=self._prices.cost(completion.usage),
                warnings=self._warnings(request, completion, max_tokens),
            )
            notes = {"usd_at_most": at_most} if reply.usd is None else {}
            self._store.save_reply(request.key, self._model, reply, **notes)
        return reply

    def _connect(self) -> Provider:
        with self._connecting:
            if self._provider is None:
                self._provider = _provider(self._endpoint, self._settings, self._limiter)
            return self._provider

    def _worst_case(self, request: Request, max_tokens: int) -> float | None:
        """No tokeniser makes more than one token of a byte, so bytes bound the prompt for any model."""
        sizes = (len(message.text.encode()) + FRAMING_TOKENS_A_MESSAGE for message in request.messages)
        pictures = sum(len(message.images) for message in request.messages)
        return self._prices.at_most(sum(sizes) + pictures * PICTURE_TOKENS, max_tokens)

    def _warnings(self, request: Request, completion: Completion, max_tokens: int) -> tuple[str, ...]:
        warnings = [*completion.warnings, _context_warning(request.messages, completion.usage.input)]
        if completion.flaw:
            warnings.append(f"The reply is not whole: {completion.flaw}.")
            if max_tokens < self._settings.max_output_tokens:
                warnings.append(f"To stay within --max-usd, its output limit was lowered to {max_tokens:,} tokens.")
        return tuple(filter(None, warnings))


def not_sent() -> Paused:
    return Paused("not-sent", "The run stopped before this model call was sent. Resume it.", status="interrupted")


def _provider(endpoint: Endpoint, settings: LlmSettings, limiter: RateLimiter | None) -> Provider:
    # Each SDK takes about a second to import.
    client: Callable[..., Provider]
    if endpoint.provider == "anthropic":
        from .anthropic_messages import AnthropicMessages as client
    else:
        from .openai_chat import OpenAIChat as client
    try:
        return client(endpoint, settings, limiter)
    except Exception as error:
        # The SDKs' HTTP client reads these variables when it is made. Their values may hold a password.
        raise InputError(
            "bad-network",
            f"Cannot set up a connection to {endpoint.address} ({type(error).__name__}). Check HTTPS_PROXY, "
            "HTTP_PROXY, ALL_PROXY, NO_PROXY and SSL_CERT_FILE. A SOCKS proxy needs: pip install socksio",
        ) from None


def _context_warning(messages: Sequence[Message], tokens: int | None) -> str:
    """Local servers drop the part of a prompt that does not fit, and only their count shows it."""
    characters = sum(len(" ".join(message.text.split())) for message in messages)
    if tokens is None or characters < SHORTEST_JUDGED_PROMPT or characters <= tokens * MOST_CHARACTERS_A_TOKEN:
        return ""
    return (
        f"The server counted {tokens:,} prompt tokens, but about {characters // 4:,} were sent, so the context was "
        "probably cut. Raise the server's context length (OLLAMA_CONTEXT_LENGTH for Ollama)."
    )


class Manual:
    """Writes the prompt, and takes the reply from the file beside it."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._awaited: dict[str, list[Path]] = {}
        # One error for every unanswered call, so that whichever is raised lists them all, later ones included.
        self._pause = Paused("waiting", "", status="waiting")

    def answer(self, request: Request) -> None:
        """Store the reply to `request` if it is there, and pause if not."""
        self._store.save_prompt(request)
        path = self._store.reply_path(request.key)
        text = read_text(path, "reply") if path.exists() else ""
        self._note(request, awaited=not text.strip())
        if not text.strip():
            raise self._pause.with_traceback(None)
        self._store.save_record(request.key, "manual", Reply(text, usd=0.0))

    def _note(self, request: Request, awaited: bool) -> None:
        self._awaited.pop(request.key, None)
        if awaited:
            self._awaited[request.key] = self._store.image_paths(request)
        files = "".join(map(self._files, self._awaited))
        self._pause.message = (
            f"Waiting for replies. Paste each prompt into a new chat, and save the whole answer as its reply file:\n"
            f"{files}\nThen resume the run, or give the same command again."
        )
        self._pause.args = (self._pause.code, self._pause.message)

    def _files(self, key: str) -> str:
        images = "".join(f"  attach: {path}\n" for path in self._awaited[key])
        reply = self._store.reply_path(key)
        # Notepad and TextEdit add an ending of their own, which the file manager then hides.
        advice = "is not read: save it as plain text, under the name above."
        misnamed = "".join(f"  {path.name} {advice}\n" for path in reply.parent.glob(f"{reply.name}.*"))
        return f"\n  prompt: {self._store.prompt_path(key)}\n{images}  reply:  {reply}\n{misnamed}"


class Replay:
    """Copies one existing reply into the run for each request."""

    def __init__(self, model: str, store: Store) -> None:
        self._model = model
        self._store = store
        self._source = Store(reply_folder(Path(model.partition("/")[2])))
        self._by_key = any(self._source.folder.glob("*.reply.md"))
        # Each record names its file, so a resumed run goes on where it stopped.
        self._used = {record.get("source") for record in store.records() if record.get("model") == model}

    def answer(self, request: Request) -> None:
        """Store the reply to `request`, or the fact that an optional one has none."""
        path = self._path(request.key)
        reply = None if path is None else self._read(request.key, path)
        if path is not None and reply is not None:
            self._store.save_prompt(request)
            self._store.save_reply(request.key, self._model, reply, source=path.name)
            self._used.add(path.name)
        elif request.optional:
            self._store.save_unanswered(request.key, self._model)
        else:
            wanted = "another .md file" if path is None else path.name
            raise Paused(
                "replay-exhausted",
                f"{self._source.folder} has no reply left for call {request.key}. "
                f"Add {wanted} to it and resume, or resume with another --model.",
            )

    def has(self, key: str) -> bool:
        return (path := self._path(key)) is not None and self._read(key, path) is not None

    def _path(self, key: str) -> Path | None:
        """Files without keys are given out in two queues, so that a guide never takes another call's reply."""
        if self._by_key:
            return self._source.reply_path(key)
        unused = (path for path in _reply_files(self._source.folder) if path.name not in self._used)
        return next((path for path in unused if _is_guide(path) == key.startswith(GUIDE_KEY)), None)

    def _read(self, key: str, path: Path) -> Reply | None:
        if self._by_key and self._source.has(key):
            earlier = self._source.load(key)
            return earlier and Reply(earlier.text, earlier.complete, usd=0.0, warnings=earlier.warnings)
        if not path.exists():
            return None
        text = read_text(path, "reply")
        # A blank file under a key is one that a person had yet to fill in.
        return None if self._by_key and not text.strip() else Reply(text, usd=0.0)


def _is_guide(path: Path) -> bool:
    """Whether a reply defines `guide`. One that also defines `reward` must have the word in its file's name."""
    try:
        defined = re.findall(rb"\bdef[ \t]+(guide|reward)[ \t]*\(", path.read_bytes())
    except OSError:
        return False  # The call whose turn it is names the fault.
    return b"guide" in defined and (b"reward" not in defined or "guide" in path.stem.lower())


def reply_folder(path: Path) -> Path:
    """The folder that holds the replies of `replay/PATH`."""
    if not path.is_dir():
        state = "is not a folder" if path.exists() else "does not exist"
        raise InputError("no-replay", f"The replay folder {path} {state}. Name a run, or a folder of .md replies.")
    folder = path / "calls" if (path / "calls").is_dir() else path
    if not _reply_files(folder):
        raise InputError("no-replay", f"{folder} holds no replies. Name a run that called a model, or add .md files.")
    return folder


def _reply_files(folder: Path) -> list[Path]:
    files = (path for path in folder.glob("[!.]*.md") if path.is_file())
    replies = (path for path in files if not path.name.endswith(".prompt.md") and path.name != "README.md")
    return sorted(replies, key=lambda path: (_natural(path.stem), path.name))


def _natural(name: str) -> list[str | int]:
    """A sort key that puts 2 before 10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name))]
