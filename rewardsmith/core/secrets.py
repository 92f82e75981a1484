"""Finding keys, tokens and passwords in a user's files and `env_kwargs`, so that they are never stored."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import PurePath
from typing import Any

from .fields import identifier
from .task import Secrets, Task

REMOVED = "REMOVED"
# How the variable that stands in for a secret in `env_kwargs` begins.
WITHHELD = "REWARDSMITH_KWARG_"

_SURE_NAME = re.compile(
    r"(passw(or)?d|passphrase|secret|credentials?|authorization|(^|_)(pwd|pass)"
    r"|(api|access|private|secret|licen[cs]e|auth|app|subscription)_?key)s?$"
)
_TOKEN_NAME = re.compile(r"(token|(^|_)(auth|bearer|cookie))$")
_KEY_NAME = re.compile(r"(^|_)(key|pat)$")
# A file, the name of a variable, or a blank to fill in.
_NO_SECRET = re.compile(r"[\w./~\\-]+\.[a-z]{2,4}|[A-Z]+(_[A-Z]+)+|[<\[{$%].*|.*REMOVED.*|None|null|true|false")
_BY_SHAPE = re.compile(
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----(?P<pem>[^-]+)"
    r"|://[^/\s:@]{0,200}:(?P<url>[^/\s@{$%][^/\s@]{0,200})@"
    r"|[?&](?i:token|access_token|api_?key|key|password|secret)=(?P<query>[\w.~+-]{6,})"
    r"|\bBearer (?P<bearer>[\w.~+/=-]{12,})"
    r"|\b(?P<known>(?:sk-|sk_live_|github_pat_|glpat-|xox[abp]-|AIza)[\w-]{16,}|(?:hf_|gh[pousr]_|AKIA)[A-Za-z0-9]{16,}"
    r"|eyJ[\w-]{10,}\.[\w-]{10,}\.[\w-]{10,})"
)
# These start at the telling end of a name, which keeps a search through a large table quick.
_NAME_END = r"(?i:passw(?:or)?d|passphrase|secret|credential|authorization|pwd|pass|key|token|auth|bearer|cookie|pat)s?"
_QUOTED = re.compile(
    rf"""{_NAME_END}(?P<end>)(?:["']\]?\s{{0,9}}[:=,]|(?:: ?[\w |\[\]]{{1,30}})? {{0,40}}=| {{0,40}}:)\s{{0,40}}"""
    r"""\(?\s{0,40}[rbuRBU]?(?P<quote>["'])(?P=quote){0,2}(?P<value>(?:(?!(?P=quote))[^\n]){1,4000})(?P=quote)"""
)
_BARE = re.compile(rf"""{_NAME_END}(?P<end>) {{0,40}}[:=>] {{0,40}}(?P<value>[^\s"'#<][^\s<]{{0,4000}})""")
_NAME = re.compile(r"[\w-]*$")


def is_secret(name: str, value: str) -> bool:
    """Whether a setting of this name and value is one. A `key` may open a door in a maze, so it must look random."""
    if _BY_SHAPE.search(value):
        return True
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|[.-]", "_", name).lower()
    if len(value) < 4 or _NO_SECRET.fullmatch(value):
        return False
    random = len(value) >= 16 and " " not in value and any(map(str.isdigit, value))
    return bool(_SURE_NAME.search(name) or (_TOKEN_NAME.search(name) and len(value) >= 6)) or (
        random and bool(_KEY_NAME.search(name))
    )


def redacted(name: str, content: bytes) -> bytes:
    """The content of the file `name`, with each secret in it replaced by REMOVED."""
    if b"\0" in content[:8192]:
        return content
    text, path = content.decode("latin-1"), PurePath(name)
    if (
        len(text.split()) == 1
        and path.suffix in ("", ".txt", ".key")
        and is_secret(path.name.removesuffix(".txt"), text.strip())
    ):
        return REMOVED.encode()
    parts, at = [], 0
    for start, end in sorted(_spans(text, code=path.suffix == ".py")):
        parts += [text[at:start], REMOVED] if start >= at else []
        at = max(at, end)
    return "".join([*parts, text[at:]]).encode("latin-1")


def withheld(task: Task) -> Task:
    """The task with each secret in its `env_kwargs` taken from a variable, whose value only `secrets` holds."""
    found = dict(task.secrets.values if task.secrets else {})
    kwargs = without_secrets(task.env_kwargs, found)
    return replace(task, env_kwargs=kwargs, secrets=Secrets(found) if found else None)


def without_secrets(value: Any, found: dict[str, str], path: tuple[str, ...] = ()) -> Any:
    """`value` is `env_kwargs`, or the part of it at `path`. What is taken out goes into `found`, by variable."""
    if isinstance(value, Mapping):
        if "from_env" in value:
            return value
        return {key: without_secrets(inner, found, (*path, str(key))) for key, inner in value.items()}
    if isinstance(value, list):
        return [without_secrets(inner, found, (*path, str(at))) for at, inner in enumerate(value)]
    name = next((part for part in reversed(path) if not part.isdecimal()), "")
    if not (isinstance(value, str) and is_secret(name, value)):
        return value
    found[variable := WITHHELD + identifier("_".join(path)).upper()] = value
    return {"from_env": variable}


def variables_in(value: Any) -> Iterator[dict[str, Any]]:
    """Each `{ from_env = "NAME" }` within `env_kwargs`."""
    if isinstance(value, dict) and isinstance(value.get("from_env"), str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from variables_in(inner)


def _spans(text: str, code: bool) -> Iterator[tuple[int, int]]:
    for match in _BY_SHAPE.finditer(text):
        yield match.span(match.lastgroup or 0)
    for match in (match for pattern in (_QUOTED, _BARE)[: 2 - code] for match in pattern.finditer(text)):
        name = _NAME.search(text[max(match.start() - 40, 0) : match.start("end")])
        # In code, a name and a value with a comma between are one setting only as a variable and its default.
        listed = "," in text[match.start("end") : match.start("value")] and not (name and name[0].isupper())
        if name and not listed and is_secret(name[0], match["value"]) and not _BY_SHAPE.search(match["value"]):
            yield match.span("value")
