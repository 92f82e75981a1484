"""The search. Resuming is running it again: finished rounds, calls and jobs are found in the run folder."""

from ..runs.candidate import in_order
from ..runs.tensorboard import write_curves
from ..task.settings import Task
from .admission import admit
from .approval import settle_task
from .bench import Bench, Ending
from .designers import make_designer
from .ending import conclude, good_enough, shared_fault
from .feedback import explain
from .filming import film_finalists
from .heeding import Person, heed
from .models import open_models
from .racing import race
from .restoring import restore
from .rounds import begin_round, end_round, settled_candidates
from .tuning import tune


def search(bench: Bench, task: Task, approved: bool, person: Person | None) -> Ending:
    run = bench.run
    with open_models(task, run.path / "calls", bench.commons) as models:
        settle_task(bench, task, models, approved)
        restore(bench)
        designer = make_designer(bench, models)
        fault = None
        while heed(bench, models, person) and not fault and run.state.rounds_done < task.search.rounds:
            earlier = settled_candidates(run)
            if good_enough(bench, earlier):
                break
            plan = begin_round(bench, earlier)
            admitted = admit(bench, models, designer, plan.briefs, earlier)
            batch = in_order(race(bench, admitted, plan.rules))
            fault = shared_fault(batch)
            explain(bench, models, batch, earlier)
            end_round(bench, plan)
        tune(bench, models)
    ending = conclude(bench, settled_candidates(run), fault)
    write_curves(run)
    film_finalists(bench, settled_candidates(run))
    return ending
