"""The critic at its most thorough, for `check`: short trainings show what a policy makes of a reward.

A search has no need of them, as it goes on to train the reward in earnest.
"""

from dataclasses import dataclass, replace

from ..critic.jobs import Critique
from ..critic.policies import play_policies
from ..critic.returns import SHORT_TRAINING
from ..designer.builtin import BuiltinDesigner, find_signals
from ..errors import InputError
from ..files import short_hash
from ..reward.spec import RewardSpec
from ..rl.jobs import ShortTraining, train_briefly
from ..task.settings import replays
from ..waiting import side_by_side
from ..workers.job import Job, JobFailed
from .guide import has_success
from .jobs import JobClient
from .parents import first_brief

# Without `critic.exploit_steps`: the most env steps and CPU seconds for a training, and for sampling.
TRAINING_STEPS, TRAINING_SECONDS = 150_000, 12.0
SAMPLING_STEPS, SAMPLING_SECONDS = 60_000, 6.0
ON_MEASURES = "policy trained on the measures"
_NOT_SEARCHED = (
    "Only stored play was compared, as no search for an exploit could be made in the steps and the time allowed. "
    "`critic.exploit_steps` gives it more."
)


@dataclass(frozen=True)
class ExploitSteps:
    """The env steps that went into looking for an exploit: in a short training on the reward, and in sampled play."""

    training: int = 0
    sampling: int = 0


def criticise_thoroughly(jobs: JobClient, source: str | None) -> tuple[Critique, ExploitSteps]:
    """`source` is the reward's code, or None for the env's own reward."""
    env, reward = jobs.env, jobs.reward(source or "native")
    given = 0 if env.task.critic.explore_steps == 0 else env.task.critic.exploit_steps
    quick = jobs.criticise_native() if source is None else jobs.criticise(source, steps=0)
    if quick.errors or given == 0 or reward.stateful or not (replays(env.task) and env.task.measure.defined):
        return quick, ExploitSteps()
    bank = dict(jobs.bank)
    try:
        trained = ShortTraining(0) if env.images else _train(jobs, reward, given)
        if trained.finding:
            return Critique([trained.finding]), ExploitSteps()
        steps, seconds = given or min(env.task.train.usual_steps, SAMPLING_STEPS), None if given else SAMPLING_SECONDS
        critique = jobs.criticise_native() if source is None else jobs.criticise(source, steps=steps, seconds=seconds)
    finally:
        jobs.bank = bank
    if not (trained.env_steps or critique.other_steps or critique.errors):
        said = {each.code for each in critique.findings} | {each["code"] for each in critique.not_checked}
        left = [{"code": code, "reason": _NOT_SEARCHED} for code in ("loiter-pays", "farmable") if code not in said]
        critique = replace(critique, not_checked=[*critique.not_checked, *left])
    return critique, ExploitSteps(trained.env_steps, critique.other_steps)


def _train(jobs: JobClient, reward: RewardSpec, given: int | None) -> ShortTraining:
    """Train on the reward, and on the measures if nothing stored shows the goal. Their episodes join the bank."""
    env, rewards = jobs.env, {SHORT_TRAINING: reward}
    if not has_success(jobs.bank.values()):
        signals = jobs.require("Rating the fields", Job(find_signals(env), jobs.paths.job("signals"), jobs.bank))
        if code := BuiltinDesigner(env, signals).propose(first_brief(env.task)).code:
            rewards[ON_MEASURES] = RewardSpec(code)
    folders = {name: jobs.paths.job(f"short-{short_hash(spec.source, 10)}") for name, spec in rewards.items()}
    steps, seconds = given or min(env.task.train.usual_steps, TRAINING_STEPS), None if given else TRAINING_SECONDS

    def train(name: str) -> ShortTraining:
        try:
            return jobs.run(Job(train_briefly(env, rewards[name], steps, seconds), folders[name]))
        except (JobFailed, InputError):
            return ShortTraining(0)  # The env broke or hung under this policy, for which the reward is not refused.

    done = dict(zip(rewards, side_by_side(jobs.threads, train, rewards), strict=True))
    if policies := {name: folders[name] for name in done if done[name].env_steps}:
        inputs, folder = {**jobs.bank, **policies}, folders[SHORT_TRAINING] / "played"
        try:
            jobs.run(Job(play_policies(env.task, list(policies)), folder, inputs))
        except (JobFailed, InputError):
            return ShortTraining(0, done[SHORT_TRAINING].finding)
        jobs.bank["short"] = folder
    return done[SHORT_TRAINING]
