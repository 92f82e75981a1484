"""Finding the code in a reply, fenced or bare."""

import ast
import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from markdown_it import MarkdownIt

from .statements import bound, is_callable, needed, parse

# Only fences and the lists that hold them. HTML blocks would swallow fences, and other rules can take quadratic time.
_MARKDOWN = MarkdownIt("zero").enable(["fence", "list", "code"]).disable(["inline", "text_join"])
_PYTHON_LABEL = re.compile(r"|p|py|pyt|pyth|pytho|i?python[\d.]*|py3|numpy")
_DEFINITION = re.compile(r"^[ \t]*(?:async )?def[ \t]+(\w+)", re.MULTILINE)
_OPENS_CODE = re.compile(r"(?:async )?def \w+ ?(?:\(|$)|class \w+[(:]|@[\w.]+(?:\(|$)")
_IMPORT = re.compile(r"import \w|from [\w.]+ import ")
_ASSIGNMENT = re.compile(r"\w++(?:, ?\w++)*+(?:\[[^]]*+\]|:[^=]*+)? *+=")
LIST_MARK = re.compile(r"(?:[-*+]|\d{1,9}[.)]) +")
# Copying from a chat window brings no-break and zero-width spaces, which Python refuses.
_FROM_A_WEB_PAGE = str.maketrans("\xa0\u202f", "  ", "\u200b\u2060\ufeff")


@dataclass(frozen=True)
class Block:
    """Lines `start` to `end` of a reply. It is not `closed` if the reply ends inside it."""

    start: int
    end: int
    code: str
    closed: bool
    label: str | None  # None for code with no fence.

    @cached_property
    def tree(self) -> ast.Module | None:
        return parse(self.code)

    @property
    def statements(self) -> list[ast.stmt]:
        return self.tree.body if self.tree else []

    @cached_property
    def functions(self) -> list[str]:
        return _DEFINITION.findall(self.code)

    @property
    def code_lines(self) -> range:
        return range(self.start, self.end) if self.label is None else range(self.start + 1, self.end - self.closed)

    @property
    def is_python(self) -> bool:
        return bool(_PYTHON_LABEL.fullmatch(self.label or "") or self.functions)

    def defines(self, name: str) -> bool:
        if self.tree is None:
            return name in self.functions
        return any(name in bound(node) and is_callable(node) for node in self.statements)

    def uses(self, name: str) -> bool:
        return any(name in needed(node) for node in self.statements) and not self.defines(name)


def tidy(reply: str) -> str:
    """Plain spaces and line ends, no quote marks, and each fence on a line of its own."""
    text = reply.translate(_FROM_A_WEB_PAGE).replace("\r\n", "\n").replace("\r", "\n")
    lines = ("" if line == ">" else line.removeprefix("> ") for line in text.rstrip().split("\n"))
    return "\n".join(map(_free_fence, lines)) + "\n"


def _free_fence(line: str) -> str:
    before, fence, label = line.rstrip().partition("```")
    glued = fence and before.strip() and not LIST_MARK.fullmatch(before.lstrip()) and not {"`", "#"} & set(before)
    return f"{before}\n{fence}{label}" if glued and label.lower() in ("", "py", "python") else line


def blocks_of(text: str) -> list[Block]:
    """Fenced blocks, and the bare code between them, in order."""
    lines = text.split("\n")[:-1]
    whole = Block(0, len(lines), textwrap.dedent(text), closed=False, label=None)
    if whole.functions and whole.tree:
        return [whole]
    fences = list(fences_of(text, len(lines)))
    edges = [0, *(edge for fence in fences for edge in (fence.start, fence.end)), len(lines)]
    bare = [block for gap in zip(edges[::2], edges[1::2], strict=True) for block in _bare_code(lines, *gap)]
    blocks = sorted(fences + bare, key=lambda block: block.start)
    return blocks[:1] + [block for before, block in pairwise(blocks) if not _is_stray(block, before, lines)]


def fences_of(text: str, line_count: int) -> Iterator[Block]:
    for token in _MARKDOWN.parse(text):
        if token.type == "fence" and token.map:
            start, end = token.map
            has_closer = end - start == token.content.count("\n") + 2
            label = re.split(r"[^\w.]", token.info.strip(" {.").lower(), maxsplit=1)[0]
            yield Block(start, end, textwrap.dedent(token.content), has_closer or end < line_count, label)


def _is_stray(block: Block, before: Block, lines: Sequence[str]) -> bool:
    """A lone fence straight after code is a spare closing mark, not the start of more code."""
    is_lone = not block.closed and block.label == "" and not (block.functions or _IMPORT.match(block.code))
    return is_lone and not any(map(str.strip, lines[before.end : block.start]))


def _bare_code(lines: Sequence[str], start: int, stop: int) -> Iterator[Block]:
    """Runs of lines that look like Python, among lines of prose."""
    while start < stop:
        if not _starts_statement(lines[start].strip()):
            start += 1
            continue
        end = _end_of_code(lines, start, stop)
        code = textwrap.dedent("\n".join(lines[start:end]) + "\n")
        # A closing remark such as `GAIN = 2` is not a program that was cut off.
        is_program = _DEFINITION.search(code) or _IMPORT.match(code)
        yield Block(start, end, code, closed=end < len(lines) or not is_program, label=None)
        start = end


def _end_of_code(lines: Sequence[str], start: int, stop: int) -> int:
    margin = _indent(lines[start])
    end = start + 1
    for index in range(start + 1, stop):
        line = lines[index].strip()
        if not line or line.startswith("#"):  # A comment or a heading: what follows it decides.
            continue
        goes_on = _indent(lines[index]) == margin and (line[0] in ")]}" or _starts_statement(line))
        if _indent(lines[index]) <= margin and not goes_on:
            break
        end = index + 1
    return end


def _starts_statement(line: str) -> bool:
    if _OPENS_CODE.match(line):
        return True
    if not (_IMPORT.match(line) or _ASSIGNMENT.match(line)):
        return False
    unfinished = line.endswith("\\") or sum(map(line.count, "([{")) > sum(map(line.count, ")]}"))
    return unfinished or parse(line) is not None


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
