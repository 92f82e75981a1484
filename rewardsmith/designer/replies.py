"""Reading a model's reply: the code that it means as its answer, and the idea behind it. Nothing here runs code."""

import ast
import re
from collections.abc import Iterator

from .blocks import LIST_MARK, Block, blocks_of, fences_of, tidy
from .gathering import assemble
from .statements import FUNCTIONS, is_constant

IDEA_LENGTH = 300
# In characters: twice what an output limit of 128,000 tokens gives.
LONGEST_REPLY = 1_000_000
_THINKING = r"think|thinking|thought|reasoning"
_THINK_TAG = re.compile(rf"(?<!`)(?:<(/?)(?:{_THINKING})>|\[(/?)(?-i:THINK)\])", re.IGNORECASE)
_NOT_PROSE = re.compile(r"#{1,6} .*|</?\w+>|\W*|\*\*[^*]{1,40}\*\*:?")


def extract_code(reply: str, entry: str = "reward") -> str | None:
    """The reply's last real definition of `entry`, with the helpers that it needs from other blocks.

    Faulty code is returned too, so that it can be repaired. None means there is no code, or that the reply
    was cut off before its answer was whole.
    """
    text = without_thinking(reply)
    if text is None:
        return None
    blocks = [block for block in blocks_of(text) if block.is_python]
    candidates = [block for block in blocks if block.functions or block.defines(entry)]
    if not candidates:
        return None
    answer = max(candidates, key=lambda block: (*_merit(block, entry), block.start))
    if _is_cut_off(blocks[-1], answer, entry):
        return None
    return assemble(answer, blocks, entry)


def extract_block(reply: str, *words: str) -> str:
    """The reply's last fenced block that has one of the words, or else all of it. Thinking is left out."""
    text = without_thinking(reply) or ""
    blocks = [block.code for block in fences_of(text, text.count("\n"))]
    return next((block for block in reversed(blocks) if any(word in block for word in words)), text)


def extract_idea(reply: str) -> str:
    """The first paragraph of prose outside thinking and code, as one short line."""
    text = without_thinking(reply) or ""
    lines = text.split("\n")
    for block in blocks_of(text):
        lines[block.start : block.end] = [""] * (block.end - block.start)
    paragraph: list[str] = []
    for line in map(str.strip, lines):
        mark = LIST_MARK.match(line)
        words = line[mark.end() :] if mark else line
        is_prose = not _NOT_PROSE.fullmatch(words)
        if paragraph and (mark or not is_prose):
            break
        if is_prose:
            paragraph.append(words)
    printable = "".join(filter(str.isprintable, " ".join(" ".join(paragraph).split())))
    idea = printable.replace("**", "") if printable.startswith("**") else printable
    return idea.strip() if len(idea) <= IDEA_LENGTH else idea[: IDEA_LENGTH - 3].rsplit(" ", 1)[0].strip() + "..."


def without_thinking(reply: str) -> str | None:
    """The reply, tidied and without its thinking. None if it ends while still thinking, or is too long to read."""
    if len(reply) > LONGEST_REPLY:
        return None
    text = tidy(reply)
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
    return None if opening else tidy("\n".join([*kept, text[position:].lstrip(" ")]))


def _think_tags(text: str) -> Iterator[re.Match[str]]:
    """The tags that are not just mentioned: in code that parses, one can only be in a string or a comment."""
    if not _THINK_TAG.search(text):
        return
    quoted = {line for block in blocks_of(text) if block.tree for line in block.code_lines}
    line = position = 0
    for tag in _THINK_TAG.finditer(text):
        line += text.count("\n", position, tag.start())
        position = tag.start()
        if line not in quoted:
            yield tag


def _merit(block: Block, entry: str) -> tuple[bool, ...]:
    """Real code before sketches, then the right name before a similar one. The later block wins a tie."""
    is_named = block.defines(entry)
    is_similar = any(entry.lower() in name.lower() and not name.startswith("test") for name in block.functions)
    is_real = not _is_sketch(block, entry) and not block.uses(entry)
    return is_real and is_named, is_real and is_similar, is_named, is_real


def _is_sketch(block: Block, entry: str) -> bool:
    """A signature or an excerpt, quoted to explain the answer."""
    if block.tree is None:
        return block.code.strip().count("\n") == 0 and block.code.rstrip().endswith((":", ")"))
    bodies = [node.body for node in block.statements if isinstance(node, FUNCTIONS) and node.name == entry]
    return bool(bodies) and (
        any(is_constant(node, type(...)) for node in bodies[-1])
        or all(isinstance(node, ast.Pass) or is_constant(node, str) for node in bodies[-1])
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
    if not isinstance(final, FUNCTIONS):
        return False
    return not any(isinstance(node, ast.Return) and node.value for node in ast.walk(final))
