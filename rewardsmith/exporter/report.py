"""What an export says of itself: its figures, and what it needs in order to run."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ..data.metrics import counted, measures, number
from ..files import from_json
from ..reward.spec import BASELINES
from ..runs.figures import guided_note, training_aids
from ..runs.folder import Candidate, RunFolder
from ..runs.guide import read_guide
from ..runs.layout import POLICY
from ..runs.summary import Confirmed, guided_sparse
from ..task.secrets import REMOVED, variables_in
from .choice import TrainedPolicy
from .verify import Playthrough

_FIGURES = ("success", "fail_rate", "score", "rules", "episodes", "lost")


def report(
    run: RunFolder, candidate: Candidate, policy: TrainedPolicy, played: Playthrough | None, needed: list[str]
) -> dict[str, Any]:
    """The figures as export.json keeps them, and as `text`."""
    result = played.result if played else None
    native = ["The reward is the env's own, which the wrapper passes through. So there is no reward.py."]
    guide, sparse = read_guide(run.paths) if run.stored_task.train.guided else None, guided_sparse(run)
    if candidate.id == "sparse":
        native = [
            "The policy was trained on `sparse`, so there is no reward.py. The wrapper pays the env's own reward."
        ]
    lines = native * (candidate.code in BASELINES)
    if run.stored_task.train.guided:
        teacher = f"the policy of {guide.origin}" if guide and guide.origin else "a scripted guide"
        own = f", which itself gets {guide.figures}" if guide else ""
        lines.append(f"The policy is guided: it also learnt from the episodes of {teacher}{own}.")
    lines += [*_as_played(policy, played), *_in_the_run(run, candidate, policy)]
    lines += ["", *(f"- {line}" for line in needed)] if needed else []
    return {
        **{name: getattr(result, name) if result else None for name in _FIGURES},
        "compared_steps": played.compared if played else 0,
        "policy": policy.stage.relative_to(run.path).as_posix() if policy.files else None,
        "in_run": {name: getattr(policy.result, name) for name in _FIGURES},
        "confirmed_with": _confirmed_with(run) if candidate.id in run.state.confirmations else None,
        "guided": run.stored_task.train.guided,
        "guide": guide and {name: getattr(guide.result, name) for name in _FIGURES},
        "sparse": sparse and {name: getattr(sparse.result, name) for name in _FIGURES},
        "text": "\n".join(lines),
    }


def requirements(record: Mapping[str, Any], stripped: Iterable[str], played: Playthrough | None) -> list[str]:
    """`record` is the export's export.json, and `stripped` are its files that a secret was taken out of."""
    task, project = record["task"], record["project"]
    variables = [each["from_env"] for each in variables_in(task["env_kwargs"]) if "default" not in each]
    lines = [f"It needs the environment variable `{name}`." for name in (*variables, *task["sandbox"]["variables"])]
    remedy = "Put it back: it was there for the play above." if project["lacking_secrets"] else "It played without it."
    lines += [f"A secret in `{place}` was replaced by {REMOVED}. {remedy}" for place in stripped]
    for place, original in project["too_large"].items():
        remedy = f"The export links to it; elsewhere, copy it to `{place}`."
        lines.append(f"`{original}` was not copied, for its size. {remedy}")
    if played:
        lines += [f"The env reads `{path}` from there, and not from the export." for path in played.outside]
    if task["probed"]["shares_simulator"]:
        lines.append("Copies of the env share a simulator, so each needs a process of its own.")
    return lines


def _as_played(policy: TrainedPolicy, played: Playthrough | None) -> list[str]:
    lines = []
    if POLICY not in policy.files:
        lines.append(
            "The policy is in model.zip, as Stable-Baselines3 saved it. It has not been played here."
            if policy.files
            else "This export has no policy, as the run keeps none that your own trainer made."
        )
    if played is None:
        why = ", as that takes Isaac Gym's own training script" if POLICY in policy.files else ""
        return [*lines, f"This export has not been played{why}."]
    if result := played.result:
        lost = f" {result.lost} of them ended in an exception of the env's." if result.lost else ""
        got = f"got {measures(result)} on {result.episodes} new episodes"
        lines.append(f"Played away from the project, this export {got}.{lost}")
    else:
        alike, count = played.repeated
        why = "" if alike == count else " In this env, a seed and the actions may not decide an episode."
        lines.append(f"Replayed away from the project, {alike} of the run's {count} stored episodes went alike.{why}")
    if played.compared:
        lines.append(f"Its wrapper gave the terms, ends and outcomes of training's env on {played.compared:,} steps.")
    return lines


def _in_the_run(run: RunFolder, candidate: Candidate, policy: TrainedPolicy) -> list[str]:
    lines = [
        f"The policy got {measures(policy.result)} on {policy.result.episodes} episodes in the run. It is the best "
        f"that the run has for this reward: that of the {policy.origin} on seed {policy.seed}."
    ]
    lines += [f"It was warm-started from the policy of {run.header['warm_start']}."] if policy.warm else []
    if POLICY in policy.files and not (run.confirmed_with and policy.origin == "confirmation"):
        lines += filter(None, [training_aids(run.header.get("train_config", {}))])
    if candidate.shared_steps and policy.origin == "search":
        lines.append(f"Its training began from {candidate.shared_steps:,} steps of earlier candidates' episodes.")
    sparse = guided_sparse(run)
    beside = [f"Under the same guide and steps, `sparse` got {measures(sparse.result)}."] if sparse else []
    beside *= candidate.id != "sparse"
    if not (confirmed := from_json(Confirmed, run.state.confirmations.get(candidate.id))):
        return [*lines, "The reward has not been confirmed on fresh seeds.", *beside]
    means, seeds = confirmed.result, counted(len(confirmed.per_seed), "seed")
    if confirmed.guided:
        got = f"Trained with the guide on {seeds}, the reward got {measures(means)}."
        return [*lines, got, *beside, guided_note(confirmed)]
    by = f" by {trainer}, which was not the search's trainer" if (trainer := _confirmed_with(run)) else ""
    lines.append(f"Trained from scratch on {seeds}{by}, the reward got {measures(means)}.")
    if confirmed.interval:
        measure, (low, high) = "score" if means.success is None else "success", map(number, confirmed.interval)
        lines.append(f"The 95% interval of its {measure}, over training seeds, is {low} to {high}.")
    return lines


def _confirmed_with(run: RunFolder) -> str | None:
    """Without the folder of its file, which may name this machine."""
    return run.confirmed_with and Path(run.confirmed_with).name
