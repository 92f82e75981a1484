"""Each command's result as plain text."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from ..data.metrics import Result, counted, listed, measures, number
from ..runs.clips import Clips
from ..runs.figures import (
    UNREAD,
    columns,
    difference_texts,
    figure,
    guided_note,
    in_the_search,
    is_measured,
    length_text,
    over_seeds,
    peak_note,
    peak_text,
    reward_parts_note,
    run_columns,
    shared_note,
    style_names,
    title,
    value_of,
    variants_note,
)
from ..runs.folder import START
from ..runs.guide import GuideSummary
from ..runs.steering import Preference
from ..runs.summary import Best, CandidateSummary, Confirmed, RemarkSummary, RunSummary, Spent
from ..sweeps.cells import DONE

if TYPE_CHECKING:
    from ..api.doctor import Health
    from ..api.results import Method
    from ..api.run import TrainResult
    from ..api.sweep import SweepEstimate, SweepResult
    from ..api.video import Judgement
    from ..search.estimate import Estimate
    from ..search.train import Change
    from ..sweeps.cells import CellStatus

_MOST_NAMED = 5


def table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def run_summary(run: RunSummary) -> str:
    facts = [["Run", run.run], ["Status", run.status], ["Model", run.model or "none"], ["Simulator", run.sim or "-"]]
    facts += [["Method", run.method]] if run.method != "default" else []
    facts += [["Warm-started", f"from the policy of {run.warm_start}"]] if run.warm_start else []
    facts += [["Training", "guided, in every figure of a candidate"]] if run.guided else []
    facts += guide_rows(run.guide)
    parts = [table([*facts, ["Spent", _spent(run.spent)]]), run.message, *(f"Warning: {w}" for w in run.warnings)]
    if run.candidates:
        parts += [candidates(run.candidates, run_columns(run)), shared_note(run), _styles(run.candidates)]
        parts += [table([[c.id, c.why] for c in run.candidates if c.why])]
    parts += [remark(each) for each in run.remarks if not each.withdrawn]
    for judge in ("person", "model"):
        if choices := [_choice(each) for each in run.preferences if each.by == judge]:
            parts.append(f"A {judge} preferred: {', '.join(choices)}")
    if best := run.best:
        parts += [f"# {best.reward_path}\n{best.code.strip()}", reward_parts_note(run)] if best.code else []
        parts.append(table(_best(run, best)))
        parts += (
            [guided_note(best.confirmed), peak_note(best.confirmed), variants(best.confirmed)] if best.confirmed else []
        )
        parts += [peak_note(best.warm, "Warm-started training")] if best.warm and best.warm.peak else []
    return "\n\n".join(filter(None, parts))


def _choice(choice: Preference) -> str:
    state = ", withdrawn" if choice.withdrawn else "" if choice.counts else ", replaced"
    return f"{choice.better} > {choice.worse} (choice {choice.id}{state})"


def _styles(shown: Sequence[CandidateSummary]) -> str:
    names = style_names(shown)
    rows = [[c.id, *(figure(c.style.get(name)) for name in names)] for c in shown if c.style]
    return table([["id", *(name.replace("_", " ") for name in names)], *rows]) if rows else ""


def leader(run: RunSummary) -> str:
    if not (best := run.best):
        return "Nobody is the best."
    said = f"The best is {best.id}, by {best.selected_by}." + f" `{_confirming(run)}` confirms it." * (
        not best.confirmed
    )
    return said + (f"\nWarning: {best.caution}" if best.caution else "")


def _confirming(run: RunSummary) -> str:
    return "confirm" if run.model == "agent" else "resume"


def _best(run: RunSummary, best: Best) -> list[list[str]]:
    own = " (the env's own reward)" if run.native and best.id == START else ""
    rows = [["Best", f"{best.id}{own}, by {best.selected_by}"]]
    if best.selected and run.model and is_measured(best.selected):
        rows.append([in_the_search(run), measures(best.selected)])
    rows += baseline_rows(run.baselines)
    if not best.confirmed:
        # A search on `fail` alone has no measure to confirm by.
        confirmable = best.selected and (best.selected.success, best.selected.score) != (None, None)
        return [
            *rows,
            ["Confirmed", f"not yet; `{_confirming(run)}` does that" if confirmable else "nothing to confirm"],
        ]
    rows += [["Confirmed with", f"{run.confirmed_with}, not the search's trainer"]] if run.confirmed_with else []
    rows += _confirmed("From scratch," if best.warm else "Confirmed", best.confirmed)
    rows += _confirmed("Warm-started,", best.warm) if best.warm else []
    if run.reference:
        rows += _confirmed(f"{run.reference[0]},", replace(run.reference[1], peak=None))
        rows += [[f"Difference in {title(name)}", text] for name, text in difference_texts(best.confirmed).items()]
    rows += _beside_guided(best.confirmed, run.guide)
    count = counted(len(best.confirmed.per_seed), "seed")
    return rows + [["Confirmed rule", f"{number(value)} on {count}; {rule}"] for rule, value in best.rules.items()]


def baseline_rows(baselines: Mapping[str, Result]) -> list[list[str]]:
    titles = {"random": "Random play", "idle": "Doing nothing"}
    return [[titles[name], measures(result)] for name, result in baselines.items() if is_measured(result)]


def guide_rows(guide: GuideSummary | None) -> list[list[str]]:
    return [["Guide", guide.figures], ["", guide.account]] if guide else []


def _beside_guided(confirmed: Confirmed, guide: GuideSummary | None) -> list[list[str]]:
    if not (confirmed.sparse and guide):
        return []
    sparse = [] if confirmed.beats_sparse is None else _confirmed("Sparse,", replace(confirmed.sparse, peak=None))
    return [*sparse, ["The guide itself", guide.figures]]


def _confirmed(heading: str, confirmed: Confirmed) -> list[list[str]]:
    rows, count, guided = [], counted(len(confirmed.per_seed), "seed"), " (guided)" * confirmed.guided
    for name in columns([confirmed]):
        if found := over_seeds(confirmed, name):
            said = f"{figure(found.mean, name)} on {count}"
            if found.interval:
                low, high = (figure(end, name) for end in found.interval)
                said += f" (95% interval {low} to {high}); by seed {', '.join(figure(v, name) for v in found.values)}"
            rows.append(
                [f"{heading} {title(name)}{guided}", said + "; it misses its rule" * (name in confirmed.missed)]
            )
    if rows and confirmed.peak:
        rows.append([(f"{heading} peak" if heading.endswith(",") else "Peak") + guided, peak_text(confirmed.peak)])
        if length := length_text(confirmed):
            rows.append([f"{heading} length" if heading.endswith(",") else "Length", length])
    return rows


def variants(confirmed: Confirmed) -> str:
    if not confirmed.variants:
        return ""
    names, each = columns([confirmed]), {"(as trained)": confirmed, **confirmed.variants}
    rows = [[name, *(figure(value_of(result, column), column) for column in names)] for name, result in each.items()]
    return f"{table([['variant', *map(title, names)], *rows])}\n{variants_note(confirmed)}".strip()


def _spent(spent: Spent) -> str:
    parts = [f"{spent.env_steps:,} env steps", f"{spent.cpu_seconds:.0f} CPU seconds"]
    if spent.llm_calls:
        parts.append(f"{spent.llm_calls} model calls")
        if spent.input_tokens is not None and spent.output_tokens is not None:
            parts.append(f"{spent.input_tokens:,} tokens in and {spent.output_tokens:,} out")
        parts.append("cost unknown" if spent.usd is None else f"${spent.usd:.2f}")
    return ", ".join(parts)


def candidates(shown: Sequence[CandidateSummary], names: Sequence[str] = ()) -> str:
    """`names` are the measures to show; by default, those that the candidates have."""
    names = names or columns(shown)
    rows = [["id", "status", "steps", *map(title, names), "parents", "notes"]]
    for c in shown:
        codes = dict.fromkeys([*(finding.code for finding in c.findings), *c.diagnoses])
        codes |= {"shared replay": None} if c.shared_steps else {}
        codes |= dict.fromkeys(filter(None, [c.stop, f"{c.seeds} seeds" * (c.seeds > 1)]))
        notes = f"of {c.duplicate_of}" if c.duplicate_of else ", ".join(codes)
        figures = [figure(value_of(c, name), name) for name in names]
        rows.append([c.id, c.status, f"{c.env_steps:,}", *figures, " ".join(c.parents), notes])
    return table(rows)


def remark(said: RemarkSummary) -> str:
    lines = [f"Remark {said.id}{' (withdrawn)' if said.withdrawn else ''}: {said.text}"]
    lines += [f"  {UNREAD}"] if said.unread and not said.withdrawn else []
    if rule := said.rule:
        lines.append(f"  {'Rule' if rule.approved else 'Draft, not approved'}: {rule.text}")
        lines += [f"  In force meanwhile: {rule.in_force}"] if rule.in_force and not rule.approved else []
        rows = [["", id, number(value), "" if rule.met[id] else "misses it"] for id, value in rule.values.items()]
        lines += [table(rows)] if rows else []
    return "\n".join(lines)


def training(result: "TrainResult") -> str:
    rows = [["Run", result.run], ["Spent", f"{result.env_steps:,} env steps, {result.cpu_seconds:.0f} CPU seconds"]]
    rows += baseline_rows(result.baselines) + guide_rows(result.guide) + _confirmed("Trained", result)
    rows.append(
        [
            "Env's own return" + " (guided)" * result.guided,
            f"{number(result.native_return)} on {counted(len(result.per_seed), 'seed')}",
        ]
    )
    rows += _beside_guided(result, result.guide)
    warnings = (f"Warning: {warning}" for warning in result.warnings)
    return "\n\n".join(filter(None, [*warnings, table(rows), guided_note(result), peak_note(result), variants(result)]))


def ablation(result: "TrainResult") -> str:
    from ..search.train import FEWEST_SEEDS

    terms = result.ablation or []
    shown = [name for name in columns([result]) if value_of(result, name) is not None]
    rows = [["without", *(head for name in shown for head in (title(name), "change")), "the term"]]
    for each in terms:
        rows.append(
            [each.term, *(text for name in shown for text in _change(value_of(each, name), name)), each.verdict]
        )
    note = "Changes are from the whole reward on the same seeds, with 95% intervals. Unclear does not mean useless."
    if len(result.per_seed) < FEWEST_SEEDS:
        note = f"Changes on so few seeds may be chance. A verdict takes --seeds {FEWEST_SEEDS} or more."
    note += " All these trainings were guided." * result.guided
    faults = [f"Without {each.term}: {each.message}" for each in terms if each.message]
    return "\n\n".join([training(result), table(rows), *faults, note])


def _change(change: "Change | None", name: str) -> list[str]:
    if change is None:
        return ["-", "-"]
    span = f" ({' to '.join(figure(end, name) for end in change.interval)})" if change.interval else ""
    return [figure(change.without, name), f"{'+' if change.change > 0 else ''}{figure(change.change, name)}{span}"]


def estimate(result: "Estimate") -> str:
    training, time, *rest = _estimated(result)
    training[1] += f" if it goes as usual, and at most {result.max_steps:,} for each policy"
    span = [
        "Range",
        " to ".join(map(_duration, result.wall_range)) + ", as trainings end early, tie or need more seeds",
    ]
    return table([["Model", result.model or ""], ["Simulator", result.sim], training, time, span, *rest])


def _duration(seconds: float) -> str:
    return f"{seconds / 3600:.1f} h" if seconds > 7200 else f"{seconds / 60:.1f} min"


def sweep_estimate(result: "SweepEstimate") -> str:
    cells = table([["cell", "status"], *([cell.name, cell.status] for cell in result.cells)])
    totals = table([["Cells", f"{result.to_do:,} of {len(result.cells):,} to do"], *_estimated(result)])
    return f"{cells}\n\n{totals}"


def _estimated(result: "Estimate | SweepEstimate") -> list[list[str]]:
    waiting = ", and the wait for replies" if result.llm_calls else ""
    rows = [["Training", f"{result.env_steps:,} env steps"]]
    rows.append(["Time", f"about {_duration(result.wall_seconds)} on {result.workers} workers{waiting}"])
    if result.llm_calls:
        tokens = f"about {result.input_tokens:,} tokens in and {result.output_tokens:,} out"
        cost = "unknown: set the prices in [llm]" if result.usd is None else f"about ${result.usd:.2f}"
        rows += [["Calls", f"{result.llm_calls:,}, {tokens}; more with repairs or long reasoning"], ["Cost", cost]]
    return rows


def sweep_summary(result: "SweepResult") -> str:
    counts = ", ".join(f"{count:,} {status}" for status, count in result.counts.items()) or "none in this shard"
    cost = "unknown" if result.usd is None else f"${result.usd:.2f}"
    totals = table([["Sweep", result.sweep], ["Cells", counts], ["Model cost", cost]])
    return f"{_cells(result.cells)}\n\n{totals}"


def _cells(cells: Sequence["CellStatus"]) -> str:
    names = columns(cells)
    any_guided = any(cell.guided for cell in cells)
    rows = [["cell", "status", *map(title, names), "seeds", "peak", *["guided"] * any_guided]]
    for cell in cells:
        figures = [figure(value_of(cell, name), name) for name in names]
        peak = peak_text(cell.peak) + " *" * cell.peak.parts if cell.peak else "-"
        rows.append(
            [cell.name, cell.status, *figures, str(cell.seeds or "-"), peak, *[cell.guidance or "no"] * any_guided]
        )
    lost = "\n\n* Training peaked earlier and then lost it. The figures are those of the end of training."
    return table(rows) + lost * any(cell.peak.parts for cell in cells if cell.peak)


def unfinished_cells(cells: Sequence["CellStatus"]) -> str:
    """Each cause once, with the cells that it stopped."""
    causes = defaultdict(list)
    for cell in cells:
        if cell.status not in DONE:
            causes[cell.status, cell.message].append(cell.name)
    parts = []
    for (status, message), names in causes.items():
        parts.append(f"{listed(names, _MOST_NAMED)}: {status}. {message}".strip())
    return "\n" + "\n\n".join([*parts, "To go on with these cells, give the same command again."])


def clips(found: dict[str, Clips]) -> str:
    rows = [
        [id, clip.kind, clip.ending, str(clip.length), number(clip.score), str(made.folder / (clip.video or ""))]
        for id, made in found.items()
        for clip in made.clips
    ]
    reasons = dict.fromkeys(made.why_no_video for made in found.values() if made.why_no_video)
    notes = [f"Only series were stored, which the report plots. {reason}" for reason in reasons]
    return "\n".join([table([["id", "episode", "ending", "steps", "score", "where"], *rows]), *notes])


def judgement(result: "Judgement") -> str:
    labels = ", ".join(f"{label} is {id}" for label, id in result.labels.items())
    order = " > ".join(" = ".join(tier) for tier in result.ranking)
    effect = "It is stored as a model's preferences, which a person's own beat. `rewardsmith resume` acts on it."
    return f"{result.reasons}\n\n{labels}.\nRanking by {result.model}: {order}\n{effect}"


def health(result: "Health") -> str:
    return table([[check.status, check.name, f"{check.detail}. {check.remedy}"] for check in result.checks])


def methods(recipes: Sequence["Method"], markdown: bool) -> str:
    if markdown:
        cells = [[f"`{method.name}`", method.about, method.paper, method.departs] for method in recipes]
        head = [["Method", "What it does", "Paper", "Where ours departs"], ["---"] * 4]
        return "\n".join(f"| {' | '.join(row)} |" for row in head + cells)
    rows = []
    for method in recipes:
        rows += [[method.name, method.about], ["", f"Paper: {method.paper}. {method.departs}"]]
    return table(rows)
