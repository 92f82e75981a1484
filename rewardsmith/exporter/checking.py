"""Playing an export in a clean process, and holding its figure to the run's."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..core.description import holdout_episodes
from ..core.errors import InputError
from ..core.references import suite_of
from ..core.results import Result, rate_lead, score_lead
from ..core.seeds import derive_seeds
from ..core.task import Task
from ..core.wording import measures
from ..workers.job import Job, JobFailed, Profile, Used
from ..workers.pool import Pool
from .playing import play_export
from .policies import TrainedPolicy

# In standard errors, either way.
NOISE_Z = 3.0
# Where every episode is alike there is no noise, and rounding alone moves a score by this share of its size.
_ROUNDING = 1e-3


@dataclass(frozen=True)
class Played:
    """`outside` are the user's files that the export read from their own places, and not from its copies."""

    result: Result
    outside: list[str]


def check_export(
    export: Path, task: Task, policy: TrainedPolicy, away_from: Sequence[Path], restored: Mapping[str, Path]
) -> Played:
    """What it gets on new episodes. `restored` are files, by place, to put back for the play with their secrets."""
    played = _play(export, task, derive_seeds(holdout_episodes(task), policy.seed, "export"), away_from, restored)
    if differs(played.result, policy.result):
        # New episodes part from the run's by chance now and then. The run's own episodes do not.
        seeds = derive_seeds(policy.result.episodes, policy.seed, policy.purpose)
        if differs(again := _play(export, task, seeds, away_from, restored).result, policy.result):
            raise InputError(
                "export-differs",
                f"Away from your project the export gets {measures(again)}, where the same policy got "
                f"{measures(policy.result)} in the run. Nothing was exported. The env depends on something that was "
                "not carried, such as a folder's listing or a file that only compiled code opens. To have a file "
                "carried, open it once in the env's Python code.",
            )
    return played


def differs(a: Result, b: Result) -> bool:
    """By more than the noise of evaluation."""
    if (a.score is None) != (b.score is None):
        return True
    not_failing = [Result(each.episodes, fail_rate=each.fail_rate) for each in (a, b)]
    same_score = math.isclose(a.score or 0.0, b.score or 0.0, rel_tol=_ROUNDING, abs_tol=1e-9)
    return max(map(abs, (rate_lead(a, b), rate_lead(*not_failing), 0.0 if same_score else score_lead(a, b)))) > NOISE_Z


def _play(
    export: Path, task: Task, seeds: list[int], away_from: Sequence[Path], restored: Mapping[str, Path]
) -> Played:
    used: list[Used] = []
    originals = {place: str(path) for place, path in restored.items()}
    call = play_export(seeds, bool(suite_of(task)), list(map(str, away_from)), originals)
    # The export makes the folders that it writes to in its own copy.
    sandbox = replace(task.sandbox, writes=[path for path in task.sandbox.writes if path.startswith(("/", "~"))])
    (empty := export.with_name("elsewhere")).mkdir(exist_ok=True)
    into = export.with_name(f"played-{seeds[0]}-{len(list(export.parent.iterdir()))}")
    job = Job(call, into, {"export": export}, on_used=used.append)
    with Pool(1, Profile.of(replace(task, folder=str(empty), sandbox=sandbox)), export.with_name("scratch")) as pool:
        try:
            result = Result(**pool.submit(job).result()["result"])
        except (JobFailed, InputError) as error:
            message = f"The export does not play away from your project, so nothing was exported. {error.message}"
            raise InputError("export-fails", message) from None
    return Played(result, [path for path in used[0].read if Path(path) not in restored.values()])
