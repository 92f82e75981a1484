"""Finding keys, tokens and passwords in a user's files and `env_kwargs`, so that they are never stored."""

import ast
import inspect
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate
from pathlib import PurePath
from typing import Any

from ..reward.source import parse_python
from .field import identifier
from .references import is_variable, map_values, walk
from .settings import Secrets, Task

REMOVED = "REMOVED"
# How the variable that stands in for a secret in `env_kwargs` begins.
WITHHELD = "REWARDSMITH_KWARG_"

_NAME_ENDS = "pass|secret|credential|auth|pwd|key|token|bearer|cookie|pat|appid|app_id|licen"
_SURE_NAME = re.compile(
    r"(passw(or)?d|passphrase|credentials?|authorization|(db|sql|user|admin|login|smtp)_?(pass|pwd)"
    r"|(api|access|private|secret|licen[cs]e|auth|app|client|subscription|bearer)_?(key|secret|token))s?$"
)
# These also name a filter's band, a game's hidden word and a piece on its board.
_DOUBTFUL_NAME = re.compile(r"(token|secret|(^|_)(pass|pwd|auth|bearer|cookie))$")
_KEY_NAME = re.compile(r"(^|_)(key|token|pat|app_?id|licen[cs]e)s?$")
_TELLING_NAME = re.compile(r"(passw(or)?d|secret|credential|token)(_|\d)|(^|_|api)key(_|\d|$)")
# A file, a blank to fill in, a flag or a fraction.
_NO_SECRET = re.compile(
    r"[\w./~\\-]+\.(json|ya?ml|toml|ini|cfg|conf|txt|env|pem|key|crt|csv|py)|<.*>|\[.*\]|\$?\{.*\}|\$[A-Z_]+|%.*s"
    r"|.*REMOVED.*|(?i:none|null|true|false)|-?\d*\.\d+(e-?\d+)?|-?\d+e-?\d+"
)
# A file that has none of these, in any case, needs no closer look.
_HINTS = f"{_NAME_ENDS.replace('|', ' ')} :// sk- sk_ xox aiza hf_ gh akia eyj".encode().split()
_BY_SHAPE = re.compile(
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----(?P<pem>[^-]+)"
    r"|://[^/\s:@]{0,200}:(?P<url>[^/\s@{$%][^/\s@]{0,200})@"
    r"|[?&](?i:token|access_token|api_?key|key|password|secret)=(?P<query>[\w.~+-]{6,})"
    r"|(?<=[\w;] |.;)(?i:password|pwd)=(?P<dsn>[^\s;\"'{%$(),]{4,200})(?=[\"';]| \w+=)"
    r"|\bBearer (?P<bearer>[\w.~+/=-]{12,})"
    r"|\b(?P<known>(?:sk-|sk_live_|github_pat_|glpat-|xox[abp]-|AIza)[\w-]{16,}|(?:hf_|gh[pousr]_|AKIA)[A-Za-z0-9]{16,}"
    r"|eyJ[\w-]{10,}\.[\w-]{10,}\.[\w-]{10,})"
)
# These start at the telling end of a name, which keeps a search through a large table quick.
_NAME_END = rf"(?i:{_NAME_ENDS})\w{{0,20}}"
_QUOTED = re.compile(
    rf"""{_NAME_END}(?P<end>)(?:["']\]?\s{{0,9}}[:=,]|(?:: ?[\w |\[\]]{{1,30}})? {{0,40}}=| {{0,40}}:)\s{{0,40}}"""
    r"(?:(?:[fF]ield|SecretStr)?\((?:default=)?)?"
    r"""\s{0,40}[rbufRBUF]?(?P<quote>["'])(?P=quote){0,2}(?P<value>(?:(?!(?P=quote))[^\n]){1,4000})(?P=quote)"""
)
_BARE = re.compile(rf"""{_NAME_END}(?P<end>) {{0,40}}[:=>] {{0,40}}(?P<value>[^\s"'#<](?: ?[^\s<#,}}]){{0,4000}})""")
_NAME = re.compile(r"[\w-]*$")
_LITERAL = re.compile(r"""[ruRU]?(?P<quote>"{3}|'{3}|"|')(?P<value>.+)(?P=quote)""", re.DOTALL)


def is_secret(name: str, value: str) -> bool:
    """Whether a setting of this name and value is one. A `key` may open a door in a maze, so it must look random."""
    if _BY_SHAPE.search(value):
        return True
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|[.-]", "_", name).lower()
    if len(value) < 4 or _NO_SECRET.fullmatch(value):
        return False
    mixed = any(map(str.isdigit, value)) and any(map(str.isalpha, value)) and " " not in value
    random = mixed and len(value) >= (16 if "_" in value else 10)
    if _SURE_NAME.search(name) or (_DOUBTFUL_NAME.search(name) and len(value) >= (6 if mixed else 12)):
        return True
    # As in `API_KEY_PROD`, but not `tokenizer_name` or `token_url`.
    return random and bool(_KEY_NAME.search(name) or (_TELLING_NAME.search(name) and "/" not in value))


def is_binary(content: bytes) -> bool:
    return b"\0" in content[:8192]


def redacted(name: str, content: bytes) -> bytes:
    """The content of the file `name`, with each secret in it replaced by REMOVED."""
    if is_binary(content) or (len(content) > 4096 and not any(map(content.lower().__contains__, _HINTS))):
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


def holds_secret(part: Any) -> bool:
    """Whether an object that is being pickled shows one: as text, by a name in it, or in its source."""
    if inspect.isfunction(part):
        with suppress(ValueError):  # A cell may be empty.
            cells = [cell.cell_contents for cell in part.__closure__ or ()]
            return holds_secret(dict(zip(part.__code__.co_freevars, cells, strict=True)))
    if inspect.iscode(part):
        with suppress(OSError):
            return redacted("factory.py", source := inspect.getsource(part).encode()) != source
    pairs = part.items() if type(part) is dict else [("", part)]
    return any(type(name) is type(value) is str and is_secret(name, value) for name, value in pairs)


def withheld(task: Task) -> Task:
    """The task with each secret among the env's arguments taken from a variable, whose value only `secrets` holds."""
    found = dict(task.secrets.values if task.secrets else {})
    kwargs = kwargs_without_secrets(task.all_kwargs, found)
    return replace(task, **kwargs, secrets=Secrets(found) if found else None)


def kwargs_without_secrets(task: Mapping[str, Any], found: dict[str, str]) -> dict[str, Any]:
    """The `env_kwargs` and `variants` of a task's data. What is taken out goes into `found`, by variable."""
    variants = _without_secrets({"variants": task.get("variants")}, found)
    return {"env_kwargs": _without_secrets(task.get("env_kwargs"), found), **variants}


def _without_secrets(env_kwargs: Any, found: dict[str, str]) -> Any:
    def withhold(value: Any, path: tuple[str, ...]) -> Any:
        name = next((part for part in reversed(path) if not part.isdecimal()), "")
        if type(value) not in (str, int) or not is_secret(name, str(value)):
            return value
        found[variable := WITHHELD + identifier("_".join(path)).upper()] = str(value)
        return {"from_env": variable, **({"as": "int"} if type(value) is int else {})}

    return map_values(env_kwargs, withhold)


def variables_in(env_kwargs: Any) -> list[dict[str, Any]]:
    """Each `{ from_env = "NAME" }`."""
    return [value for value in walk(env_kwargs) if is_variable(value) and isinstance(value["from_env"], str)]


def _spans(text: str, code: bool) -> Iterator[tuple[int, int]]:
    yield from _named_in_code(text) if code else ()
    for match in _BY_SHAPE.finditer(text):
        yield match.span(match.lastgroup or 0)
    for match in (match for pattern in (_QUOTED, _BARE)[: 2 - code] for match in pattern.finditer(text)):
        name = _NAME.search(text[max(match.start() - 40, 0) : match.start("end")])
        # In code, a name and a value with a comma between are one setting only as a variable and its default.
        listed = "," in text[match.start("end") : match.start("value")] and (
            not (name and name[0].isupper()) or match["value"].isupper()
        )
        if name and not listed and is_secret(name[0], match["value"]) and not _BY_SHAPE.search(match["value"]):
            yield match.span("value")


def _named_in_code(text: str) -> Iterator[tuple[int, int]]:
    """Secrets that lie deeper in what is assigned to their name: in a list, a dict, a default, an `or` or in pieces."""
    content = text.encode("latin-1")
    try:
        nodes = list(ast.walk(parse_python(content)))
    except (SyntaxError, ValueError, RecursionError):
        return
    found: set[ast.expr] = set()
    for node in nodes:
        match node:
            case ast.Assign([ast.Name(name) | ast.Attribute(attr=name)], value) | ast.keyword(str(name), value):
                found |= _secrets_in(name, value)
            case ast.AnnAssign(ast.Name(name) | ast.Attribute(attr=name), value=ast.expr() as value):
                found |= _secrets_in(name, value)
    starts = [0, 0, *accumulate(map(len, content.splitlines(keepends=True)))]
    for literal in found:
        start, end = (
            starts[literal.lineno] + literal.col_offset,
            starts[literal.end_lineno or 0] + (literal.end_col_offset or 0),
        )
        if quoted := _LITERAL.fullmatch(text, start, end):
            yield quoted.span("value")


def _secrets_in(name: str, node: ast.expr, listed: bool = False) -> set[ast.expr]:
    """A `listed` text is one of several, as the words of a game are, and so must look random too."""
    match node:
        case ast.Constant(str(value)) if is_secret(name, value) and not _BY_SHAPE.search(value):
            return {node} if not listed or is_secret("key", value) else set()
        case ast.BoolOp(values=parts) | ast.Call(
            ast.Attribute(attr="get" | "getenv") | ast.Name("getenv"), [_, *parts]
        ):
            return {value for part in parts for value in _secrets_in(name, part, listed)}
        case ast.IfExp(body=first, orelse=second):
            return _secrets_in(name, first, listed) | _secrets_in(name, second, listed)
        case ast.List(parts) | ast.Tuple(parts) | ast.Set(parts) | ast.Dict(values=parts):
            return {value for part in parts for value in _secrets_in(name, part, True)}
    return set()
