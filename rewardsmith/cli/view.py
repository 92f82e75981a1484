"""The commands for looking at a run: `clips`, `judge`, `report` and `review`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import rewardsmith

from ..data.metrics import number
from ..runs.clips import Clip, Clips
from . import options as o
from . import output
from .output import emit
from .progress import live

if TYPE_CHECKING:
    from ..api.video import Judgement

Ids = Annotated[list[str] | None, typer.Argument(metavar="ID", help="By default, all that were fully trained.")]
Finalists = Annotated[list[str] | None, typer.Argument(metavar="ID", help="By default, the best few.")]
LlmSet = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A setting under [llm]: llm.input_price=3.")
]


def clips(run: o.Run, ids: Ids = None, as_json: o.Json = False) -> None:
    """Film the best, a typical and the worst episode of candidates."""
    with live() as listener:
        found = rewardsmith.clips(run, *(ids or ()), listener=listener)
    emit({"candidates": [_listed(id, made) for id, made in found.items()]}, lambda _: _clips_text(found), as_json)


def _listed(id: str, made: Clips) -> dict[str, Any]:
    """Without the series, and with whole paths."""

    def listed(clip: Clip) -> dict[str, Any]:
        files = {key: name and str(made.folder / name) for key, name in (("video", clip.video), ("sheet", clip.sheet))}
        return {key: value for key, value in vars(clip).items() if key not in ("steps", "terms", "fields")} | files

    return {
        "id": id,
        "folder": str(made.folder),
        "clips": [*map(listed, made.clips)],
        "why_no_video": made.why_no_video,
    }


def _clips_text(found: dict[str, Clips]) -> str:
    rows = [
        [id, clip.kind, clip.ending, str(clip.length), number(clip.score), str(made.folder / (clip.video or ""))]
        for id, made in found.items()
        for clip in made.clips
    ]
    reasons = dict.fromkeys(made.why_no_video for made in found.values() if made.why_no_video)
    notes = [f"Only series were stored, which the report plots. {reason}" for reason in reasons]
    return "\n".join([output.table([["id", "episode", "ending", "steps", "score", "where"], *rows]), *notes])


def judge(
    run: o.Run,
    model: Annotated[str, typer.Option(help="A model that sees images, or manual.", show_default=False)],
    ids: Finalists = None,
    max_usd: o.MaxUsd = None,
    set_: LlmSet = None,
    as_json: o.Json = False,
) -> None:
    """Have a vision model rank candidates by their frames. Its verdict counts as a model's preferences."""
    with live() as listener:
        given = o.settings(set_, model=model, max_usd=max_usd)
        judgement = rewardsmith.judge(run, *(ids or ()), listener=listener, **given)
    emit(judgement, _judgement_text, as_json)


def _judgement_text(judgement: "Judgement") -> str:
    labels = ", ".join(f"{label} is {id}" for label, id in judgement.labels.items())
    order = " > ".join(" = ".join(tier) for tier in judgement.ranking)
    effect = "It is stored as a model's preferences, which a person's own beat. `rewardsmith resume` acts on it."
    return f"{judgement.reasons}\n\n{labels}.\nRanking by {judgement.model}: {order}\n{effect}"


def report(
    run: o.Run,
    out: Annotated[Path, typer.Option(metavar="FILE", help="A new HTML file, or an old report.", show_default=False)],
    as_json: o.Json = False,
) -> None:
    """Write one offline page with a run's result, clips, rewards, curves and prompts; or about a sweep."""
    path = rewardsmith.report(run, out=out)
    emit({"out": str(path)}, lambda _: f"Wrote {path}.", as_json)


def review(
    run: o.Run,
    port: Annotated[int, typer.Option(metavar="N", help="By default any free port.", show_default=False)] = 0,
) -> None:
    """Serve a local page to watch clips, choose between them, leave remarks and start the next round."""
    rewardsmith.review(run, port=port)
