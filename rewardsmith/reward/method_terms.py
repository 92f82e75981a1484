"""What methods add to a reward's own terms: blends of them, and terms that are learned.

Each function is a pure one of its arguments, with the batch on the first axis. `x` are the scaled features of a state,
and `learned` the arrays that rl/learned fits. An export's reward.py has a copy of those that it uses, so they may need
only NumPy and one another.
"""

from typing import Any

import numpy as np

from .program import Terms

Arrays = dict[str, np.ndarray]


def named_terms(returned: Any, count: int) -> Terms:
    """What a reward returns, as an array for each name."""
    named = returned if isinstance(returned, dict) else {"reward": returned}
    return {name: value + np.zeros(count) for name, value in named.items()}


def with_outcome(terms: Terms, success: np.ndarray) -> Terms:
    """Success is the outcome, unless a term is named so."""
    return terms if any(name.startswith("outcome") for name in terms) else {**terms, "outcome": 1.0 * success}


def gate(terms: Terms, mem: Any) -> Terms:
    """What the other terms gain counts only once the `outcome` terms add up to 1. What they lose counts at once."""
    values = np.stack(list(terms.values()), axis=1)
    is_outcome = np.array([name.startswith("outcome") for name in terms])

    def due(earned: np.ndarray) -> np.ndarray:
        is_open = np.sum(earned * is_outcome, axis=1, keepdims=True) >= 1 - 1e-9
        return np.where(is_open | is_outcome, earned, np.minimum(earned, 0.0))

    before = mem.gate_earned[:, : len(terms)]
    mem.gate_earned = np.concatenate([before + values, mem.gate_earned[:, len(terms) :]], axis=1)
    return dict(zip(terms, (due(before + values) - due(before)).T, strict=True))


def product(terms: Terms) -> Terms:
    """Progress times each `soft` factor, plus the `outcome` terms. A factor's term is what it takes away.

    Progress is the sum of the other terms. A factor cannot soften a loss of it.
    """
    left = np.maximum(sum(value for name, value in terms.items() if not name.startswith(("soft", "outcome"))), 0.0)
    paid = dict(terms)
    for name in [name for name in terms if name.startswith("soft")]:
        paid[name] = left * (np.clip(terms[name], 0.0, 1.0) - 1)
        left = left + paid[name]
    return paid


def potential(terms: Terms, gamma: float, first: np.ndarray, terminated: np.ndarray, mem: Any) -> Terms:
    """Each term but the `outcome` is a potential, and pays its discounted change (Ng et al., 1999).

    It is 0 where an episode has terminated, and at the start it is taken to be that of the `first` step.
    """
    values = np.stack(list(terms.values()), axis=1)
    before = np.where(first[:, None], values, mem.potentials[:, : len(terms)])
    mem.potentials = np.concatenate([values, mem.potentials[:, len(terms) :]], axis=1)
    change = gamma * values * ~terminated[:, None] - before
    return {name: terms[name] if name.startswith("outcome") else change[:, at] for at, name in enumerate(terms)}


def scaled(fields: list[np.ndarray], learned: Arrays) -> np.ndarray:
    """The fields side by side, each from -1 to 1 over the range that was seen before training."""
    x = np.concatenate([field.reshape(len(field), -1) for field in fields], axis=1, dtype=float)
    return np.fmin(np.fmax((x - learned["offset"]) * learned["scale"], -5.0), 5.0)


def network(x: np.ndarray, learned: Arrays, name: str) -> np.ndarray:
    """Two tanh layers and a linear one. The last row of each is its bias."""
    for depth in range(3):
        layer = learned[f"{name}_{depth}"]
        x = (np.tanh(x) if depth else x) @ layer[:-1] + layer[-1]
    return x


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(logits / 2)


def state_value(x: np.ndarray, learned: Arrays) -> np.ndarray:
    """How good the labels say that a state is, from 0 to 1."""
    return learned["is_fitted"] * sigmoid(network(x, learned, "model")[:, 0])


def episode_end(x: np.ndarray, share_of_horizon: np.ndarray, learned: Arrays) -> np.ndarray:
    """What a verdict goes by: the last state, and how long the episode took."""
    return np.concatenate([x[:, : len(learned["model_0"]) - 2], share_of_horizon[:, None]], axis=1)


def events(x: np.ndarray, x_before: np.ndarray, learned: Arrays) -> np.ndarray:
    """For each event, whether its feature has just come into its interval."""
    entries, lows, highs = learned["event_entries"], learned["event_lows"], learned["event_highs"]
    now, before = x[:, entries], x_before[:, entries]
    return (lows <= now) & (now < highs) & ~((lows <= before) & (before < highs))


def event_bonus(happened: np.ndarray, learned: Arrays, mem: Any) -> np.ndarray:
    """An event that is labelled helpful pays 1 / n^3 the n-th time in an episode."""
    mem.event_counts = mem.event_counts + happened
    return happened / np.maximum(mem.event_counts, 1.0) ** 3 @ learned["event_labels"]


def action_entries(action: np.ndarray, learned: Arrays) -> np.ndarray:
    """A flag for each option of a discrete action, or else the action itself."""
    flat = action.reshape(len(action), -1)
    return (flat[..., None] == learned["options"]).reshape(len(flat), -1) if len(learned["options"]) else flat


def relatedness_gain(action: np.ndarray, step: np.ndarray, gamma: float, learned: Arrays, mem: Any) -> np.ndarray:
    """The change in how well the frequencies of the actions so far fit the goal."""
    before = mem.action_sums / np.maximum(step - 1, 1)[:, None]
    mem.action_sums = mem.action_sums + action_entries(action, learned)
    now = mem.action_sums / np.maximum(step, 1)[:, None]
    return gamma * (2 * state_value(now, learned) - 1) - (2 * state_value(before, learned) - 1)


def distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """From each row of `a` to each of `b`, as the root mean square over the features."""
    squares = (a * a).sum(axis=1)[:, None] + (b * b).sum(axis=1) - 2 * a @ b.T
    return np.sqrt(np.maximum(squares, 0.0) / a.shape[1] + 1e-8)


def transport_costs(costs: np.ndarray) -> np.ndarray:
    """What each row pays to move its mass, under Sinkhorn's plan between even masses on the rows and the columns."""
    kernel = np.exp(-costs / (0.05 * costs.max()))
    by_column = np.ones(costs.shape[1])
    for _ in range(100):
        by_row = 1 / (kernel @ by_column) / costs.shape[0]
        by_column = 1 / (by_row @ kernel) / costs.shape[1]
    return len(costs) * by_row * ((kernel * costs) @ by_column)


def transport(x: np.ndarray, step: np.ndarray, done: np.ndarray, learned: Arrays, mem: Any) -> np.ndarray:
    """An episode earns the mean of exp(-5 cost) over its states, under the transport to the nearest demonstration.

    One that ends early counts as staying where it ended. The transport is known only at the end, so until then a
    quarter is paid in advance for the demonstrated states that it has come near.
    """
    shown, slot = learned["demonstrations"], (step - 1) // learned["stride"]
    later = np.arange(shown.shape[1]) >= slot[:, None]
    mem.transport_path = np.where(later[..., None], x[:, None], mem.transport_path)
    near = np.exp(-5 * distances(x, shown.reshape(-1, x.shape[1]))).reshape(mem.transport_nearest.shape)
    before = mem.transport_nearest.mean(axis=2).max(axis=1) / 4
    mem.transport_nearest = np.maximum(mem.transport_nearest, near)
    earned = mem.transport_nearest.mean(axis=2).max(axis=1) / 4
    for env in np.flatnonzero(done):
        costs = [transport_costs(distances(mem.transport_path[env], each)) for each in shown]
        earned[env] = np.exp(-5 * np.array(costs)).mean(axis=1).max()
    return earned - before


def stage_likeness(x: np.ndarray, learned: Arrays) -> np.ndarray:
    """How like each demonstrated stage a state is, from 0 to 1. A stage weighs twice as much as the one before."""
    squares = ((x[:, None] - learned["stage_means"]) ** 2 * learned["stage_precisions"]).sum(axis=2)
    weights = 2.0 ** np.arange(squares.shape[1])
    return np.exp(-0.5 * squares) @ weights / weights.sum()


def likelihood(x: np.ndarray, x_before: np.ndarray, learned: Arrays) -> np.ndarray:
    """The log-likelihood of this step's change under a predictor of demonstrations, from -10 to 0 as 0 to 1."""
    errors = (x - x_before) * learned["change_scale"] - network(x_before, learned, "predictor")
    return np.maximum(1 - 0.05 * np.mean(errors**2 * learned["predictor_precision"], axis=1), 0.0)


def embedded(x: np.ndarray, learned: Arrays) -> np.ndarray:
    """Fixed random features, of about unit length."""
    encoder = learned["encoder"]
    return np.cos(x @ encoder[:-1] + encoder[-1]) * np.sqrt(2 / encoder.shape[1])


def rnd(x: np.ndarray, learned: Arrays) -> np.ndarray:
    """The error of a network that has been learning to predict the random features."""
    return learned["novelty_scale"] * ((network(x, learned, "rnd") - embedded(x, learned)) ** 2).sum(axis=1)


def re3(x: np.ndarray, learned: Arrays) -> np.ndarray:
    """log(1 + the distance to the fifth nearest of the stored states), in random features."""
    store = learned["re3_store"]
    nearest = np.partition(distances(embedded(x, learned), store), 4, axis=1)[:, 4]
    return learned["novelty_scale"] * np.log1p(nearest * np.sqrt(store.shape[1]))


def e3b(x: np.ndarray, learned: Arrays, mem: Any) -> np.ndarray:
    """f' C^-1 f, where C is 0.1 plus the sum of f f' over the episode so far. It is scaled to about 1 at first."""
    f = embedded(x, learned)
    solved = (mem.e3b_inverse @ f[:, :, None])[:, :, 0]
    bonus = (f * solved).sum(axis=1)
    mem.e3b_inverse = mem.e3b_inverse - solved[:, :, None] * solved[:, None] / (1 + bonus)[:, None, None]
    return 0.1 * bonus
