"""Finding the entries of `info` that add up to the env's own reward, and their weights.

Names only break ties. An entry is a term if, with one weight, the sum comes out exactly at most of the steps where the
entry changes. So a bonus that `info` leaves out becomes a remainder, and an entry that merely correlates is no term.
"""

from collections.abc import Mapping

import numpy as np

from ..reward.program import Terms
from .env_source import PAYS

REMAINDER = "remainder"
# Of the sizes of the terms, which may each have been rounded to float32.
_TOLERANCE = 2e-6
_MOST_COLUMNS = 40
_REWEIGHTINGS = 30


def fit_weights(rewards: np.ndarray, info: Mapping[str, np.ndarray]) -> dict[str, float]:
    """The weight of each entry that is a term. Empty if none is shown to be."""
    finite = {key: values for key, values in info.items() if np.isfinite(values).all() and key != REMAINDER}
    varying = sorted((key for key in finite if np.ptp(finite[key]) > 0), key=lambda key: not PAYS.search(key))
    # An entry that is the whole reward would hide the parts.
    parts = [key for key in varying if len(_independent([rewards, finite[key]])) == 2]
    weights: dict[str, float] = {}
    for keys in [parts, varying] if np.ptp(rewards) > 0 and len(parts) < len(varying) else [parts]:
        kept = [keys[at] for at in _independent([finite[key] for key in keys])][:_MOST_COLUMNS]
        if weights := _shown_weights(rewards, {key: finite[key] for key in kept}):
            break
    # A constant, such as a bonus for being alive, has no weight to be fitted. It must be what is left.
    left = np.median(rewards - sum(weight * finite[key] for key, weight in weights.items()))
    for key, values in finite.items():
        if key not in varying and PAYS.search(key) and values[0] and np.isclose(abs(values[0]), abs(left), 1e-5, 0):
            weights[key] = float(np.sign(left * values[0]))
            break
    return {key: weights[key] for key in info if key in weights}


def split_into_terms(rewards: np.ndarray, info: Mapping[str, np.ndarray], weights: Mapping[str, float]) -> Terms:
    if not weights:
        return {"native": rewards}
    terms = {key: weight * info[key] for key, weight in weights.items()}
    left = rewards - sum(terms.values())
    beyond_rounding = np.abs(left) > 5 * _slack(rewards, np.stack(list(terms.values()), axis=1))
    return terms | ({REMAINDER: left * beyond_rounding} if beyond_rounding.any() else {})


def _shown_weights(rewards: np.ndarray, columns: dict[str, np.ndarray]) -> dict[str, float]:
    """Fit them all, drop those that the fit does not bear out, and fit again."""
    while columns:
        x = np.stack([*columns.values(), np.ones(len(rewards))], axis=1)
        fitted = _least_absolute(x, rewards)
        slack = _slack(rewards, x * fitted)
        exact = np.abs(rewards - x @ fitted) <= slack
        pairs = zip(columns.items(), fitted, strict=False)
        shown = {key: weight for (key, values), weight in pairs if _is_borne_out(key, values, weight, exact, slack)}
        if len(shown) == len(columns):
            return {key: float(f"{weight:.6g}") for key, weight in shown.items()}
        columns = {key: columns[key] for key in shown}
    return {}


def _is_borne_out(key: str, values: np.ndarray, weight: float, exact: np.ndarray, slack: np.ndarray) -> bool:
    change = values - np.median(values)
    matters = np.abs(weight * change) > 10 * slack
    if not matters.any():
        return False
    share, levels = exact[matters].mean(), len(np.unique(values[matters & exact]))
    # A flag could agree by chance, and any weight fits an entry that changes at one step.
    repeated = np.count_nonzero(matters) >= 3 or (bool(PAYS.search(key)) and np.isclose(abs(weight), 1))
    return bool(share > (0.5 if levels >= 10 else 0.9) and repeated)


def _least_absolute(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The fit with the least absolute error, by reweighted least squares. It is exact wherever most steps allow."""
    scale = np.abs(x).max(axis=0)
    x, trust, fitted = x / scale, np.ones(len(y)), np.zeros(x.shape[1])
    for _ in range(_REWEIGHTINGS):
        weighted = x * trust[:, None]
        fitted += np.linalg.lstsq(weighted.T @ x, weighted.T @ (y - x @ fitted), rcond=1e-15)[0]
        trust = 1 / np.maximum(np.abs(y - x @ fitted), 1e-8 * np.abs(y).mean() + 1e-30)
    return fitted / scale


def _slack(rewards: np.ndarray, terms: np.ndarray) -> np.ndarray:
    return _TOLERANCE * (np.abs(rewards) + np.abs(terms).sum(axis=1) + 0.1 * np.abs(rewards).mean())


def _independent(columns: list[np.ndarray]) -> list[int]:
    """The places of those that are no linear function of earlier ones."""
    basis: list[np.ndarray] = []
    kept = []
    for at, column in enumerate(columns):
        left = centred = column - column.mean()
        for unit in basis:
            left = left - (left @ unit) * unit
        if np.linalg.norm(left) > 1e-5 * np.linalg.norm(centred):
            basis.append(left / np.linalg.norm(left))
            kept.append(at)
    return kept
