"""Putting a candidate's feedback together for the next round's prompts: named causes first, raw numbers after."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from ..analyzer.feedback import Analysis, Trained, describe_changes, read_failures
from ..data.metrics import measures
from ..designer.llm import template_values
from ..files import read_json
from ..runs.folder import Candidate
from ..runs.layout import ANALYSIS, RESULT
from ..task.settings import Parts
from ..waiting import result_of
from ..workers.job import read_result
from .context import Models, SearchContext
from .parents import readable_code

MOST_FINDINGS = 6
LONGEST_FINDING = 900

# In characters.
_LONGEST_TRACE = 900


def write_feedback(
    context: SearchContext, models: Models, batch: Sequence[Candidate], earlier: Sequence[Candidate]
) -> None:
    """Write the feedback of each candidate of a round that was trained or screened out."""
    analyses = {c.id: _analysis(context, c) for c in batch if c.status in ("trained", "stopped")}
    with models.threads(len(analyses)) as threads:
        asked = {c.id: threads.submit(_reading, context, models, c, analyses[c.id]) for c in batch if c.id in analyses}
        readings = {id: result_of(reading) for id, reading in asked.items()}
    parents = {candidate.id: candidate for candidate in earlier if candidate.status in ("trained", "stopped")}
    when = "of the reward that was learned" if context.task.parts.learns else "before training"
    for candidate in batch:
        if analysis := analyses.get(candidate.id):
            parent = next((parents[id] for id in candidate.parents if id in parents), None)
            candidate.diagnoses = list(dict.fromkeys(code for code, _ in analysis.diagnoses))
            changes = parent and describe_changes(
                _trained(context, parent, _analysis(context, parent)), _trained(context, candidate, analysis)
            )
            sections = _sections(
                analysis,
                context.task.parts,
                (None, _titled("A language model's reading of its failures:", [readings[candidate.id]])),
                ("warnings", _warnings(f"The critic warned {when}:", candidate)),
                ("changes", changes or []),
            )
        elif candidate.status == "screened-out":
            sections = [_warnings("It was not trained, since it prefers the wrong episodes:", candidate)]
        else:
            continue
        candidate.feedback = _joined(sections)
        context.run.save_candidate(candidate)


def feedback_with_retrials(candidate: Candidate, weakest: Analysis, parts: Parts) -> str:
    """Its feedback, between its results on all its seeds and the analysis of the weakest of the other seeds."""
    assert candidate.result
    figures = [measures(result) for result in candidate.by_seed]
    title = f"It was trained on {len(figures)} seeds, and is ranked by their mean: {measures(candidate.result)}."
    # What the reward pays along a success is the same on every seed.
    others = _sections(replace(weakest, path=[]), parts)
    return _joined(
        [
            _titled(title, figures) if "result" in parts.feedback else [],
            ["On the first seed:", candidate.own_feedback] if candidate.own_feedback else [],
            ["On the weakest of the other seeds:", _joined(others)] if any(others) else [],
        ]
    )


def _sections(analysis: Analysis, parts: Parts, *notes: tuple[str | None, Sequence[str]]) -> list[Sequence[str]]:
    """Those that the method wants. The analyzer has already left out the curves and the path that it does not."""
    every: list[tuple[str | None, Sequence[str]]] = [
        ("result", analysis.result),
        ("diagnoses", _titled("Diagnoses:", [f"{code}: {text}" for code, text in analysis.diagnoses])),
        *notes,
        (None, analysis.curves),
        (None, analysis.path),
        ("episodes", analysis.best),
        ("episodes", analysis.worst),
    ]
    return [lines for name, lines in every if name is None or name in parts.feedback]


def _analysis(context: SearchContext, candidate: Candidate) -> Analysis:
    return read_json(
        context.run.paths.candidate(candidate.id) / ANALYSIS / RESULT, parse=partial(read_result, Analysis)
    )


def _reading(context: SearchContext, models: Models, candidate: Candidate, analysis: Analysis) -> str:
    if not (context.task.search.read_failures and analysis.endings):
        return ""
    code = readable_code(context.run, candidate.code) or ""
    values, key = template_values(context.jobs.env, [code], room=0), f"{candidate.id}-failures"
    return read_failures(models.calls, models.templates, values, key, code, _joined(analysis.endings))


def _trained(context: SearchContext, candidate: Candidate, analysis: Analysis) -> Trained:
    result, code = candidate.own_result, readable_code(context.run, candidate.code)
    assert code and result
    return Trained(candidate.id, code, candidate.env_steps, result, analysis.terms, analysis.habits, analysis.length_sd)


def _warnings(title: str, candidate: Candidate) -> list[str]:
    """The first that has a trace shows it, so that the designer sees the exploit."""
    findings = candidate.findings[:MOST_FINDINGS]
    traced = next((finding for finding in findings if finding.trace), None)
    return _titled(title, [str(each)[:LONGEST_FINDING] + _indented(each.trace) * (each is traced) for each in findings])


def _indented(trace: Sequence[str]) -> str:
    """A long one loses lines from its middle, since its end says how the episode ended."""
    lines = [line[: _LONGEST_TRACE // 3] for line in trace]
    while sum(map(len, lines)) > _LONGEST_TRACE:
        lines[-3:-1] = ["..."]
    return "".join(f"\n  {line}" for line in lines)


def _titled(title: str, entries: Sequence[str]) -> list[str]:
    return [title, *(f"- {entry}" for entry in entries)] if any(entries) else []


def _joined(sections: Sequence[Sequence[str]]) -> str:
    return "\n\n".join("\n".join(lines) for lines in sections if lines)
