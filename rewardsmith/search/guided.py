"""`--guided`: which tasks can have it, what training learns from, and the command that a run may name for it."""

import shlex
from dataclasses import replace

from ..data.description import Description
from ..data.metrics import Result, measures
from ..errors import InputError, RewardError
from ..files import from_json
from ..rl.config import OWN_TRAINERS, require_learner, trainers_of
from ..runs.folder import Candidate, RunFolder
from ..runs.guide import GuideSummary, read_guide, save_guide
from ..runs.layout import EPISODES, GUIDE_POLICY
from ..runs.leaderboard import Leaderboard
from ..runs.summary import Confirmed
from ..stats.ranking import ACHIEVING_SHARE, clearly_above
from ..task.method import calls_a_model, needs_a_guide
from ..task.settings import Task
from .context import Ending, SearchContext
from .guide import asks_for_guide, why_dropped

_GIVE_ONE = "Give --guide FILE, or --guide RUN for an earlier run's policy"


def require_guided_learner(task: Task) -> None:
    """Only our own off-policy learner can learn from episodes that its policy did not play."""
    if not task.train.guided:
        return
    if trainer := next((name.strip() for name in trainers_of(task) if name.strip() not in OWN_TRAINERS), None):
        flag = "--trainer" if trainer == task.train.trainer.strip() else "--confirm-with"
        problem = f"The trainer `{trainer}` cannot learn from a guide's episodes"
        raise InputError("bad-task", f"{problem}. With --guided, use {flag} auto.")
    if task.train.algo.strip().lower() not in ("auto", "sac"):
        problem = f"`{task.train.algo}` cannot learn from a guide's episodes"
        raise InputError("bad-task", f"{problem}. With --guided, use --algo auto.")


def require_guide_source(task: Task, given: bool, searching: bool, give_one: str = _GIVE_ONE) -> None:
    """Refuse a guided run that could come by no guide. A search's model is settled, and drafts any missing measure."""
    if not (setting := needs_a_guide(task)):
        return
    if not (task.measure.defined or searching):
        raise InputError("no-measure", f"{setting} judges the guide by the task's measures, and this task has none.")
    if given or (searching and asks_for_guide(task)):
        return
    why = "Only a search asks a model for one"
    if searching:
        has_model = calls_a_model(task)
        why = "`search.guide_attempts` is 0, so none is asked for" if has_model else "No language model is there to ask"
    raise InputError("no-guide", f"{setting} has no guide to learn from. {why}. {give_one}.")


def set_demonstrator(context: SearchContext) -> None:
    """Once the guide is settled, have every training of a guided run learn from it. Without one, nothing is trained."""
    require_kept(guide := read_guide(context.run.paths), context.jobs.env)
    if guide and context.task.train.guided:
        context.jobs.demonstrator = guide.code or context.run.path / GUIDE_POLICY
    if guide and guide.kept and context.task.parts.takes_demonstrations:
        paths = context.run.paths
        context.jobs.demonstrations = (paths.guide_play(guide.code) if guide.code else paths.policy_play()) / EPISODES
        save_guide(paths, replace(guide, demonstrates=True))


def require_kept(guide: GuideSummary | None, env: Description) -> None:
    if (setting := needs_a_guide(env.task)) and not (guide and guide.kept):
        why = why_dropped(guide, env) if guide else "No guide was written"
        remedy = "Give the same command a guide that works, with --guide FILE."
        if guide and guide.by == "model":
            remedy += " To have the model try again, resume with a higher search.guide_attempts."
        raise RewardError(
            "no-guide", f"{why}, so {setting} has nothing to learn from, and nothing was trained. {remedy}"
        )


def with_guided_advice(context: SearchContext, ending: Ending, searched: bool) -> Ending:
    """Where no reward taught the task alone and a guide does it, the ending names the command for a guided policy."""
    run, env, guide = context.run, context.jobs.env, read_guide(context.run.paths)
    if env.task.train.guided or ending[0] not in ("finished", "no-signal") or not (guide and guide.kept):
        return ending
    confirmed = from_json(Confirmed, run.state.confirmations.get(run.state.best or ""))
    if (confirmed and not _falls_short(confirmed.result, guide, env.random)) or not _can_be_guided(context):
        return ending
    taught = "No reward taught the task alone" if searched else "The reward did not teach the task alone"
    advice = f"{taught}, but the guide gets {measures(guide.result)}. For a policy that also learns from the guide:"
    return ending[0], "\n".join(filter(None, [ending[1], advice, f"  {guided_command(run)}"]))


def guided_command(run: RunFolder) -> str:
    """It trains the run's best reward, or `sparse` if none was trained, on the run's own task and with its guide."""
    candidates, leaderboard = run.candidates(), Leaderboard(run)
    ranked = leaderboard.ranked(candidates) if run.state.baselines else []
    best: Candidate | None = next((c for c in candidates if c.id == run.state.best), next(iter(ranked), None))
    reward = (run.reward_path(best) or best.code or best.id) if best else "sparse"
    guide = run.paths.guide_code if run.paths.guide_code.is_file() else "FILE"
    return shlex.join(map(str, ["rewardsmith", "train", run.path, reward, "--guide", guide, "--guided"]))


def _falls_short(result: Result, guide: GuideSummary, random: Result) -> bool:
    """Whether it clearly has under half of the guide's success or, without that, of its gain on random play."""
    if not clearly_above(guide.result, result):
        return False
    if guide.success is not None:
        return (result.success or 0.0) < ACHIEVING_SHARE * guide.success
    own, guides = ((score or 0.0) - (random.score or 0.0) for score in (result.score, guide.score))
    return result.rate < ACHIEVING_SHARE * guide.result.rate or own < ACHIEVING_SHARE * guides


def _can_be_guided(context: SearchContext) -> bool:
    task = context.task.updated("train", guided=True, algo="auto", trainer="auto", kwargs={}, action_repeat=None)
    try:
        require_learner(replace(context.jobs.env, task=task.updated("search", confirm_with=None)))
    except InputError:
        return False
    return True
