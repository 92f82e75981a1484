"""Reward models that are linear in the designed terms, and so stay readable."""

import numpy as np

from ...reward.method import START_WEIGHTS
from ...reward.program import MAX_TERMS, Terms
from .network import keep_latest
from .part import Part, PolicyGradient, Setup, Step, episode_score

KEPT_EPISODES, FEWEST_EPISODES, RIDGE = 1024, 8, 1e-3
# For a rollout of 2,048 steps, how far a weight moves if its term's gradient points just where the measure's does.
ALIGNMENT_RATE, HEAVIEST = 0.3, 2.0
_CREDIT_DISCOUNT = 0.95


class _TermWeights(Part):
    def begin(self, rng: np.random.Generator) -> None:
        self.learned.update(term_names=np.zeros(0, str), term_weights=np.zeros(0))

    def columns(self, terms: Terms) -> np.ndarray:
        """The terms in the order of `term_names`, which gains those that are new."""
        names = self.learned["term_names"].tolist()
        if new := [name for name in terms if name not in names][: MAX_TERMS - len(names)]:
            start = np.full(len(new), START_WEIGHTS[self.setup.method.reward_model])
            self.learned["term_names"] = np.array(names := names + new)
            self.learned["term_weights"] = np.append(self.learned["term_weights"], start)
        values = np.zeros((self.setup.num_envs, MAX_TERMS))
        for at, name in enumerate(names):
            values[:, at] = terms.get(name, 0.0)
        return values


class Redistribution(_TermWeights):
    """Spreads an episode's score over its steps, by a ridge regression of the score on the sum of each term."""

    def begin(self, rng: np.random.Generator) -> None:
        super().begin(rng)
        self.restart()

    def restart(self) -> None:
        self.state["sums"] = np.zeros((self.setup.num_envs, MAX_TERMS))

    def observe(self, step: Step) -> None:
        sums = self.state["sums"]
        sums += self.columns({**step.terms, "per_step": np.ones(len(sums))})
        if ended := [[*sums[env], episode_score(outcome)] for env, outcome in step.outcomes.items()]:
            keep_latest(self.state, "episodes", np.array(ended), KEPT_EPISODES)
        sums[step.done] = 0.0

    def refit(self, rng: np.random.Generator) -> None:
        episodes = self.state.get("episodes", np.zeros((0, 1)))
        episodes = episodes[np.isfinite(episodes[:, -1])]
        # Scores that are all the same say nothing, as when every recent episode has succeeded.
        if len(episodes) >= FEWEST_EPISODES and np.ptp(episodes[:, -1]) > 0:
            self.learned["term_weights"] = ridge(episodes[:, : len(self.learned["term_names"])], episodes[:, -1])


def ridge(sums: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The weight of each column. The intercept is the same for every episode, so it is not paid."""
    sd = sums.std(axis=0)
    scale = np.divide(1.0, sd, out=np.zeros_like(sd), where=sd > 1e-9 * np.abs(sums).max(axis=0) + 1e-300)
    z = (sums - sums.mean(axis=0)) * scale
    return scale * np.linalg.solve(z.T @ z / len(z) + RIDGE * np.eye(len(sd)), z.T @ (scores - scores.mean()) / len(z))


class Alignment(_TermWeights):
    """Moves each weight by the cosine between its term's policy gradient and the measure's.

    The measure is success, or the score in a rollout where success does not vary.
    """

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._rollout: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []

    def observe(self, step: Step) -> None:
        transition, terms = step.transition, self.columns(step.terms)[:, : len(self.learned["term_names"])]
        score = transition.sparse if transition.score is None else np.nan_to_num(transition.score)
        paid = np.column_stack([transition.sparse, score, terms])
        self._rollout.append((paid, step.done, self.setup.features(transition.prev)))

    def after_rollout(self, policy_gradient: PolicyGradient) -> None:
        (paid, done, x), self._rollout = zip(*self._rollout, strict=True), []
        rewards = np.stack([np.pad(each, [(0, 0), (0, paid[-1].shape[1] - each.shape[1])]) for each in paid])
        varies = np.ptp(rewards, axis=(0, 1)) > 0
        if not varies[:2].any():
            return
        credit = advantages_of(rewards, np.stack(done), np.stack(x))
        wanted = policy_gradient(credit[..., varies.argmax()])
        cosines = [cosine(policy_gradient(credit[..., at]), wanted) for at in range(2, len(varies))]
        rate = ALIGNMENT_RATE * min(credit[..., 0].size / 2048, 1.0) ** 0.5
        self.learned["term_weights"] = np.clip(self.learned["term_weights"] + rate * np.array(cosines), 0.0, HEAVIEST)


def advantages_of(rewards: np.ndarray, done: np.ndarray, x: np.ndarray) -> np.ndarray:
    """For `rewards` of shape (steps, envs, kinds): the returns within the rollout, less a linear guess at them."""
    returns = rewards.copy()
    for step in reversed(range(len(rewards) - 1)):
        returns[step] += _CREDIT_DISCOUNT * ~done[step, :, None] * returns[step + 1]
    cut_off = np.broadcast_to(_CREDIT_DISCOUNT ** np.arange(len(done), 0, -1)[:, None], done.shape)
    known = np.dstack([x, x**2, cut_off, np.ones(done.shape)]).reshape(done.size, -1)
    flat = returns.reshape(done.size, -1)
    left = flat - known @ np.linalg.lstsq(known, flat, rcond=None)[0]
    return (left * (left.std(axis=0) > 1e-9 * np.abs(flat).max(axis=0))).reshape(returns.shape)


def cosine(a: np.ndarray, b: np.ndarray) -> float:
    norms = float(np.linalg.norm(a) * np.linalg.norm(b))
    return float(a @ b) / norms if norms else 0.0
