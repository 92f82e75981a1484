"""The layout of the family tree: a row for each round, in pixels."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from ..runs.candidate import Candidate

WIDTH, HEIGHT = 104, 44
_ACROSS, _GAP, _LINE = WIDTH + 14, 34, 15


@dataclass(frozen=True)
class Node:
    """`ancestral` marks the winner and those that it descends from."""

    candidate: Candidate
    x: int
    y: int
    ancestral: bool


@dataclass(frozen=True)
class Edge:
    path: str
    ancestral: bool


@dataclass(frozen=True)
class Tree:
    nodes: list[Node]
    edges: list[Edge]
    width: int
    height: int
    node_size: tuple[int, int]


def family_tree(candidates: Sequence[Candidate], winner: str | None) -> Tree:
    """`candidates` are in order of their rounds."""
    ancestors = _ancestors(candidates, winner)
    # A fail rate has a line of its own.
    height = HEIGHT + _LINE * any(c.result.fail_rate is not None for c in candidates if c.result)
    nodes = {
        candidate.id: Node(candidate, 2 + column * _ACROSS, 2 + row * (height + _GAP), candidate.id in ancestors)
        for row, (_, members) in enumerate(groupby(candidates, key=lambda candidate: candidate.round))
        for column, candidate in enumerate(members)
    }
    edges = [_edge(nodes[id], node, height) for node in nodes.values() for id in node.candidate.parents if id in nodes]
    return Tree(
        list(nodes.values()),
        sorted(edges, key=lambda edge: edge.ancestral),
        max((node.x for node in nodes.values()), default=0) + WIDTH + 2,
        max((node.y for node in nodes.values()), default=0) + height + 2,
        (WIDTH, height),
    )


def _ancestors(candidates: Sequence[Candidate], winner: str | None) -> set[str | None]:
    found = {winner}
    for candidate in reversed(candidates):
        if candidate.id in found:
            found.update(candidate.parents)
    return found


def _edge(parent: Node, child: Node, height: int) -> Edge:
    x0, y0, x1, y1 = parent.x + WIDTH // 2, parent.y + height, child.x + WIDTH // 2, child.y
    return Edge(f"M{x0} {y0}C{x0} {y0 + 24} {x1} {y1 - 24} {x1} {y1}", child.ancestral)
