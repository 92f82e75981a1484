"""Reading run folders of earlier formats, and bringing one up to date when it is resumed."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, get_args

from ..data.description import Description
from ..errors import InputError
from ..files import from_json
from .layout import Layout, Purpose, clear_trial, read_log, stages
from .project import Project, digest

# What the policies in runs of formats 1 and 2 were trained under.
_PROBED_BEFORE_FORMAT_3 = {"unbounded_range": 1e6, "truncate_all": True}


def upgrade_header(header: dict[str, Any], paths: Layout) -> None:
    """Change run.json's data to that of format 3, in memory, so that an old run is read without being written to."""
    edition = header["task"]["train"].pop("defaults", None)
    if header["format"] == 1 or edition == 1:
        header["short_horizon_settings"] = True
    if header["format"] < 3:
        header["project"] = asdict(_numbered_project(header.pop("files"), paths.project))
        header["format"] = 3
    if header["format"] < 5:
        header["before_guides"] = True
    if header["format"] < 6:
        header["before_format_6"] = True
        header["task"]["search"].setdefault("retrials", 0)
    if header.get("before_guides"):
        header["task"]["search"]["guide_attempts"] = 0


def read_description(data: Mapping[str, Any]) -> Description:
    """A probe's description of the env, in a run of any format."""
    train = {key: value for key, value in data["task"]["train"].items() if key != "defaults"}
    return from_json(Description, {**data, "task": {"probed": _PROBED_BEFORE_FORMAT_3, **data["task"], "train": train}})


def clear_unfinished_trials(header: dict[str, Any], paths: Layout, unsettled: list[str]) -> bool:
    """Checkpoints before format 4 are of another learner, so such trials start again. Says whether there were any."""
    if header["format"] >= 4:
        return False
    seeds = [trial for purpose in get_args(Purpose) for trial in paths.seed_trials(purpose)]
    unfinished = [trial for trial in seeds if stages(trial) and not _is_finished(stages(trial)[-1])]
    # A round races as one.
    unfinished += filter(stages, map(paths.candidate, unsettled))
    if header["task"]["search"].get("tune_share") == 1:
        unfinished += paths.tuning_trials()  # They played no held-out episodes, and kept no policy that could.
    if header.get("train") and not paths.ablation.exists():
        # An ablation must compare trainings of one learner.
        header["ablation_retrains_whole"] = True
        unfinished += paths.seed_trials("ablate")
    for trial in unfinished:
        clear_trial(trial)
    return bool(unfinished)


def _is_finished(stage: Path) -> bool:
    try:
        return read_log(stage).holdout is not None
    except InputError:
        return False


def _numbered_project(files: dict[str, str], copy: Path) -> Project:
    """Formats 1 and 2 have the files that the task names, and the modules beside them, in a numbered folder each."""
    folders = list(dict.fromkeys(Path(name).parent for name in sorted(files)))
    files, places = dict(files), {}
    for number, folder in enumerate(folders):
        own = {Path(name).name: name for name in files if Path(name).parent == folder}
        modules = {path.name: path for path in sorted((copy / str(number or "")).glob("*.py")) if not path.is_symlink()}
        for file in {**modules, **own}:
            name = own.get(file) or (folder / file).as_posix()
            places[name] = Path(str(number or ""), file).as_posix()
            files[name] = files.get(name) or digest(modules[file])
    return Project(files, places)
