"""`clips`, `judge` and `review`: videos of a run's candidates, for a vision model or a person to watch."""

import itertools
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..analyzer.vision_judge import MOST_JUDGED, ask_for_ranking, pose
from ..errors import InputError, Paused, suggest
from ..files import write_json
from ..llm.calls import Calls, check_model
from ..runs.clips import Clips, read_clips
from ..runs.folder import Candidate, RunFolder
from ..runs.layout import EPISODES
from ..runs.leaderboard import Leaderboard
from ..runs.steering import read_steering, record_preference
from ..runs.task_files import copied_task, current_task
from ..search.context import templates_of
from ..search.progress import Listener, Silent
from ..stats.ranking import rank
from ..task.method import WITHOUT_CALLS
from ..task.settings import LlmSettings, Task
from ..task.taskfile import overlay, parse_task
from ..video.clips import make_clips
from ..web.review import Api, ReviewPage
from . import feedback
from .agent import ask_for_confirmation
from .inputs import StrPath

FINALISTS = 6


def clips(run: StrPath, *ids: str, listener: Listener | None = None) -> dict[str, Clips]:
    """Film the best, a typical and the worst episode of each candidate: by default, all that were fully trained.

    Stored clips are reused, and another process may be working on the run. This runs the run's env and rewards.
    """
    folder, listener = RunFolder(Path(run)), listener or Silent()
    chosen = filmable(folder, ids)
    faults = make_clips(folder.paths, _probed_task(folder), chosen, listener.say)
    found = {c.id: made for c in chosen if (made := read_clips(folder.path, c.id))}
    if not found:
        raise InputError("no-clips", "\n".join(faults) or f"No clips could be stored in {folder.path}.")
    for fault in faults:
        listener.say(f"Warning: {fault}")
    return found


def filmable(run: RunFolder, ids: Sequence[str]) -> list[Candidate]:
    """The candidates named; or else the fully trained ones and the best."""
    known = {candidate.id: candidate for candidate in run.candidates()}
    stored = {id: c for id, c in known.items() if c.stage and (run.path / c.stage / EPISODES).is_file()}
    for id in ids:
        if id not in known:
            raise InputError("no-candidate", f"{run.path} has no candidate `{id}`. {suggest(id, stored)}")
        if id not in stored:
            raise InputError("no-policy", f"{id} has no stored episodes to film: its status is {known[id].status}.")
    usual = [id for id, candidate in stored.items() if candidate.status == "trained" or id == run.state.best]
    if not (ids or usual):
        raise InputError("no-policy", f"No candidate in {run.path} has been trained yet, so there is nothing to film.")
    return [stored[id] for id in dict.fromkeys(ids or usual)]


def _probed_task(run: RunFolder) -> Task:
    """The task as it was trained on. Every probe of a run finds the same horizon and starting values."""
    try:
        task = current_task(run)
    except InputError:
        task = copied_task(run)  # The user's files have changed, and the episodes were played on the old ones.
    return task.with_probed(run.description().task)


@dataclass(frozen=True)
class Judgement:
    """`ranking` holds tiers of equals, best first. `reasons` speak of `labels`, each of which stands for an id."""

    model: str
    ranking: list[list[str]]
    labels: dict[str, str]
    reasons: str


def judge(
    run: StrPath,
    *ids: str,
    model: str,
    max_usd: float | None = None,
    listener: Listener | None = None,
    **settings: Any,
) -> Judgement:
    """Have a vision model rank candidates by their frames, and store that as a model's preferences.

    By default they are the best few by the measures. `max_usd` limits all the run's calls, and beats the run's own
    limit. `settings` may change the table `llm`. The same question is neither bought nor counted twice.
    """
    folder = RunFolder(Path(run))
    task = folder.stored_task
    limit = task.search.max_usd if max_usd is None else max_usd
    llm = _llm_settings(task, model, settings)
    model = check_model(model, llm, limit)
    if model in WITHOUT_CALLS:
        raise InputError("no-model", f"Judging needs a model that sees images, and `{model}` is none.")
    sheets = _sheets(folder, _finalists(folder, ids), listener)
    remarks = [remark.text for remark in read_steering(folder.path).standing_remarks]
    question = pose(task.goal, remarks, sheets, templates_of(task))
    key = question.key(model)
    try:
        with Calls(model, folder.paths.calls, llm, limit) as calls:
            ranking, reasons = ask_for_ranking(calls, key, question, task.search.repairs)
    except Paused as pause:
        again = "To go on with judging, repeat `rewardsmith judge`; `resume` does not."
        raise Paused(pause.code, f"{pause.message}\n{again}", pause.status) from None
    judgement = Judgement(model, ranking, question.ids, reasons)
    _record(folder, key, judgement)
    return judgement


def _llm_settings(task: Task, model: str, settings: Mapping[str, Any]) -> LlmSettings:
    for key in settings:
        if key.partition(".")[0] != "llm":
            raise InputError("bad-flag", f"`{key}` has no bearing on judging. Only the settings under `llm` have.")
    # The task's prices are those of the model that wrote its rewards.
    llm = task.llm if model == task.search.model else replace(task.llm, input_price=None, output_price=None)
    data = overlay({"goal": task.goal, "env": task.env, "llm": asdict(llm)}, settings)
    return parse_task(data, Path.cwd(), "The settings").llm


def _finalists(run: RunFolder, ids: Sequence[str]) -> list[str]:
    chosen = filmable(run, ids)
    # Not by the standing, which a verdict changes: asking again would then be a new question.
    order = [c.id for c in chosen] if ids else rank({c.id: c.result for c in chosen if c.result})[:FINALISTS]
    if not 2 <= len(order) <= MOST_JUDGED:
        raise InputError("bad-flag", f"A ranking takes 2 to {MOST_JUDGED} trained candidates, not {len(order)}.")
    return order


def _sheets(run: RunFolder, ids: Sequence[str], listener: Listener | None) -> dict[str, Path]:
    """The sheet of each candidate's typical episode, filmed now if need be."""
    found, sheets = clips(run.path, *ids, listener=listener), {}
    for id in ids:
        made = found.get(id)
        if not (made and (name := made.clips[(len(made.clips) - 1) // 2].sheet)):
            why = made.why_no_video if made else "It could not be filmed."
            raise InputError("no-frames", f"{id} has no frames to judge. {why}")
        sheets[id] = made.folder / name
    return sheets


def _record(run: RunFolder, key: str, judgement: Judgement) -> None:
    path = run.paths.judgement(key)
    if path.exists():
        return
    leader = Leaderboard(run).leader_without("model")
    for higher, lower in itertools.combinations(judgement.ranking, 2):
        for better, worse in itertools.product(higher, lower):
            record_preference(run.path, better, worse, "model", leader)
    write_json(path, asdict(judgement))


def review(run: StrPath, *, port: int = 0, on_ready: Callable[[str], object] | None = None) -> None:
    """Serve a run's review page on loopback until interrupted. By default it takes any free port.

    `on_ready` gets the page's link, which is otherwise printed. Filming and further rounds run the run's code.
    """
    if missing := [name for name in ("fastapi", "uvicorn") if find_spec(name) is None]:
        message = f"The review page needs {' and '.join(missing)}. Run: pip install fastapi uvicorn"
        raise InputError("missing-extra", message)
    from ..web.server import serve

    steering = feedback.feedback, feedback.withdraw, feedback.prefer, feedback.withdraw_preference, feedback.require
    api = Api(*steering, clips, ask_for_confirmation)
    page = ReviewPage(Path(run), api)
    # Ctrl-C is the ordinary way to end it.
    with suppress(KeyboardInterrupt):
        serve(page, port, on_ready or _print_link)


def _print_link(link: str) -> None:
    print(f"Open {link}\nAnyone on this machine with that link can steer the run. Ctrl-C ends it.", file=sys.stderr)
