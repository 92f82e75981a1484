"""Values and the user's text as Python source, so that nothing in them can be taken for code."""

import ast
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from ..reward.source import parse_python
from ..task.references import is_variable

_LONGEST_ON_ONE_LINE, _WIDTH = 70, 116


def literal(value: Any) -> str:
    """A `{ from_env = "NAME" }` becomes the code that reads that variable."""
    value = value.item() if isinstance(value, np.generic) else value
    if is_variable(value):
        return _variable(value)
    if isinstance(value, dict):
        return spread((f"{literal(key)}: {literal(inner)}" for key, inner in value.items()), "{}")
    if isinstance(value, list):
        return spread(map(literal, value))
    if isinstance(value, float) and not math.isfinite(value):
        return "np.nan" if math.isnan(value) else "-" * (value < 0) + "np.inf"
    if isinstance(value, str) and not {"'", '"'} & set(value):
        return f'"{repr(str.__str__(value))[1:-1]}"'
    return repr(value)


def spread(items: Iterable[str], brackets: str = "[]") -> str:
    """On one line if that is short, and else filling indented ones."""
    items, opening, closing = list(items), brackets[0], brackets[1]
    if len(line := ", ".join(items)) <= _LONGEST_ON_ONE_LINE and "\n" not in line:
        return f"{opening}{line}{closing}"
    lines = ["   "]
    for item in items:
        if lines[-1].strip() and len(lines[-1]) + len(item) > _WIDTH - 8:
            lines.append("   ")
        lines[-1] += " " + item.replace("\n", "\n    ") + ","
    return "\n".join([opening, *lines, closing])


def array(values: Any) -> str:
    """A number as it is, and anything else as a NumPy array."""
    values = np.asarray(values)
    if values.ndim == 0:
        return literal(values.item())
    if values.size and (values == values.flat[0]).all():
        return f"np.full({values.shape if values.ndim > 1 else len(values)}, {literal(values.flat[0])})"
    return f"np.array({literal(values.tolist())})"


def expression(text: str) -> str:
    """On one line, and safe as an argument: as it was written if it is so already."""
    tree = parse_python(f"({text}\n)").body[0]
    assert isinstance(tree, ast.Expr)
    bare = not isinstance(tree.value, ast.Tuple | ast.NamedExpr | ast.GeneratorExp)
    return text.strip() if bare and text.isprintable() and "#" not in text else ast.unparse(tree.value)


def comment(text: str) -> str:
    """What follows a line of code, if there is anything to say."""
    words = "".join(letter if letter.isprintable() else " " for letter in text).split()
    return "  # " + " ".join(words) if words else ""


def _variable(entry: dict[str, Any]) -> str:
    name = literal(entry["from_env"])
    if "default" in entry and entry.get("as") != "int":
        return f"os.environ.get({name}, {literal(entry['default'])})"
    value = f"int(variable({name}))" if entry.get("as") == "int" else f"variable({name})"
    return f"{value} if {name} in os.environ else {literal(entry['default'])}" if "default" in entry else value
