"""Porting the env's own reward: a model rewrites it as named terms, and repairs that until the two are equal."""

from dataclasses import dataclass
from pathlib import Path

from ..critic.port_causes import Cause, find_cause
from ..critic.port_checks import PortCheck, check_port, describe_original
from ..designer.llm import read_reply, template_values, without_env_text
from ..errors import InputError, RewardError, RewardFault
from ..files import short_hash, write_text
from ..llm.provider import Message
from ..reward.static_checks import vet
from ..workers.job import Job, JobFailed
from .context import Models
from .jobs import JobClient, finding_for

NEAREST = "port-nearest.py"


@dataclass(frozen=True)
class Port:
    """`code` equals the env's reward at all the `steps` of the stored `episodes`, whose `endings` are counted.

    `not_covered` says what they never put to the test, such as a term that was always 0.
    """

    code: str
    terms: list[str]
    attempts: int
    steps: int
    episodes: int
    endings: dict[str, int]
    largest_difference: float
    not_covered: list[str]


def port_native(jobs: JobClient, models: Models, folder: Path | None = None) -> Port:
    """The env must have been probed under `search.source`. The calls are `port-a0`, then `port-a1` for a repair.

    If no attempt is equal, the nearest is kept in `folder`, which is by default that of the run's calls.
    """
    if not jobs.env.source:
        raise InputError("no-source", "A port is written from the env's code, and --source has found none to show.")
    job = Job(describe_original(jobs.env), jobs.paths.job("port") / "original", _explored(jobs))
    original = jobs.require("Reading the env's own reward", job)
    values = template_values(jobs.env)
    dialogue = [Message("user", models.templates.render("port.md.j2", original=original, **values))]
    tried: list[tuple[str, PortCheck]] = []
    for attempt in range(models.repairs + 1):
        jobs.progress.plan("Porting the env's reward", 0)
        if (reply := models.calls.reply(f"port-a{attempt}", *dialogue, optional=attempt > 0)) is None:
            break
        for warning in reply.warnings:
            jobs.progress.say(f"Warning: {warning}")
        code, problem, answer = read_reply(reply)
        check = _check(jobs, code, original.copies) if code else PortCheck([problem] if problem else [])
        tried.append((code or "", check))
        if code and (same := check.comparison) and same.equal:
            extent = same.steps, same.episodes, check.endings, same.largest_difference
            return Port(code, check.terms, len(tried), *extent, check.not_covered)
        jobs.progress.say(f"Port {len(tried)} {_fault(check)}")
        # Once is enough to learn that no repair is worth paying for.
        if (
            check.comparison
            and sum(bool(each.comparison) for _, each in tried) == 1
            and _cause(jobs, *tried[-1]).hopeless
        ):
            break
        errors = [without_env_text(str(finding)) for finding in check.errors]
        repair = models.templates.render("port-repair.md.j2", check=check, errors=errors, **values)
        dialogue = [dialogue[0], answer, Message("user", repair)]
    raise _differs(jobs, tried, folder or jobs.paths.calls)


def _explored(jobs: JobClient) -> dict[str, Path]:
    return {"explored": jobs.bank["explored"]}


def _check(jobs: JobClient, code: str, copies: list[str]) -> PortCheck:
    if findings := vet(code, jobs.env.names):
        return PortCheck(findings)
    into = jobs.paths.job("port") / f"check-{short_hash(code, 10)}"
    try:
        return jobs.run(Job(check_port(jobs.env, code, copies), into, _explored(jobs)))
    except JobFailed as error:
        return PortCheck([finding_for(error)])


def _cause(jobs: JobClient, code: str, check: PortCheck) -> Cause:
    if check.misweighted:
        return Cause()
    into = jobs.paths.job("port") / f"cause-{short_hash(code, 10)}"
    try:
        return jobs.run(Job(find_cause(jobs.env, code), into, _explored(jobs)))
    except (JobFailed, InputError, RewardFault):
        return Cause()  # Where the port differs is known, and must still be told.


def _fault(check: PortCheck) -> str:
    if not check.comparison:
        return f"was refused: {check.errors[0]}"
    return f"differs at {check.comparison.differing_steps:,} of {check.comparison.steps:,} steps."


def _differs(jobs: JobClient, tried: list[tuple[str, PortCheck]], folder: Path) -> RewardError:
    said = [f"No port equals the env's own reward, after {len(tried)} attempt{'s' * (len(tried) > 1)}."]
    ran = [(code, check, check.comparison) for code, check in tried if check.comparison]
    cause = Cause()
    if ran:
        code, check, comparison = min(ran, key=lambda each: each[1].mean_difference)
        cause = _cause(jobs, code, check)
        said += [f"The nearest: {comparison.describe('the port', 'the env')} {check.pattern}".strip(), cause.text]
    else:
        code = next((code for code, _ in reversed(tried) if code), "")
        said.append(f"The last {_fault(tried[-1][1])}")
    if code:
        write_text(folder / NEAREST, code)
        said.append(f"That attempt is kept as {folder / NEAREST}. `check TASK FILE --against native` tests your edits.")
    if not cause.hopeless:
        said.append(f"For more attempts, add --set search.repairs={len(tried) + 1}. No call is made twice.")
    return RewardError("port-differs", "\n".join(filter(None, said)))
