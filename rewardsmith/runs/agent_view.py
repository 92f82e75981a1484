"""What a coding agent is shown of its run: enough to decide on, and little else."""

from pathlib import Path
from typing import Any

from ..errors import InputError, suggest
from .folder import RunFolder
from .summary import RunSummary


def agent_view(run: RunSummary, busy: bool) -> dict[str, Any]:
    confirmed = run.best.confirmed if run.best else None
    figures = ("success", "fail_rate", "score")
    view = {
        "run": str(Path(run.run).relative_to(Path.cwd().resolve())),
        "message": "" if busy else run.message,
        "rounds_done": run.rounds_done,
        "rounds_allowed": run.rounds,
        "candidates": [
            _picked(c, "id", "status", "env_steps", "seeds", *figures, "rules", "style", "why") for c in run.candidates
        ],
        "leader": run.best and run.best.id,
        "confirmed": confirmed
        and {
            **_picked(confirmed, *figures, "interval", "rules"),
            "per_seed": [_picked(seed, *figures, "episodes") for seed in confirmed.per_seed],
        },
        "remarks": [remark.text for remark in run.remarks if not remark.withdrawn],
        "warnings": run.warnings,
    }
    return {key: _rounded(value) for key, value in view.items() if value not in ("", [])}


def candidate_feedback(run: RunFolder, id: str) -> str:
    candidates = {candidate.id: candidate for candidate in run.candidates()}
    if id not in candidates:
        raise InputError("no-candidate", f"This run has no candidate `{id}`. {suggest(id, candidates)}")
    candidate = candidates[id]
    untrained = "It is the same as an earlier reward." if candidate.duplicate_of else "Its round has not ended yet."
    return candidate.feedback or "\n".join(map(str, candidate.findings)) or untrained


def _picked(result: object, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(result, name)) not in (None, {})}


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_rounded, value))
    return float(f"{value:.4g}") if isinstance(value, float) else value
