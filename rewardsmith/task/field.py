"""What is known of one field of the state, and how fields are named."""

import keyword
import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Field:
    """`shape` is per env. `labels` name the entries of the last axis, or the values of an integer scalar."""

    name: str
    about: str = ""
    shape: tuple[int, ...] = ()
    dtype: str = "float64"
    unit: str = ""
    labels: tuple[str, ...] = ()
    hidden: bool = False


def identifier(name: str) -> str:
    """`name` spelt so that `s.<name>` is valid Python and does not look private."""
    clean = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_")
    return clean if clean.isidentifier() and not keyword.iskeyword(clean) else f"x_{clean}"
