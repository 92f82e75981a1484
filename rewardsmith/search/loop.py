"""The search. Resuming is running it again: finished rounds, calls and jobs are found in the run folder."""

from pathlib import Path

from ..core.task import Task
from ..designer.builtin import BuiltinDesigner
from ..designer.language import LanguageDesigner
from ..designer.protocol import Designer
from ..designer.signals import Signal
from ..llm.calls import Calls
from ..prompts.templates import Templates
from .admission import admit
from .approval import probe_name, settle_measures
from .bench import Bench, Ending
from .briefs import plan_round
from .ending import conclude, good_enough, select, shared_fault
from .racing import expected_share, race


def search(bench: Bench, task: Task, approved: bool) -> Ending:
    settings, run, templates = task.search, bench.run, templates_of(task)
    with Calls(settings.model or "builtin", run.path / "calls", task.llm, settings.max_usd) as calls:
        if task.measure.defined:
            bench.describe(task, probe_name(task.measure) if task.measure.drafted else "probe")
        else:
            settle_measures(bench, task, calls, templates, approved)
        designer = _designer(bench, calls, templates)
        candidates = [candidate for candidate in run.candidates() if candidate.round <= run.state.rounds_done]
        fault = None
        for number in range(run.state.rounds_done + 1, settings.rounds + 1):
            if fault or good_enough(bench, candidates):
                break
            _announce(bench, number)
            briefs = plan_round(number, settings.candidates, candidates)
            batch = race(bench, admit(bench, designer, briefs, candidates))
            fault = shared_fault(batch)
            candidates += sorted(batch, key=lambda candidate: [brief.id for brief in briefs].index(candidate.id))
            select(bench, candidates)
            run.save_state(rounds_done=number)
    return conclude(bench, candidates, fault)


def templates_of(task: Task) -> Templates:
    return Templates(Path(task.folder, task.search.prompts) if task.search.prompts else None)


def _designer(bench: Bench, calls: Calls, templates: Templates) -> Designer:
    if bench.task.search.model != "builtin":
        return LanguageDesigner(calls, bench.lab.env, templates)
    found = bench.lab.signals()
    return BuiltinDesigner(bench.lab.env, [Signal(**signal) for signal in found["signals"]], found["endure"])


def _announce(bench: Bench, number: int) -> None:
    settings = bench.task.search
    trainings = (settings.rounds - number + 1) * expected_share(settings) + settings.confirm_seeds
    bench.say(f"Round {number} of {settings.rounds}")
    bench.meter.plan(f"Round {number} of {settings.rounds}", trainings * bench.task.train.steps)
