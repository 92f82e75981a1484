"""Combining a judge's choices between candidates, which may contradict one another."""

from collections.abc import Sequence

# A weak pull towards 0, which gives an unbeaten candidate a finite strength.
_PRIOR = 0.01


def strengths(pairs: Sequence[tuple[str, str]]) -> dict[str, float]:
    """Bradley-Terry strengths, where P(a beats b) = sigmoid(a - b), from (better, worse) pairs by Newton's method."""
    if not pairs:
        return {}
    import numpy as np

    index = {name: at for at, name in enumerate(dict.fromkeys(name for pair in pairs for name in pair))}
    games = np.zeros((len(pairs), len(index)))
    for game, (better, worse) in zip(games, pairs, strict=True):
        game[index[better]], game[index[worse]] = 1.0, -1.0
    fitted = np.zeros(len(index))
    for _ in range(100):
        upset = 1 / (1 + np.exp(games @ fitted))
        curvature = (games.T * (upset * (1 - upset))) @ games + _PRIOR * np.eye(len(index))
        step = np.linalg.solve(curvature, upset @ games - _PRIOR * fitted)
        fitted += step / max(1.0, np.abs(step).max() / 2)
        if np.abs(step).max() < 1e-9:
            break
    return {name: round(float(fitted[at]), 6) for name, at in index.items()}


def favoured_and_rejected(pairs: Sequence[tuple[str, str]]) -> tuple[list[str], list[str]]:
    """Those of at least average strength, and the rest; each best first. In a tie, the latest to win leads."""
    fitted = strengths(pairs)
    last_win = {better: at for at, (better, _) in enumerate(pairs)}
    order = sorted(fitted, key=lambda name: (-fitted[name], -last_win.get(name, -1)))
    return [name for name in order if fitted[name] >= 0], [name for name in order if fitted[name] < 0]
