"""Completing an answer with the helpers that other blocks of the reply define."""

import ast
from collections.abc import Sequence

from .blocks import Block
from .statements import FUNCTIONS, bound, is_main_guard, line_range, needed


def assemble(answer: Block, blocks: Sequence[Block], entry: str) -> str:
    """The answer without its demonstration, among the statements that it needs from other blocks."""
    if answer.tree is None:
        return answer.code.strip("\n") + "\n"
    demo = {line for node in answer.statements if is_main_guard(node) for line in line_range(node)}
    chosen = _borrowed(answer, blocks, entry)
    chosen[answer.start] = set(range(answer.code.count("\n") + 1)) - demo
    parts = (
        "\n".join(line for index, line in enumerate(block.code.split("\n")) if index in chosen[block.start])
        for block in blocks
        if block.start in chosen
    )
    return "\n\n".join(part.strip("\n") for part in parts) + "\n"


def _borrowed(answer: Block, blocks: Sequence[Block], entry: str) -> dict[int, set[int]]:
    """For the start of each other block, its lines that define what the answer uses but lacks."""
    offers = _offers(answer, blocks, entry)
    own = [node for node in answer.statements if not is_main_guard(node)]
    known = {name for node in own for name in bound(node)}
    wanted = [name for node in own for name in needed(node)]
    if any(isinstance(node, FUNCTIONS) and node.name == entry and len(node.args.args) > 2 for node in own):
        wanted.append("MEMORY")  # Used through the third parameter, never by name.
    lines: dict[int, set[int]] = {}
    taken: set[ast.stmt] = set()
    while wanted:
        name = wanted.pop()
        if name in known or name not in offers:
            continue
        known.add(name)
        start, nodes = offers[name]
        for node in set(nodes) - taken:
            taken.add(node)
            lines.setdefault(start, set()).update(line_range(node))
            wanted.extend(needed(node))
    return lines


def _offers(answer: Block, blocks: Sequence[Block], entry: str) -> dict[str, tuple[int, list[ast.stmt]]]:
    """For each name, the statements that define it in the nearest block before the answer, or else after it."""
    earlier = [block for block in blocks if block.start < answer.start]
    later = [block for block in blocks if block.start > answer.start]
    offers: dict[str, tuple[int, list[ast.stmt]]] = {}
    for block in [*reversed(earlier), *later]:
        for node in [] if block.uses(entry) else block.statements:
            for name in bound(node):
                start, nodes = offers.setdefault(name, (block.start, []))
                if start == block.start:
                    nodes.append(node)
    return offers
