"""Setting up the proposer that a method asks for."""

from ..designer.builtin import BuiltinDesigner, RankingDesigner
from ..designer.llm import LanguageDesigner
from ..designer.protocol import Designer
from ..designer.tuner import Trial, TunerDesigner, ranges
from ..errors import InputError
from ..files import read_text
from ..runs.layout import START_REWARD
from .bench import Bench
from .briefs import first_brief
from .models import Models
from .rounds import settled_candidates


def make_designer(bench: Bench, models: Models) -> Designer:
    proposer = bench.task.parts.proposer
    if proposer == "tuner":
        return _tuner(bench)
    if proposer == "ranking":
        return RankingDesigner(bench.lab.env, bench.lab.signals())
    if bench.task.search.model == "builtin":
        return BuiltinDesigner(bench.lab.env, bench.lab.signals())
    return LanguageDesigner(models.calls, bench.lab.env, models.templates)


def _tuner(bench: Bench) -> Designer:
    if (given := bench.run.path / START_REWARD).is_file():
        source = read_text(given, "reward")
    else:
        bench.say("No reward was given with --from, so the first one that `builtin` writes is tuned.")
        first = BuiltinDesigner(bench.lab.env, bench.lab.signals()).propose(first_brief(bench.task))
        source = first.code or ""
    if not ranges(source):
        raise InputError("no-constants", "The reward has nothing to tune. Name its weights at the top: `SPEED = 2.0`.")

    def trials() -> list[Trial]:
        return [(c.code, c.result) for c in settled_candidates(bench.run) if c.code and c.status != "duplicate"]

    return TunerDesigner(source, trials, bench.task.search.seed)
