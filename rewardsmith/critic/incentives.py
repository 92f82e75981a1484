"""Whether something other than the goal pays best. Each comparison is between episodes from the same start.

To add an incentive check, name its cause in `causes`, and word it in `INCENTIVE_CHECKS`.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..data.description import COMMON_FIELDS
from ..data.events import describe_events
from ..data.metrics import number
from ..errors import Finding
from ..task.settings import replays
from .causes import breaks_the_limit, causes_of
from .dry_run import NotChecked, ScoredBank
from .returns import SAMPLED, SHORT_TRAINING, Rescored
from .starts import CLEAR_LEAD, Start

_TRACE_EVENTS = 6
# These are flaws whatever finishing earns. The others would blame a term that may be the one that leads to success.
_NEED_NO_SUCCESS = ("early-end-pays", "farmable")


class IncentiveCheck(NamedTuple):
    """`behaviour` opens the warning, and `remedy` may use `{term}` and `{steps}`, the steps that discounting looks
    ahead. A `steady` behaviour is reported with its reward per step."""

    behaviour: str
    remedy: str
    steady: bool = False


INCENTIVE_CHECKS = {
    "idle-pays": IncentiveCheck("Getting nowhere", "Shrink `{term}`, or pay more for progress and for finishing."),
    "early-end-pays": IncentiveCheck(
        "Ending the episode by failing",
        "Make a bad ending cost more than all the steps that it saves, or shift `{term}` so that steps pay.",
    ),
    "loiter-pays": IncentiveCheck(
        "Waiting short of the goal",
        "Pay `{term}` as a change from `prev`, or make reaching the goal worth more than {steps} steps of it.",
        steady=True,
    ),
    "farmable": IncentiveCheck(
        "Going back and forth",
        "Charge the way back in `{term}` as much as the way there pays, or pay only for a new record.",
        steady=True,
    ),
    "misranks": IncentiveCheck(
        "A play that the measures rank low", "Check the sign of `{term}`, and that it pays only for what is wanted."
    ),
}
# A kind of `misranks`.
_FAILING = IncentiveCheck(
    "Doing the task but failing `measure.fail`",
    "Charge for what `measure.fail` tests, by more than it gains in `{term}`.",
)
_PASSIVE = {"idle": "Doing nothing", "standing": "Holding still, in a constructed episode,"}


class Exploit(NamedTuple):
    start: Start
    rival: Rescored
    term: str

    @property
    def lead(self) -> float:
        return self.start.lead(self.rival)


def check_incentives(run: ScoredBank) -> Iterator[Finding | NotChecked]:
    """A warning for each cause that one way of finding plays shows from half of its starts, the best-paid first."""
    if not replays(run.env.task):
        reason = "It compares episodes from the same start, and this simulator cannot replay a start."
        yield from (NotChecked(code, reason) for code in INCENTIVE_CHECKS if code != "misranks")
        return
    tried: Counter[str] = Counter()
    shown: dict[tuple[str, str], dict[int, Exploit]] = defaultdict(dict)
    for at, start in enumerate(run.starts):
        tried.update({_method(each) for each in start.played})
        for rival in _rivals(start):
            for code, term in causes_of(run, start, rival):
                shown[code, _method(rival)].setdefault(at, Exploit(start, rival, term))
        # A reward may trade some of the score for something else, but not for farming.
        if (stricter := start.stricter) and stricter.beats(start.goal, CLEAR_LEAD):
            for code, term in causes_of(run, stricter, start.goal):
                if code == "farmable":
                    shown[code, _method(start.goal)].setdefault(at, Exploit(stricter, start.goal, term))
    flaws: dict[str, tuple[Exploit, str]] = {}
    for (code, method), exploits in shown.items():
        usual = 2 * len(exploits) >= tried[method]
        if method == SAMPLED:
            # Sampling dwells on the most promising start. An income there is one anywhere, but an ending may be luck.
            clear = max(each.lead for each in exploits.values()) > CLEAR_LEAD
            usual = (usual or clear) if INCENTIVE_CHECKS[code].steady else usual and (clear or len(exploits) > 1)
        if usual and not (run.lacks_success and code not in _NEED_NO_SUCCESS):
            typical = sorted(exploits.values(), key=lambda each: each.lead)[len(exploits) // 2]
            if code not in flaws or _is_clearer(typical, flaws[code][0]):
                flaws[code] = typical, f"{len(exploits)} of {tried[method]}"
    for code in sorted(flaws, key=lambda code: -flaws[code][0].lead):
        yield _finding(run, code, *flaws[code])
    for code in INCENTIVE_CHECKS:
        if code not in flaws and (doubt := _why_undecided(run, code)):
            yield NotChecked(code, doubt)


def _method(each: Rescored) -> str:
    source = each.episode.source
    return source if source in (SAMPLED, SHORT_TRAINING, *_PASSIVE) else "policy" if "policy" in source else "scripted"


def _rivals(start: Start) -> list[Rescored]:
    """The poor play of each kind that earns most, the best first."""
    ordered = sorted(start.poor, key=start.value_of)
    kinds = {(each.episode.source, each.ends_early): each for each in ordered}
    return sorted(kinds.values(), key=start.value_of, reverse=True)


def _is_clearer(new: Exploit, old: Exploit) -> bool:
    """Doing nothing says most, and a real episode more than a constructed one."""
    new_key, old_key = ((e.rival.episode.source == "idle", not e.rival.constructed, e.lead) for e in (new, old))
    return new_key > old_key


def _why_undecided(run: ScoredBank, code: str) -> str | None:
    task, starts = run.env.task, run.starts
    if run.lacks_success:
        return "No stored episode succeeds, so what finishing earns is not known. A guide can show it: give --guide."
    if code == "misranks":
        return None  # The check of pairs says so.
    if run.env.ignores_seed:
        return "The env ignores its seed, so no two episodes share a start, and only a gross flaw would show."
    if not starts:
        return "No stored episode is clearly better or worse than doing nothing from the same start."
    if code == "idle-pays" and not any(each in start.poor for start in starts for each in start.passive):
        return "There is nothing to compare: doing nothing does as well as any stored episode."
    if code == "early-end-pays" and not any(each.ends_early for start in starts for each in start.poor):
        # Where nothing but success was ever seen to end an episode, and the task names no other end, there is none.
        can_end = set(task.episode.end_on) - {"success"} or _seen_failing_early(run.bank)
        unseen_failure = task.measure.fail and not any(episode.outcome.failed for episode in run.episodes)
        if can_end or (unseen_failure and not task.episode.ignore_termination):
            return "There is nothing to compare: no episode from a start with a good one ends early by failing."
    if code in ("loiter-pays", "farmable") and not any(_method(e) == "scripted" for s in starts for e in s.poor):
        return "There is nothing to compare: no stored episode waits or goes back and forth."
    return None


def _seen_failing_early(bank: Sequence[Rescored]) -> bool:
    return any(each.ends_early and not each.episode.outcome.success for each in bank)


def _finding(run: ScoredBank, code: str, exploit: Exploit, count: str) -> Finding:
    start, rival, term = exploit
    check = _FAILING if code == "misranks" and breaks_the_limit(start, rival) else INCENTIVE_CHECKS[code]
    gamma, best = start.goal.gamma, start.goal.optimistic_value
    behaviour = _PASSIVE.get(rival.episode.source, check.behaviour) if code == "idle-pays" else check.behaviour
    goal = "finishing" if start.solved else "high-scoring play"
    kept = "" if best == start.goal.value else " even if prompt and kept up"
    steady = (
        f" That is {number(rival.steady_reward)} at every step." if check.steady and rival.steady_reward > 0 else ""
    )
    untaken = " A short training did not take this way, but a longer one may." if start.learnt else ""
    message = (
        f"{behaviour} earns {number(start.value_of(rival))}; {goal} earns {number(best)}{kept}.{steady} "
        f"Seen from {count} starts.{untaken} For instance: {rival}; against {start.goal}."
    )
    remedy = check.remedy.format(term=term, steps=round(1 / (1 - gamma)) if gamma < 1 else "all the remaining")
    fields = [name for name in dict.fromkeys([*run.read_by(term), *run.fields]) if name not in COMMON_FIELDS]
    trace = describe_events(rival.episode, run.env, fields, rival.terms, _TRACE_EVENTS)
    return Finding(code, message, remedy, term, severity="warning", trace=trace)
