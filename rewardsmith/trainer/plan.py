"""Training settings, which follow from the task's spaces, horizon and budget."""

from dataclasses import dataclass

from ..core.task import Task

CURVE_POINTS = 16
# Between the ends of stages, checkpoints are evaluated only while that stays below this share of the steps.
EVALUATION_SHARE = 0.1


@dataclass(frozen=True)
class Plan:
    """A training is `iterations` rollouts of `rollout` steps in each of `envs` envs, never more than the budget."""

    envs: int
    rollout: int
    iterations: int
    minibatch: int
    epochs: int
    learning_rate: float
    entropy: float
    log_std: float
    net: list[int]

    @property
    def size(self) -> int:
        return self.envs * self.rollout

    def iteration_at(self, share: float) -> int:
        """The iteration that ends this share of the budget; at least the first."""
        return max(1, round(share * self.iterations))


def make_plan(task: Task, discrete: bool, images: bool = False) -> Plan:
    train = task.train
    off_policy = train.algo == "sac"
    # About 150 updates of the policy, from rollouts large enough for a steady gradient.
    wanted = 256 if off_policy else min(max(train.steps / 150, 512), 4096)
    envs = max(1, min(train.envs or (4 if off_policy else 32 if wanted >= 4096 else 16), train.steps // 2))
    if train.rollout:
        rollout = max(2, min(train.rollout, train.steps // envs))
        iterations = max(1, train.steps // (envs * rollout))
    else:
        iterations = max(1, min(round(train.steps / wanted), train.steps // (2 * envs)))
        rollout = max(2, train.steps // (iterations * envs))
    size = envs * rollout
    minibatch = train.minibatch or (256 if off_policy else max(size // (8 if size > 1536 else 4), 2))
    return Plan(
        envs=envs,
        rollout=rollout,
        iterations=iterations,
        minibatch=minibatch if off_policy else max(2, min(minibatch, size)),
        epochs=train.epochs or 5,
        learning_rate=train.learning_rate or (3e-4 if off_policy else 1e-3 if size > 1536 else 2e-3),
        entropy=train.entropy if train.entropy is not None else 0.01 if discrete else 0.0,
        log_std=train.log_std or 0.0,
        net=train.net or ([256, 256] if off_policy else [64, 64]),
    )
