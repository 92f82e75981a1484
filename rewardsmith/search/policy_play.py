"""The worker's job that plays an earlier run's policy in this task, before training learns from it."""

from ..critic.guide import GuidePlay
from ..data.description import Description, selection_episodes
from ..data.episodes import save, summarise
from ..data.policy import NumpyPolicy
from ..envs.make import for_few_envs, make_task_env
from ..envs.seeding import derive_seeds
from ..envs.task_env import TaskEnv
from ..errors import Finding
from ..rl.evaluation import evaluate_policies
from ..runs.layout import EPISODES, POLICY
from ..stats.ranking import shows_signal
from ..workers.job import Context, job

_ENVS = 16


@job("sim")
def play_policy(context: Context, env: Description, sample_actions: bool) -> GuidePlay:
    """It is judged as a scripted guide is, on the same starts. Its episodes are stored only as demonstrations."""
    task, policy = env.task.updated("train", sample_actions=sample_actions), NumpyPolicy.load(context.inputs[POLICY])
    with make_task_env(for_few_envs(task), _ENVS, None if task.parts.takes_demonstrations else ()) as task_env:
        task_env.reset(derive_seeds(task_env.num_envs, "guide"))
        if problem := _misfit(policy, task_env):
            return GuidePlay([Finding("shape", problem, "Keep the observation and the actions the same.")])
        seeds = derive_seeds(selection_episodes(task), "guide")
        [episodes] = evaluate_policies(task_env, [(policy, seeds)], task_env.num_envs)
    if task.parts.takes_demonstrations:
        save(episodes, context.out / EPISODES)
    result = summarise([episode.outcome for episode in episodes])
    kept = bool(result.success) if task.measure.success else shows_signal(result, env.random, env.idle)
    return GuidePlay(result=result, kept=kept, other_steps=sum(map(len, episodes)))


def _misfit(policy: NumpyPolicy, task_env: TaskEnv) -> str | None:
    actions = task_env.actions
    its = _spaces(len(policy.obs_mean), policy.choices.tolist(), len(policy.biases[-1]))
    ours = _spaces(task_env.obs.shape[1], [int(count) for count in actions.choices], actions.outputs)
    return None if its == ours else f"The policy has {its}, and this task has {ours}."


def _spaces(inputs: int, choices: list[int], outputs: int) -> str:
    actions = f"discrete actions of sizes {choices}" if choices else f"a continuous action of size {outputs}"
    return f"an observation of size {inputs} and {actions}"
