"""Combiners, which turn a reward's terms into the one number that training maximises.

To add one, subclass `Combiner`, and name it in `COMBINERS` and among the values of `Parts.combiner` in
task/settings.py. Exports carry a copy of this file, so it may need only NumPy.
"""

from pathlib import Path

import numpy as np

from ..errors import Finding, RewardFault
from .program import Terms, total


class Combiner:
    """The sum of the terms. Each term, and each result, has shape (N,).

    One that needs only this step overrides `transform`, and the critic can check it. One that learns in training is
    `stateful` and overrides `pay`. It keeps all that it learns in `state`, which is saved beside the policy.
    """

    # How prompts finish the sentence "The reward is ..." after speaking of the terms.
    description = "their sum"
    stateful = False

    def __init__(self) -> None:
        self.state: dict[str, np.ndarray] = {}

    @staticmethod
    def transform(terms: Terms) -> Terms:
        """Each term's part of the reward, which is their sum. For a minimum, zero all but the smallest term."""
        return terms

    def pay(self, terms: Terms, sparse: np.ndarray) -> np.ndarray:
        """The reward for transformed `terms`. `sparse` is this step's success, or else its score."""
        return total(terms)

    def save(self, path: Path) -> None:
        np.savez(path, **self.state)  # type: ignore[arg-type]

    def load(self, path: Path) -> None:
        with np.load(path) as file:
            self.state = dict(file)


class Clip(Combiner):
    """The sum, held within [-1, 1]."""

    description = "their sum, clipped to [-1, 1]"

    @staticmethod
    def transform(terms: Terms) -> Terms:
        excess = np.maximum(np.abs(total(terms)), 1.0)
        return {name: values / excess for name, values in terms.items()}


class Sign(Combiner):
    """sign(sparse) + 0.1 sign(dense), as in Auto MC-Reward."""

    description = "sign(sparse) + 0.1 sign(dense)"

    @staticmethod
    def transform(terms: Terms) -> Terms:
        if terms.keys() != {"dense", "sparse"}:
            message = f"It returned the terms {', '.join(list(terms)[:8])}, and this method takes `dense` and `sparse`."
            raise RewardFault(Finding("contract", message, 'Return {"dense": ..., "sparse": ...} and nothing else.'))
        return {"dense": 0.1 * np.sign(terms["dense"]), "sparse": np.sign(terms["sparse"])}


class Counts(Combiner):
    """sparse + BONUS / sqrt(visits to the binned progress), where each term is the progress of one subtask.

    The bins of the subtasks are added up into one cell. Progress is expected in [0, 1]; the range widens if need be.
    """

    description = "a bonus for progress in the subtasks that the policy seldom makes"
    stateful = True
    BONUS = 0.1
    COARSE, FINE = 20, 100

    def pay(self, terms: Terms, sparse: np.ndarray) -> np.ndarray:
        progress, state = _side_by_side(terms, self.state), self.state
        bins = np.append(np.full(len(terms) - 1, self.COARSE), self.FINE)
        if "visits" not in state:
            state.update(low=np.zeros(len(bins)), high=np.ones(len(bins)), visits=np.zeros(bins.sum() + 1, np.int64))
        low = np.minimum(state["low"], progress.min(axis=0), out=state["low"])
        high = np.maximum(state["high"], progress.max(axis=0), out=state["high"])
        cells = ((progress - low) / (high - low) * bins).astype(np.int64).sum(axis=1)
        np.add.at(state["visits"], cells, 1)
        return sparse + self.BONUS / np.sqrt(state["visits"][cells])


class Hierarchy(Combiner):
    """A Bradley-Terry reward, linear in the terms, which are signals in order of importance (HERON).

    It is fitted to pairs of recent steps. In a pair, the first signal that differs by more than its standard
    deviation says which step is the better.
    """

    description = "learned from them, as signals in order of importance"
    stateful = True
    KEPT, REFIT_AFTER, PAIRS = 4096, 256, 2048

    def pay(self, terms: Terms, sparse: np.ndarray) -> np.ndarray:
        signals, state = _side_by_side(terms, self.state), self.state
        if "seen" not in state:
            state.update({name: np.zeros(len(terms)) for name in ("sums", "squares", "mean", "scale", "weights")})
            state.update(seen=np.array(0), recent=np.zeros((self.KEPT, len(terms))))
        before = int(state["seen"])
        state["recent"][(before + np.arange(len(signals))) % self.KEPT] = signals
        state["seen"] += len(signals)
        state["sums"] += signals.sum(axis=0)
        state["squares"] += (signals**2).sum(axis=0)
        if state["seen"] // self.REFIT_AFTER > before // self.REFIT_AFTER:
            self._refit()
        return (signals - state["mean"]) * state["scale"] @ state["weights"]

    def _refit(self) -> None:
        state, seen = self.state, int(self.state["seen"])
        state["mean"] = state["sums"] / seen
        sd = np.sqrt(np.maximum(state["squares"] / seen - state["mean"] ** 2, 0.0))
        state["scale"] = np.divide(1.0, sd, out=np.zeros_like(sd), where=sd > 1e-6 * np.abs(state["mean"]) + 1e-12)
        first, second = np.random.default_rng(seen).integers(min(seen, self.KEPT), size=(2, self.PAIRS))
        gaps = (state["recent"][first] - state["recent"][second]) * state["scale"]
        gaps = gaps[(np.abs(gaps) > 1).any(axis=1)]
        # Each pair is turned so that its better step comes first.
        gaps *= np.sign(gaps[np.arange(len(gaps)), (np.abs(gaps) > 1).argmax(axis=1)])[:, None]
        for _ in range(5 if len(gaps) else 0):
            wrong = 0.5 - 0.5 * np.tanh(gaps @ state["weights"] / 2)
            state["weights"] += 0.5 * (wrong @ gaps / len(gaps) - 0.001 * state["weights"])


class Gate(Combiner):
    """This and the next two are applied as code round the reward's own: see reward/method.py."""

    description = (
        "their sum, with a gate. Terms whose names begin with `outcome` are always paid, and should grade the result "
        "so that they add up to 1 or more over a good episode; with none, success is the outcome. What the other "
        "terms gain is held back until then"
    )


class Product(Combiner):
    description = (
        "a product. Terms whose names begin with `soft` are factors from 0 to 1, which are 1 where nothing is wrong. "
        "They multiply the sum of the other terms, which should be progress. Terms whose names begin with `outcome`, "
        "such as the price of a crash, are added to the product"
    )


class Potential(Combiner):
    description = (
        "their change. Each term is a potential, which says how good the state `s` is, and pays its discounted change "
        "over the step. Terms whose names begin with `outcome` are paid as they are; with none, success is paid"
    )


COMBINERS: dict[str, type[Combiner]] = {
    "sum": Combiner,
    "clip": Clip,
    "sign": Sign,
    "counts": Counts,
    "hierarchy": Hierarchy,
    "gate": Gate,
    "product": Product,
    "potential": Potential,
}


def _side_by_side(terms: Terms, state: dict[str, np.ndarray]) -> np.ndarray:
    """The terms as columns. State is kept for each column, so they may not change."""
    if state.setdefault("names", np.array(list(terms))).tolist() != list(terms):
        message = "Its terms changed between steps, and this method keeps statistics for each."
        raise RewardFault(Finding("contract", message, "Return the same terms in the same order at every step."))
    return np.stack(list(terms.values()), axis=1)
