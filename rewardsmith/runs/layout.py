"""Every path in a run folder, and the stages that a trial stores. `docs/reference/formats.md` says what each holds."""

import shutil
from pathlib import Path
from typing import Literal

from ..data.metrics import TrainingLog
from ..files import from_json, read_json, short_hash

HEADER = "run.json"
# In the folder of any job. It is written last, and marks the job as done.
RESULT = "result.json"
# In a trial's folder.
TRIAL_SETTINGS = "trial.json"
ANALYSIS = "analysis"
# In the folder of each of a trial's stages.
CHECKPOINT = "checkpoint.npz"
POLICY = "policy.npz"
EPISODES = "episodes.npz"
LATEST_EPISODES = "latest-episodes.npz"
STAGE_FILES = (CHECKPOINT, POLICY, EPISODES, LATEST_EPISODES)
# Only in a race under `train.shared_replay`, until the next round has taken it over.
REPLAY = "replay.npz"
QUESTIONS = "questions.json"
# Only while the best checkpoint of the whole training is not the one that is kept.
PEAK_POLICY = "peak.npz"
# An external trainer leaves no checkpoint. These are SB3's own files, and what a trainer wrote to its working folder.
MODEL, NORMALIZER, TRAINER_FILES = "model.zip", "vecnormalize.pkl", "trainer-files.zip"
# In a probe's folder, and in a bank's.
LOOPS = "loops.json"
EXPLORATION = "leads.npz"
# What a run starts from, if anything.
START_REWARD, START_POLICY = "start/reward.py", "start/policy.npz"
# An earlier run's policy that a guided run learns from.
GUIDE_POLICY = "guide/policy.npz"

# The top folders that jobs and model calls write to. People may keep files of their own anywhere else.
WORK_FOLDERS = (
    *("probe*", "signals", "terms", "untrained", "banks", "rounds", "calls", "candidates"),
    *("retrials", "confirm*", "tuning", "ablate", "clips", "port", "guide", "baselines", "replays"),
)
# The top folders that hold a trial for each seed. Under `candidates` those are the seeds of a `train` run.
Purpose = Literal["candidates", "confirm", "confirm-warm", "retrials", "ablate", "baselines"]


class Layout:
    """The paths under `root`. A command that keeps no run uses the same ones in a temporary folder."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.header = root / HEADER
        self.state = root / "state.json"
        self.scratch = root / ".scratch"
        # The run's copy of the user's files.
        self.project = root / "task"
        self.drafted_measures = root / "measures.toml"
        self.calls = root / "calls"
        self.guide_code = root / "guide" / "guide.py"
        self.guide_record = root / "guide" / "guide.json"
        self.steering = root / "steering"
        self.ablation = root / "ablation.json"
        self.tensorboard = root / "tensorboard"

    def job(self, name: str) -> Path:
        """The folder of a job that a run does once, such as `probe`."""
        return self.root / name

    def probes(self) -> list[Path]:
        """Each that is done. Drafted measures need one for every draft."""
        return sorted(result.parent for result in self.root.glob(f"probe*/{RESULT}"))

    def guide_play(self, source: str) -> Path:
        return self.root / "guide" / f"play-{short_hash(source, 10)}"

    def policy_play(self) -> Path:
        return self.root / "guide" / "policy-play"

    def guide_plays(self) -> list[Path]:
        return sorted(self.root.glob("guide/play-*"))

    def has_begun(self) -> bool:
        """Whether a round has been planned or a reward checked, which the bank of that moment has shaped."""
        return self.round_plan(1).is_file() or any(self.root.glob("candidates/*"))

    def bank(self, round: int) -> Path:
        return self.root / "banks" / str(round)

    def banks(self) -> list[Path]:
        return sorted(self.root.glob("banks/[0-9]*"), key=number_of)

    def replay(self, round: int) -> Path:
        return self.root / "replays" / str(round)

    def replays(self) -> list[Path]:
        return sorted(self.root.glob("replays/[0-9]*"), key=number_of)

    def round_plan(self, round: int) -> Path:
        return self.root / "rounds" / f"{round}.json"

    def round_cuts(self, round: int) -> Path:
        return self.root / "rounds" / f"{round}-cuts.json"

    def has_replies(self, round: int | None = None) -> bool:
        key = "*" if round is None else f"r{round}c*"
        return any(self.calls.glob(f"{key}.reply.md")) or any(self.calls.glob(f"{key}.json"))

    def candidate(self, id: str) -> Path:
        """It is also the folder of the candidate's trial on the search's seed."""
        return self.root / "candidates" / id

    def candidate_record(self, id: str) -> Path:
        return self.candidate(id) / "candidate.json"

    def candidate_records(self, round: int | None = None) -> list[Path]:
        return list(self.root.glob(f"candidates/{'*' if round is None else f'r{round}c*'}/candidate.json"))

    def reward(self, id: str) -> Path:
        return self.candidate(id) / "reward.py"

    def critique(self, id: str, source: str) -> Path:
        return self.candidate(id) / f"check-{short_hash(source, 10)}"

    def clips(self, id: str) -> Path:
        return self.root / "clips" / id

    def judgement(self, key: str) -> Path:
        return self.root / "judgements" / f"{key}.json"

    def seed_trial(self, purpose: Purpose, id: str, seed: int) -> Path:
        return self.root / purpose / id / f"seed-{seed}"

    def seed_trials(self, purpose: Purpose, id: str = "*") -> list[Path]:
        return sorted(self.root.glob(f"{purpose}/{id}/seed-[0-9]*"))

    def ablation_trial(self, term: str, seed: int) -> Path:
        # A term's name may be any text, so it cannot be a folder's.
        return self.seed_trial("ablate", short_hash(ascii(term), 10), seed)

    def tuning_trial(self, id: str, number: int) -> Path:
        return self.root / "tuning" / id / str(number)

    def tuning_trials(self) -> list[Path]:
        return sorted(self.root.glob("tuning/*/[0-9]*"))


def stage(trial: Path, number: int) -> Path:
    """A trial's folder for its slice `number`, counted from 1. Only the latest keeps its files."""
    return trial / f"stage-{number}"


def stages(trial: Path, done: bool = True) -> list[Path]:
    """Those that are done, or else all, in order."""
    found = sorted(trial.glob("stage-[0-9]*"), key=number_of)
    return [folder for folder in found if not done or (folder / RESULT).is_file()]


def is_stage(folder: Path) -> bool:
    return folder.name.startswith("stage-")


def number_of(folder: Path) -> int:
    """That of a stage, a bank or a replay, or the seed of a trial."""
    return int(folder.name.rpartition("-")[2])


def read_log(stage: Path) -> TrainingLog:
    """The training up to the end of `stage`. It is empty if the stage has lost its result, or ended in a fault."""
    if not (stage / RESULT).is_file():
        return TrainingLog()
    return read_json(stage / RESULT, parse=lambda result: from_json(TrainingLog, result.get("record") or {}))


def clear_trial(trial: Path) -> None:
    """The latest work goes first, and its result before its files, so that a kill leaves nothing that looks done."""
    for job in (*trial.glob(ANALYSIS), *reversed(stages(trial, done=False))):
        (job / RESULT).unlink(missing_ok=True)
        shutil.rmtree(job)
    (trial / TRIAL_SETTINGS).unlink(missing_ok=True)
