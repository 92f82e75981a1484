"""Reward code as coloured pieces and as differences. It is only ever treated as text."""

import difflib
import re

# The time that a diff takes can grow with the square of its length.
MOST_DIFFED_LINES = 1_000

_PIECE = re.compile(
    r"(?P<comment>#.*)"
    r'|(?P<string>"""[\s\S]*?(?:"""|\Z)|"[^"\n]*"?|\'[^\'\n]*\'?)'
    r"|(?P<keyword>\b(?:and|as|def|elif|else|for|from|if|import|in|is|lambda|not|or|return|while|None|True|False)\b)"
    r"|(?P<number>\b\d[\d_]*\.?\d*(?:e[-+]?\d+)?)"
)
_KINDS = {"+": "added", "-": "removed", "@": "gap", " ": "same"}


def pieces(code: str) -> list[tuple[str | None, str]]:
    """`code` cut into (kind, text). Plain text has no kind."""
    found: list[tuple[str | None, str]] = []
    end = 0
    for match in _PIECE.finditer(code):
        found += [(None, code[end : match.start()]), (match.lastgroup, match[0])]
        end = match.end()
    return [*found, (None, code[end:])]


def differences(parent: str, child: str) -> list[tuple[str, str]]:
    """The changed lines and their context, as (kind, line)."""
    before, after = parent.splitlines(), child.splitlines()
    if max(len(before), len(after)) > MOST_DIFFED_LINES:
        return [("gap", "Too long to compare.")]
    lines = list(difflib.unified_diff(before, after, lineterm="", n=2))[3:]
    return [(_KINDS[line[0]], "\N{MIDLINE HORIZONTAL ELLIPSIS}" if line[0] == "@" else line) for line in lines]
