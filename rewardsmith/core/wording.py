"""Numbers and results as short text, for people and for models."""

from .results import Result


def number(value: float | None) -> str:
    """Three significant digits, so that 0.0004 does not read as 0.00."""
    if value is None:
        return "unknown"
    return f"{value:.0f}" if 100 <= abs(value) < 1e6 else f"{value + 0.0:.3g}"


def measures(result: Result) -> str:
    """Such as `success 0.94, fail rate 0.02, score -0.0312`."""
    parts = [] if result.success is None else [f"success {result.success:.2f}"]
    if result.fail_rate is not None:
        parts.append(f"fail rate {result.fail_rate:.2f}")
    if result.score is not None or not parts:
        parts.append(f"score {number(result.score)}")
    return ", ".join(parts)
