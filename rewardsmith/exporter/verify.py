"""Choosing the policy to export, and playing the export in a clean process against the run's figure."""

import importlib
import math
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from ..data.description import holdout_episodes
from ..data.episodes import Outcome, summarise
from ..data.metrics import Result, measures
from ..envs.loading import blame
from ..envs.make import make_task_env
from ..envs.seeding import derive_seeds
from ..envs.task_env import play
from ..errors import InputError, RewardError, suggest
from ..runs.folder import Candidate, RunFolder
from ..runs.layout import POLICY, Purpose, number_of, read_log, stages
from ..runs.leaderboard import Leaderboard
from ..stats.ranking import rank_by_rules, rate_lead, score_lead
from ..status import LostEpisodes, heartbeat
from ..task.settings import Task, suite_of
from ..workers.job import Call, Context, Job, JobFailed, Profile, Used, job
from ..workers.pool import Pool

R = TypeVar("R")

# Where a run trains a candidate on further seeds, and what each kind of training is called.
_TRAININGS: dict[Purpose, str] = {
    "candidates": "training",
    "confirm": "confirmation",
    "retrials": "retrial",
    "confirm-warm": "confirmation",
}
_SUITE_ENVS, _RANDOM_EPISODES = 32, 4
# In standard errors, either way.
_NOISE_Z = 3.0
# Where every episode is alike there is no noise, and rounding alone moves a score by this share of its size.
_ROUNDING = 1e-3


@dataclass(frozen=True)
class TrainedPolicy:
    """The policy in the folder `stage` got `result` on the episodes of `seed` that are drawn for `purpose`."""

    stage: Path
    origin: str
    seed: int
    purpose: str
    result: Result
    warm: bool


def choose_candidate(run: RunFolder, id: str | None) -> Candidate:
    candidates = {candidate.id: candidate for candidate in run.candidates()}
    usable = [name for name, c in candidates.items() if c.stage and c.code and c.status != "failed"]
    if not (id := id or Leaderboard(run).best(list(candidates.values()))[0]):
        raise RewardError("no-best", f"This run has crowned no candidate. Name one to export. {suggest('', usable)}")
    if id not in candidates:
        raise InputError("no-candidate", f"This run has no candidate `{id}`. {suggest(id, usable)}")
    if (candidate := candidates[id]).status == "failed" and candidate.findings:
        raise InputError("no-candidate", f"`{id}` failed, so there is nothing to export. {candidate.findings[0]}")
    if id not in usable:
        lacks = "no reward code" if candidate.stage else f"no policy (it is {candidate.status})"
        raise InputError("no-candidate", f"`{id}` has {lacks}, so there is nothing to export.")
    return candidate


def best_policy(run: RunFolder, candidate: Candidate) -> TrainedPolicy:
    """By the run's own ranking, a person's rules included. The candidate's own policy wins a tie."""
    assert candidate.stage and candidate.own_result
    own, warm = run.path / candidate.stage, bool(run.header.get("warm_start"))
    purpose = "holdout" if read_log(own).holdout else "select"
    origin = "training" if run.header.get("train") else "search"
    policies = {own: TrainedPolicy(own, origin, run.stored_task.search.seed, purpose, candidate.own_result, warm)}
    for top, origin in _TRAININGS.items():
        for stage in (stage for trial in run.paths.seed_trials(top, candidate.id) for stage in stages(trial)[-1:]):
            if stage != own and (stage / POLICY).is_file() and (holdout := read_log(stage).holdout):
                seed = number_of(stage.parent)
                policies[stage] = TrainedPolicy(stage, origin, seed, "holdout", holdout, warm and top != "confirm")
    leaderboard, env = Leaderboard(run), run.description()
    rules = leaderboard.steering.rules
    values = {stage: [leaderboard.value(str(stage), rule) for rule in rules] for stage in policies}
    results = {stage: policy.result for stage, policy in policies.items()}
    return policies[rank_by_rules(results, rules, values, (env.random, env.idle))[0]]


@dataclass(frozen=True)
class Playthrough:
    """`outside` are the user's files that the export read from their own places, and not from its copies."""

    result: Result
    outside: list[str]


def check_export(
    export: Path, task: Task, policy: TrainedPolicy, away_from: Sequence[Path], restored: Mapping[str, Path]
) -> Playthrough:
    """What it gets on new episodes. `restored` are files, by place, to put back for the play with their secrets."""
    seeds = derive_seeds(holdout_episodes(task), policy.seed, "export")
    played = _play_in_worker(export, task, seeds, away_from, restored)
    if differs(played.result, policy.result):
        # New episodes part from the run's by chance now and then. The run's own episodes do not.
        seeds = derive_seeds(policy.result.episodes, policy.seed, policy.purpose)
        if differs(again := _play_in_worker(export, task, seeds, away_from, restored).result, policy.result):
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
    return max(map(abs, (rate_lead(a, b), rate_lead(*not_failing), 0.0 if same_score else score_lead(a, b)))) > _NOISE_Z


def _play_in_worker(
    export: Path, task: Task, seeds: list[int], away_from: Sequence[Path], restored: Mapping[str, Path]
) -> Playthrough:
    originals = {place: str(path) for place, path in restored.items()}
    call = play_export(seeds, bool(suite_of(task)), list(map(str, away_from)), originals)
    # The export makes the folders that it writes to in its own copy.
    sandbox = replace(task.sandbox, writes=[path for path in task.sandbox.writes if path.startswith(("/", "~"))])
    (empty := export.with_name("elsewhere")).mkdir(exist_ok=True)
    try:
        result, used = _run(call, replace(task, folder=str(empty), sandbox=sandbox), export.parent, {"export": export})
    except (JobFailed, InputError) as error:
        message = f"The export does not play away from your project, so nothing was exported. {error.message}"
        raise InputError("export-fails", message) from None
    return Playthrough(result, [path for path in used.read if Path(path) not in restored.values()])


@job("driver")
def play_export(
    context: Context, seeds: list[int], suite: bool, away_from: list[str], restored: dict[str, str]
) -> Result:
    """Play a copy of the export, with none of the folders `away_from` to import from. `restored` replace its files."""
    context.retire = True
    copy = Path(tempfile.mkdtemp(), "export")
    shutil.copytree(context.inputs["export"], copy)
    for place, original in restored.items():
        shutil.copyfile(original, copy / place)
    sys.path[:] = [str(copy), *(entry for entry in sys.path if entry not in away_from)]
    try:
        wrapper, policy = (importlib.import_module(name) for name in ("wrapper", "policy"))
        outcomes = list((_play_batch if suite else _play)(wrapper, policy, seeds))
    except Exception as error:
        # The export's own errors are of its own copy of our classes.
        fault = error if hasattr(error, "exit_status") else blame("env-error", "It", error)
        raise InputError("env-error", str(fault).replace(f"{copy}/", "")) from None
    return summarise(outcomes)


def _play(wrapper: Any, policy: Any, seeds: list[int]) -> Iterator[Outcome]:
    env, losses = wrapper.make_env(), LostEpisodes()
    act, measure = policy.Policy(env), wrapper.TASK.measure
    for seed in seeds:
        losses.started += 1
        try:
            obs, info = env.reset(seed=seed)
            done = False
            while not done:
                obs, _, terminated, truncated, info = env.step(act(obs))
                done = terminated or truncated
                heartbeat()
            yield Outcome(**info["outcome"])
        except Exception as error:
            if getattr(error, "code", None) != "env-error":
                raise
            losses.note(str(error), seed)
            no = False if measure.success else None
            yield Outcome(0, no, no, None, None, 0.0, False, lost=True)


def _play_batch(wrapper: Any, policy: Any, seeds: list[int]) -> Iterator[Outcome]:
    """Each env plays the same number of episodes, so short ones are not favoured."""
    unbatched = wrapper.TASK.train.sim == "maniskill" and wrapper.TASK.train.device == "cpu"
    count = 1 if unbatched else min(len(seeds), _SUITE_ENVS)
    env, left = wrapper.make_env(count), [len(seeds) // count] * count
    act, sim = policy.Policy(env), env.rewardsmith.task_env.sim.inner
    env.reset(seed=seeds[0])
    while any(left):
        ended = env.step(act())[-1]["outcomes"]
        for index in (index for index in ended if left[index]):
            left[index] -= 1
            yield Outcome(**ended[index])
        if ended and not sim.resets_itself:
            env.reset(options={"env_idx": sys.modules["torch"].tensor(sorted(ended), device=sim.device)})
        heartbeat()


def files_used(task: Task, scratch: Path) -> Used:
    """The files that the env opens in a few episodes. A run of format 1 or 2 has not recorded them."""
    try:
        return _run(play_at_random(task), task, scratch, {})[1]
    except JobFailed as error:
        raise InputError("env-error", f"Looking at the env failed. {error.message}") from None


@job("driver")
def play_at_random(context: Context, task: Task) -> dict[str, Any]:
    with make_task_env(task, 2) as task_env:
        rng, seeds = np.random.default_rng(0), range(_RANDOM_EPISODES)
        play(task_env, seeds, lambda *_: task_env.actions.sample(rng, 2), "random")
    return {}


def _run(call: Call[R], task: Task, scratch: Path, inputs: dict[str, Path]) -> tuple[R, Used]:
    """Run one job in a new worker, which reports the user's files that it used."""
    used: list[Used] = []
    into = Path(tempfile.mkdtemp(dir=scratch), "result")
    with Pool(1, Profile.of(task), scratch / "scratch") as pool:
        return call.read(pool.submit(Job(call, into, inputs, on_used=used.append)).result()), used[0]
