"""Reading a model's reply: the code that it means as its answer, and the idea behind it. Nothing here runs it."""

import ast
import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from markdown_it import MarkdownIt

from ..reward.source import free_names, names_in, parse_python, statements_needed

IDEA_LENGTH = 300
# In characters: twice what an output limit of 128,000 tokens gives.
LONGEST_REPLY = 1_000_000
# Python's parser is not linear on every input, and no reward is nearly this long.
_LONGEST_PARSED = 100_000

_THINK_TAG = re.compile(r"(?<!`)(?:<(/?)(?:think|thinking|thought|reasoning)>|\[(/?)(?-i:THINK)\])", re.IGNORECASE)
_LIST_MARK = re.compile(r"(?:[-*+]|\d{1,9}[.)]) +")
_PYTHON_LABEL = re.compile(r"|py3?|i?python[\d.]*")
_NOT_PROSE = re.compile(r"#{1,6} .*|</?\w+>|\W*|\*\*[^*]{1,40}\*\*:?")
# Only fences and the lists that hold them. HTML blocks would swallow fences, and other rules can take quadratic time.
_MARKDOWN = MarkdownIt("zero").enable(["fence", "list", "code"]).disable(["inline", "text_join"])
# Copying from a chat window brings no-break and zero-width spaces, which Python refuses.
_FROM_A_WEB_PAGE = str.maketrans("\xa0\u202f", "  ", "\u200b\u2060\ufeff")

_DEFINITION = re.compile(r"^[ \t]*(?:async )?def[ \t]+(\w+)", re.MULTILINE)
_OPENS_CODE = re.compile(r"(?:async )?def \w+ ?(?:\(|$)|class \w+[(:]|@[\w.]+(?:\(|$)")
_IMPORT = re.compile(r"import \w|from [\w.]+ import ")
_ASSIGNMENT = re.compile(r"\w++(?:, ?\w++)*+(?:\[[^]]*+\]|:[^=]*+)? *+=")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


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
        return _parse(self.code)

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
        return any(name in _defined_names(node) and _is_callable(node) for node in self.statements)

    def uses(self, name: str) -> bool:
        return any(name in free_names(node) for node in self.statements) and not self.defines(name)


def extract_code(reply: str, entry: str = "reward") -> str | None:
    """The reply's last real definition of `entry`, with the helpers that it needs from other blocks.

    Faulty code is returned too, so that it can be repaired. None means there is no code, or that the reply
    was cut off before its answer was whole.
    """
    text = without_thinking(reply)
    if text is None:
        return None
    blocks = [block for block in _blocks(text) if block.is_python]
    candidates = [block for block in blocks if block.functions or block.defines(entry)]
    if not candidates:
        return None
    answer = max(candidates, key=lambda block: (*_rank(block, entry), block.start))
    if _is_cut_off(blocks[-1], answer, entry):
        return None
    return _assemble(answer, blocks, entry)


def extract_block(reply: str, *words: str) -> str:
    """The reply's last fenced block that has one of the words, or else all of it. Thinking is left out."""
    text = without_thinking(reply) or ""
    blocks = [block.code for block in _fences(text, text.count("\n"))]
    return next((block for block in reversed(blocks) if any(word in block for word in words)), text)


def extract_idea(reply: str) -> str:
    """The first paragraph of prose outside thinking and code, with any list that it announces, as one short line."""
    text = without_thinking(reply) or ""
    lines = text.split("\n")
    for block in _blocks(text):
        lines[block.start : block.end] = [""] * (block.end - block.start)
    paragraph: list[str] = []
    listing = False
    for line in map(str.strip, lines):
        mark = _LIST_MARK.match(line)
        words = line[mark.end() :] if mark else line
        is_prose = not _NOT_PROSE.fullmatch(words)
        breaks = bool(paragraph) and (bool(mark) or not is_prose)
        listing = listing or (breaks and paragraph[-1].endswith(":"))
        if (line and not mark) if listing else breaks:
            break
        if is_prose:
            paragraph.append(words)
    printable = "".join(filter(str.isprintable, " ".join(" ".join(paragraph).split())))
    idea = printable.replace("**", "") if listing or printable.startswith("**") else printable
    return idea.strip() if len(idea) <= IDEA_LENGTH else idea[: IDEA_LENGTH - 3].rsplit(" ", 1)[0].strip() + "..."


def without_thinking(reply: str) -> str | None:
    """The reply, normalised and without its thinking. None if it ends while still thinking, or is too long to read."""
    if len(reply) > LONGEST_REPLY:
        return None
    text = _normalise(reply)
    kept: list[str] = []
    position = 0
    opening: re.Match[str] | None = None
    for tag in _think_tags(text):
        if tag[1] or tag[2]:
            # With no opening tag, the chat template opened the section and all before was thinking.
            kept.append(text[position : opening.start()] if opening else "")
            position, opening = tag.end(), None
        elif opening is None:
            opening = tag
    return None if opening else _normalise("\n".join([*kept, text[position:].lstrip(" ")]))


def _think_tags(text: str) -> Iterator[re.Match[str]]:
    """The tags that are not just mentioned: in code that parses, one can only be in a string or a comment."""
    if not _THINK_TAG.search(text):
        return
    quoted = {line for block in _blocks(text) if block.tree for line in block.code_lines}
    line = position = 0
    for tag in _THINK_TAG.finditer(text):
        line += text.count("\n", position, tag.start())
        position = tag.start()
        if line not in quoted:
            yield tag


def _normalise(reply: str) -> str:
    """Plain spaces and line ends, no quote marks, and each fence on a line of its own."""
    text = reply.translate(_FROM_A_WEB_PAGE).replace("\r\n", "\n").replace("\r", "\n")
    lines = ("" if line == ">" else line.removeprefix("> ") for line in text.rstrip().split("\n"))
    return "\n".join(map(_split_fence, lines)) + "\n"


def _split_fence(line: str) -> str:
    before, fence, label = line.rstrip().partition("```")
    glued = fence and before.strip() and not _LIST_MARK.fullmatch(before.lstrip()) and not {"`", "#"} & set(before)
    return f"{before}\n{fence}{label}" if glued and label.lower() in ("", "py", "python") else line


def _blocks(text: str) -> list[Block]:
    """Fenced blocks, and the bare code between them, in order."""
    lines = text.split("\n")[:-1]
    whole = Block(0, len(lines), textwrap.dedent(text), closed=False, label=None)
    if whole.functions and whole.tree:
        return [whole]
    fences = list(_fences(text, len(lines)))
    edges = [0, *(edge for fence in fences for edge in (fence.start, fence.end)), len(lines)]
    bare = [block for gap in zip(edges[::2], edges[1::2], strict=True) for block in _bare_code(lines, *gap)]
    blocks = sorted(fences + bare, key=lambda block: block.start)
    return blocks[:1] + [block for before, block in pairwise(blocks) if not _is_stray(block, before, lines)]


def _fences(text: str, line_count: int) -> Iterator[Block]:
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
    return unfinished or _parse(line) is not None


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _rank(block: Block, entry: str) -> tuple[bool, ...]:
    """Real code before sketches, then the right name before a similar one. The later block wins a tie."""
    is_named = block.defines(entry)
    is_similar = any(entry.lower() in name.lower() and not name.startswith("test") for name in block.functions)
    is_real = not _is_sketch(block, entry) and not block.uses(entry)
    return is_real and is_named, is_real and is_similar, is_named, is_real


def _is_sketch(block: Block, entry: str) -> bool:
    """A signature or an excerpt, quoted to explain the answer."""
    if block.tree is None:
        return block.code.strip().count("\n") == 0 and block.code.rstrip().endswith((":", ")"))
    bodies = [node.body for node in block.statements if isinstance(node, _FUNCTIONS) and node.name == entry]
    return bool(bodies) and (
        any(_is_constant(node, type(...)) for node in bodies[-1])
        or all(isinstance(node, ast.Pass) or _is_constant(node, str) for node in bodies[-1])
    )


def _is_cut_off(last: Block, answer: Block, entry: str) -> bool:
    """Whether the reply ends inside code that is, or may have become, its final answer."""
    if last.closed:
        return False
    if last is not answer:
        return not last.uses(entry)
    if last.tree is None or (last.label is not None and not last.defines(entry)):
        return True
    final = last.statements[-1] if last.statements else None
    if not isinstance(final, _FUNCTIONS):
        return False
    return not any(isinstance(node, ast.Return) and node.value for node in ast.walk(final))


def _assemble(answer: Block, blocks: Sequence[Block], entry: str) -> str:
    """The answer without its demonstration, among the statements that it needs from other blocks."""
    if answer.tree is None:
        return answer.code.strip("\n") + "\n"
    demo = {line for node in answer.statements if _is_main_guard(node) for line in _line_range(node)}
    helpers = _helpers(answer, blocks, entry)
    chosen = {
        block.start: {line for node in needed for line in _line_range(node)}
        for block in blocks
        if (needed := helpers.intersection(block.statements))
    }
    chosen[answer.start] = set(range(answer.code.count("\n") + 1)) - demo
    parts = (
        "\n".join(line for index, line in enumerate(block.code.split("\n")) if index in chosen[block.start])
        for block in blocks
        if block.start in chosen
    )
    return "\n\n".join(part.strip("\n") for part in parts) + "\n"


def _helpers(answer: Block, blocks: Sequence[Block], entry: str) -> set[ast.stmt]:
    """The statements of other blocks that define what the answer uses but lacks."""
    own = [node for node in answer.statements if not _is_main_guard(node)]
    known = {name for node in own for name in _defined_names(node)}
    wanted = [name for node in own for name in free_names(node)]
    before = 1 if entry == "guide" else 2
    if any(isinstance(node, _FUNCTIONS) and node.name == entry and len(node.args.args) > before for node in own):
        wanted.append("MEMORY")  # Used through the last parameter, never by name.
    earlier = [block for block in blocks if block.start < answer.start]
    later = [block for block in blocks if block.start > answer.start]
    # A name is taken from the nearest block before the answer that has it, or else from the nearest after it.
    definitions: dict[str, list[ast.stmt]] = {}
    for block in [*reversed(earlier), *later]:
        for node in [] if block.uses(entry) else block.statements:
            for name in _defined_names(node) - known:
                definitions.setdefault(name, []).append(node)
        known.update(name for node in block.statements for name in _defined_names(node) if name in definitions)
    return statements_needed(wanted, definitions)


def _parse(code: str) -> ast.Module | None:
    if len(code) > _LONGEST_PARSED:
        return None
    try:
        return parse_python(code)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _defined_names(node: ast.stmt) -> set[str]:
    """The names that a top-level statement defines or fills in."""
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return {node.name}
        case ast.Import() | ast.ImportFrom():
            return {alias.asname or alias.name.partition(".")[0] for alias in node.names}
        case ast.Assign(targets=[ast.Subscript(value=ast.Name(id=name))]):
            return {name}
        case ast.Assign(targets=targets):
            return {name for target in targets for name in names_in(target, ast.Store)}
        case ast.AnnAssign(target=target) | ast.AugAssign(target=target):
            return names_in(target, ast.Store)
    return set()


def _is_constant(node: ast.stmt, kind: type) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and isinstance(node.value.value, kind)


def _is_callable(node: ast.stmt) -> bool:
    """`reward = lambda s: ...` is a definition; `reward = a + b` is a formula."""
    return isinstance(node, _FUNCTIONS) or (isinstance(node, ast.Assign) and isinstance(node.value, ast.Lambda))


def _is_main_guard(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and "__name__" in names_in(node.test, ast.Load)


def _line_range(node: ast.stmt) -> range:
    first = min(part.lineno for part in [node, *getattr(node, "decorator_list", [])])
    return range(first - 1, node.end_lineno or first)
