"""A run's figures in words and columns, as the terminal, the report and an export all give them."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..data.metrics import Result, counted, measures, number
from .summary import CandidateSummary, Confirmed, Peak, RunSummary

# By attribute, in the order in which they are shown.
TITLES = {"success": "success", "fail_rate": "fail rate", "score": "score"}
UNREAD = "Nothing reads it: `builtin` cannot read a remark. Resume with a --model, or turn it into a rule."


@dataclass(frozen=True)
class OverSeeds:
    """One measure of a confirmed result. `interval` is at 95%, and needs two seeds."""

    mean: float
    interval: Sequence[float] | None
    values: list[float]


def figure(value: float | None, measure: str = "score", unknown: str = "-") -> str:
    return unknown if value is None else f"{value:.2f}" if measure in ("success", "fail_rate") else number(value)


def columns(results: Iterable[object]) -> list[str]:
    """The measures and then the rules in a table of `results`. Only a task with `measure.fail` gives a fail rate."""
    results = list(results)
    fails = any(getattr(result, "fail_rate", None) is not None for result in results)
    rules = dict.fromkeys(name for result in results for name in getattr(result, "rules", ()))
    return [*(measure for measure in TITLES if fails or measure != "fail_rate"), *rules]


def title(column: str) -> str:
    return TITLES.get(column, column)


def value_of(result: Any, column: str) -> Any:
    """The entry of a result, or of None, in one of the `columns`."""
    return getattr(result, column, None) if column in TITLES else getattr(result, "rules", {}).get(column)


def run_columns(run: RunSummary) -> list[str]:
    return columns([*run.candidates, *run.baselines.values(), run.best and run.best.confirmed])


def style_names(candidates: Iterable[CandidateSummary]) -> list[str]:
    return list(dict.fromkeys(name for candidate in candidates for name in candidate.style))


def is_measured(result: Result | Confirmed | None) -> bool:
    return any(getattr(result, measure, None) is not None for measure in TITLES)


def over_seeds(confirmed: Confirmed, measure: str) -> OverSeeds | None:
    if (mean := value_of(confirmed, measure)) is None:
        return None
    values = [value for seed in confirmed.per_seed if (value := value_of(seed, measure)) is not None]
    if measure == "fail_rate":
        from ..stats.intervals import success_interval  # It needs NumPy, which `--help` must not wait for.

        return OverSeeds(mean, success_interval(values, sum(seed.episodes for seed in confirmed.per_seed)), values)
    return OverSeeds(mean, {"success": confirmed.interval, "score": confirmed.score_interval}.get(measure), values)


def variants_note(confirmed: Confirmed) -> str:
    """Where the policy breaks. Empty if the task has no variants."""
    broken = [name for name, variant in confirmed.variants.items() if variant.breaks]
    faults = "".join(f"\nIn {name}: {each.fault}" for name, each in confirmed.variants.items() if each.fault)
    if broken:
        return f"The policy breaks in {counted(len(broken), 'variant')}: {', '.join(broken)}.{faults}"
    return "The policy holds up in every variant." if confirmed.variants and is_measured(confirmed) else ""


def guided_note(confirmed: Confirmed) -> str:
    """What a guided figure shows of the reward. Empty for any other."""
    if not confirmed.guided:
        return ""
    if confirmed.beats_sparse is None:
        return "This figure is guided, and shows what the guide gives with no designed reward."
    measure = "result" if confirmed.success is None else "success"
    if not confirmed.beats_sparse:
        same = f"This figure is guided, and its {measure} is not clearly above that of `sparse` under the same guide"
        return f"{same}. So it does not show that the reward teaches the task."
    chance = " (on one seed, which may be chance)" * (len(confirmed.per_seed) == 1)
    above = f"This figure is guided. Its {measure} is above that of `sparse` under the same guide{chance}"
    return f"{above}. It does not show what the reward teaches alone."


def in_the_search(run: RunSummary) -> str:
    """The title of the figure that won the search, with any help that it had."""
    return "In the search" + ", guided" * run.guided + ", shared replay" * bool(run.best and run.best.id in run.helped)


def shared_note(run: RunSummary) -> str:
    """Empty unless candidates began from the shared replay."""
    began = f"{', '.join(run.helped)} began from the episodes of earlier candidates"
    return f"{began}, so those figures do not show what a reward teaches alone. Confirmation does." * bool(run.helped)


def reward_parts_note(run: RunSummary) -> str:
    """Empty if the winner's code is all that training paid."""
    if not (run.reward_parts and run.best and run.best.code):
        return ""
    parts = ", ".join(f'{key} = "{value}"' for key, value in run.reward_parts.items())
    return f"Training did not pay the plain sum of these terms, as the method has {parts}. An export includes that."


def training_aids(config: Mapping[str, Any]) -> str:
    """What a run's `train_config` did that another trainer would not, or nothing."""
    repeat, steps = config.get("action_repeat", 1), config.get("episode_steps")
    aids = [f"held each action for {repeat} steps"] if repeat > 1 else []
    aids += [f"cut most episodes after {steps} steps"] if steps else []
    aids += [f"discounted by {config['gamma']:.3g}"] if config.get("gamma") else []
    said = " and ".join(filter(None, [", ".join(aids[:-1]), *aids[-1:]]))
    return f"Training {said}. The policy is played at every step, in whole episodes." * bool(aids)


def length_text(confirmed: Confirmed) -> str:
    """How long the seeds trained and why for no more, if they ended by themselves."""
    stops = Counter(seed.stop for seed in confirmed.per_seed if seed.stop)
    steps = [seed.env_steps or 0 for seed in confirmed.per_seed]
    words = {"max_steps": "reached max_steps, and might learn more"}
    said = ", ".join(f"{count} {words.get(stop, stop)}" for stop, count in stops.most_common())
    return (
        f"{' to '.join(f'{each:,}' for each in sorted({min(steps), max(steps)}))} steps a seed; {said}" if stops else ""
    )


def difference_texts(confirmed: Confirmed) -> dict[str, str]:
    """For each measure, such as `+0.40 (95% interval +0.05 to +0.61)`."""

    def signed(value: float, name: str) -> str:
        return "+" * (value > 0) + figure(value, name)

    texts = {}
    for name, each in confirmed.difference.items():
        ends = " to ".join(signed(end, name) for end in each.interval or ())
        unclear = ", which includes 0" * bool(each.interval and each.interval[0] <= 0 <= each.interval[1])
        texts[name] = signed(each.mean, name) + (f" (95% interval {ends}{unclear})" if ends else " on one seed")
    return texts


def peak_text(peak: Peak) -> str:
    """Such as `success 0.79, score 3.1, at 15,000 steps`."""
    result = Result(0, success=peak.success, score=peak.score, fail_rate=peak.fail_rate)
    return f"{measures(result)}, at {peak.steps:,} steps"


def peak_note(confirmed: Confirmed, training: str = "Training") -> str:
    """Empty unless the figure needs a word on which checkpoint it is of."""
    if not is_measured(confirmed):
        return ""
    if confirmed.peak is None:
        return "An earlier release made this figure. It is that of the best checkpoint, not of the end of training."
    lost = f"{training} peaked earlier and then lost it. The figure is that of the end of training, not of the peak."
    return lost if confirmed.peak.parts else ""
