"""Bonuses for states that are new, in fixed random features."""

import numpy as np

from ...reward.method_terms import Arrays, embedded, re3, rnd
from .network import fit, keep_latest, new_network, squared_error
from .part import Part, Step

EMBEDDING, RE3_STORE, RND_STEPS = 32, 1000, 16
# The states that a refit goes by.
_RECENT = 2048


class E3B(Part):
    """Its memory is the episode's, so there is nothing to fit."""

    def begin(self, rng: np.random.Generator) -> None:
        size = len(self.learned["offset"])
        weights = rng.normal(size=(size, EMBEDDING)) * 6 / np.sqrt(size)
        self.learned["encoder"] = np.vstack([weights, rng.uniform(0, 2 * np.pi, EMBEDDING)])


class _Lifelong(E3B):
    """Its bonus is divided by its root mean square over the training so far, and is 0 until the first refit."""

    def begin(self, rng: np.random.Generator) -> None:
        super().begin(rng)
        self.learned["novelty_scale"], self.state["squares"] = np.array(0.0), np.zeros(2)

    def observe(self, step: Step) -> None:
        keep_latest(self.state, "recent", self.setup.features(step.transition.s), _RECENT)

    def rescale(self, bonuses: np.ndarray) -> None:
        self.state["squares"] += [np.mean(bonuses**2), 1]
        self.learned["novelty_scale"] = np.array((self.state["squares"][0] / self.state["squares"][1] + 1e-12) ** -0.5)

    @property
    def unscaled(self) -> Arrays:
        return {**self.learned, "novelty_scale": np.array(1.0)}


class RND(_Lifelong):
    def begin(self, rng: np.random.Generator) -> None:
        super().begin(rng)
        self.learned.update(new_network("rnd", len(self.learned["offset"]), EMBEDDING, rng))

    def refit(self, rng: np.random.Generator) -> None:
        x = self.state["recent"]
        fit(self.learned, "rnd", x, embedded(x, self.learned), squared_error, RND_STEPS, rng)
        self.rescale(rnd(x, self.unscaled))


class RE3(_Lifelong):
    """Each refit replaces a tenth of the store, so it holds the last ten or so."""

    def begin(self, rng: np.random.Generator) -> None:
        super().begin(rng)
        self.learned["re3_store"] = np.zeros((RE3_STORE, EMBEDDING))

    def refit(self, rng: np.random.Generator) -> None:
        x, count = self.state["recent"], RE3_STORE // 10 if self.state["squares"][1] else RE3_STORE
        keep_latest(self.learned, "re3_store", embedded(rng.choice(x, count), self.learned), RE3_STORE)
        self.rescale(re3(rng.choice(x, 256), self.unscaled))
