"""A fixed library of terms, for methods in which the model chooses only targets and weights."""

import ast

from ..core.edits import deletion, edited, lines_of
from ..core.findings import Finding, RewardFault
from ..core.syntax import parse

SOURCE = '''
def near(value, target, width, weight):
    """Costs nothing at the target, and `weight` for each `width` away from it. `value` may be a vector."""
    gap = np.reshape((value - target) / width, (len(value), -1))
    return -weight * (np.sqrt(np.sum(gap**2, axis=-1) + 0.01) - 0.1)


def at_least(value, bound, width, weight):
    """Costs `weight` for each `width` by which a number falls short of the bound."""
    return -weight * np.maximum(bound - value, 0.0) / width


def at_most(value, bound, width, weight):
    """Costs `weight` for each `width` by which a number is over the bound."""
    return -weight * np.maximum(value - bound, 0.0) / width


def whenever(flag, weight):
    """Pays `weight`, which may be negative, at each step where the flag is true."""
    return weight * np.asarray(flag, float)
'''.strip()

_FUNCTIONS = {text[len("def ") : text.index("(")]: text for text in SOURCE.split("\n\n\n")}
_REMEDY = f"End `reward` with one `return {{...}}` in which each value is one call of {', '.join(_FUNCTIONS)}."


def linked(code: str) -> tuple[str, Finding | None]:
    """`code` with our definitions of the terms that it calls, or else the way in which it leaves the library."""
    try:
        tree = parse(code)
    except RewardFault:
        return code, None  # The critic reports it, with its line.
    functions = [node for node in tree.body if isinstance(node, ast.FunctionDef)]
    returns = [node for f in functions if f.name == "reward" for node in ast.walk(f) if isinstance(node, ast.Return)]
    used = set()
    for returned in returns:
        for term in returned.value.values if isinstance(returned.value, ast.Dict) else [returned]:
            match term:
                case ast.Call(ast.Name(name)) if name in _FUNCTIONS:
                    used.add(name)
                case _:
                    return code, Finding("contract", "A term is not from the library.", _REMEDY, line=term.lineno)
    # A model that is shown its earlier reward copies our definitions, and may change them.
    copies = [node for node in functions if node.name in _FUNCTIONS]
    own = edited(code, [deletion(node, lines_of(code)) for node in copies]) if copies else code
    return "\n\n\n".join([own.strip(), *(text for name, text in _FUNCTIONS.items() if name in used)]) + "\n", None
