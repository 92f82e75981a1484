"""The search. Resuming is running it again: finished rounds, calls and jobs are found in the run folder."""

from ..core.task import Task
from ..designer.builtin import BuiltinDesigner
from ..designer.language import LanguageDesigner
from ..designer.protocol import Designer
from ..designer.signals import Signal
from ..runs.candidate import Candidate, in_order
from .admission import admit
from .approval import probe_name, settle_measures
from .bench import Bench, Ending
from .briefs import plan_round
from .ending import conclude, good_enough, select, shared_fault
from .feedback import explain
from .models import Models, open_models
from .racing import race, stages


def search(bench: Bench, task: Task, approved: bool) -> Ending:
    settings, run = task.search, bench.run
    with open_models(task, run.path / "calls") as models:
        if task.measure.defined:
            bench.describe(task, probe_name(task.measure) if task.measure.drafted else "probe")
        else:
            settle_measures(bench, task, models, approved)
        designer = _designer(bench, models)
        candidates = [candidate for candidate in run.candidates() if candidate.round <= run.state.rounds_done]
        fault = None
        for number in range(run.state.rounds_done + 1, settings.rounds + 1):
            if fault or good_enough(bench, candidates):
                break
            _begin(bench, number, candidates)
            briefs = plan_round(number, settings.candidates, candidates)
            admitted = admit(bench, models, designer, briefs, candidates)
            batch = in_order(race(bench, admitted))
            fault = shared_fault(batch)
            explain(bench, models, batch, candidates)
            candidates += batch
            select(bench, candidates)
            run.save_state(rounds_done=number)
    return conclude(bench, candidates, fault)


def _designer(bench: Bench, models: Models) -> Designer:
    if bench.task.search.model != "builtin":
        return LanguageDesigner(models.calls, bench.lab.env, models.templates)
    found = bench.lab.signals()
    return BuiltinDesigner(
        bench.lab.env, [Signal(**signal) for signal in found["signals"]], found["endure"], found["risky"]
    )


def _begin(bench: Bench, number: int, candidates: list[Candidate]) -> None:
    settings = bench.task.search
    each_round = sum(count * share for count, share in stages(settings))
    trainings = (settings.rounds - number + 1) * each_round + settings.confirm_seeds
    bench.say(f"Round {number} of {settings.rounds}")
    bench.meter.plan(f"Round {number} of {settings.rounds}", trainings * bench.task.train.steps)
    bench.lab.freeze_bank(
        number, {c.id: bench.run.path / c.stage for c in candidates if c.stage and c.round == number - 1}
    )
