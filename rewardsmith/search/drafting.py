"""From a remark to a rule that has been tried on the candidates."""

from collections.abc import Sequence
from dataclasses import replace

from ..designer.context import template_values
from ..designer.drafting import ask_for_rule, read_rule
from ..errors import InputError
from ..files import read_json, read_text, write_text
from ..runs.candidate import Candidate
from ..runs.folder import RunFolder
from ..runs.layout import ANALYSIS
from ..runs.leaderboard import Standing
from ..runs.steering import Remark, draft_path
from ..stats.ranking import Rule
from .lab import Lab
from .measuring import measure_rules
from .models import open_models


def draft_rule(run: RunFolder, lab: Lab, remark: Remark, model: str) -> Rule:
    """The rule in the remark's draft file, which the model writes if there is none."""
    path, order = draft_path(run.path, remark.id), Standing(run).ranked(run.candidates())
    if not path.exists():
        if model == "builtin":
            example = 'such as: value = "np.abs(s.tilt)" and, on the next line, at_most = 0.2'
            raise InputError("no-model", f"`builtin` cannot read a remark. Name a --model, or write {path}, {example}")
        write_text(path, _ask(run, lab, remark, model, order))
    try:
        return _tried(run, lab, read_text(path, "draft of the rule"), order)
    except InputError as error:
        raise InputError(error.code, f"The rule in {path} cannot be used. {error.message}") from None


def _ask(run: RunFolder, lab: Lab, remark: Remark, model: str, order: Sequence[Candidate]) -> str:
    task, problem = replace(lab.env.task, search=replace(lab.env.task.search, model=model)), ""
    analysis = run.candidate_folder(order[0].id) / ANALYSIS / "result.json" if order else None
    habits = read_json(analysis)["habits"] if analysis and analysis.is_file() else {}
    values = {**template_values(lab.env), "remark": remark.text, "habits": {k: v[0] for k, v in habits.items()}}
    with open_models(task, run.path / "calls") as models:
        for attempt in range(task.search.repairs + 1):
            key = f"remark{remark.id}-a{attempt}"
            text = ask_for_rule(models.calls, models.templates, key, {**values, "problem": problem})
            try:
                _tried(run, lab, text, order)
                return text
            except InputError as error:
                problem = error.message
    where = draft_path(run.path, remark.id)
    raise InputError(
        "bad-rule", f"The model could not draft a rule: {problem} The remark stands; you can write {where}."
    )


def _tried(run: RunFolder, lab: Lab, text: str, candidates: Sequence[Candidate]) -> Rule:
    rule = read_rule(text, lab.env.names)
    measured = [own[0] for own in measure_rules(lab, [rule], [run.path / c.stage for c in candidates if c.stage])]
    if problem := next((entry["problem"] for entry in measured if entry.get("problem")), None):
        raise InputError("bad-rule", problem)
    return rule
