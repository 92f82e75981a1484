"""What the stored calls of a run have cost."""

from pathlib import Path
from typing import Any

from .store import Store


def spent(folder: Path) -> dict[str, Any]:
    """Totals over the calls in `folder`. A total is None if any call's share of it is unknown."""
    records = Store(folder).records()
    totals = {
        name: _total([record.get(name) for record in records]) for name in ("input_tokens", "output_tokens", "usd")
    }
    return {"llm_calls": len(records), **totals}


def charged(folder: Path) -> float:
    """Dollars that count against the budget. A call of unknown cost counts as the most it could have cost."""
    return sum(record.get("usd") or record.get("usd_at_most") or 0.0 for record in Store(folder).records())


def _total(shares: list[Any]) -> float | None:
    return None if None in shares else round(sum(shares), 10)
