"""What an export says of itself: its figures, and what it does not carry."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ..core.files import write_text
from ..core.results import Result
from ..core.secrets import REMOVED, variables_in
from ..core.wording import measures
from ..runs.candidate import Candidate
from ..runs.folder import RunFolder
from .checking import Played
from .policies import TrainedPolicy

_FIGURES = ("success", "fail_rate", "score", "episodes", "lost")


def report(
    run: RunFolder, candidate: Candidate, policy: TrainedPolicy, played: Played | None, needed: list[str]
) -> dict[str, Any]:
    """The figures as export.json keeps them, and as `text`."""
    lines = [_as_played(played), *_in_the_run(run, candidate, policy)]
    lines += ["", *(f"- {line}" for line in needed)] if needed else []
    return {
        **{name: getattr(played.result, name) if played else None for name in _FIGURES},
        "policy": policy.stage.relative_to(run.path).as_posix(),
        "in_run": {name: getattr(policy.result, name) for name in _FIGURES},
        "text": "\n".join(lines),
    }


def needs(record: Mapping[str, Any], stripped: Iterable[str], played: Played | None) -> list[str]:
    """`record` is the export's export.json, and `stripped` are its files that a secret was taken out of."""
    task, project = record["task"], record["project"]
    variables = [each["from_env"] for each in variables_in(task["env_kwargs"]) if "default" not in each]
    lines = [f"It needs the environment variable `{name}`." for name in (*variables, *task["sandbox"]["variables"])]
    remedy = "Put it back: it was there for the play above." if project["lacking_secrets"] else "It played without it."
    lines += [f"A secret in `{place}` was replaced by {REMOVED}. {remedy}" for place in stripped]
    for place, original in project["too_large"].items():
        lines.append(
            f"`{original}` was not copied, for its size. The export links to it; elsewhere, copy it to `{place}`."
        )
    if played:
        lines += [f"The env reads `{path}` from there, and not from the export." for path in played.outside]
    if task["probed"]["shares_simulator"]:
        lines.append("Copies of the env share a simulator, so each needs a process of its own.")
    return lines


def write_readme(folder: Path, kind: str, record: Mapping[str, Any]) -> None:
    template = (Path(__file__).parent / f"files/{kind}README.md.txt").read_text(encoding="utf-8")
    goal = "\n".join(f"    {line}" for line in record["task"]["goal"].strip().splitlines())
    said = {"result": record["report"]["text"], "combiner": record["task"]["parts"]["combiner"]}
    write_text(folder / "README.md", template.format(goal=goal, id=record["candidate"], **said))


def _as_played(played: Played | None) -> str:
    if played is None:
        return "This export has not been played, as that takes Isaac Gym's own training script."
    result = played.result
    lost = f" {result.lost} of them ended in an exception of the env's." if result.lost else ""
    return f"Played away from the project, this export got {measures(result)} on {result.episodes} new episodes.{lost}"


def _in_the_run(run: RunFolder, candidate: Candidate, policy: TrainedPolicy) -> list[str]:
    lines = [
        f"The policy got {measures(policy.result)} on {policy.result.episodes} episodes in the run. It is the best "
        f"that the run has for this reward: that of the {policy.origin} on seed {policy.seed}."
    ]
    lines += [f"It was warm-started from the policy of {run.header['warm_start']}."] if policy.warm else []
    if not (confirmed := run.state.confirmations.get(candidate.id)):
        return [*lines, "The reward has not been confirmed on fresh seeds."]
    means = Result(0, confirmed["success"], score=confirmed["score"], fail_rate=confirmed.get("fail_rate"))
    seeds = f"{len(confirmed['per_seed'])} seed{'s' * (len(confirmed['per_seed']) > 1)}"
    return [*lines, f"Trained from scratch on {seeds}, the reward got {measures(means)}."]
