"""Reward models that are fitted to labels: of events, of episodes, of frames, and of the actions so far."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from ...data.description import FieldRange
from ...data.episodes import evenly
from ...data.labels import Label, Question, entry_names
from ...data.metrics import number
from ...errors import InputError
from ...reward.method_terms import action_entries, episode_end, events
from .network import bradley_terry, cross_entropy, fit, keep_latest, new_network
from .part import Part, Step, episode_score

MOST_EVENTS, MOST_DESCRIBED, KEPT_EPISODES, KEPT_LABELS = 128, 12, 512, 8192
# Steps of Adam after new labels, and at each refit of a model that labels its own examples.
FIT_STEPS, REFIT_STEPS = 400, 32
# Of an episode's actions so far, this many moments are kept as examples.
_MOMENTS = 8
_FAR = 1e9


class Events(Part):
    """A table of which events help. An event is a scalar field that takes a value or crosses a quarter of its range."""

    def begin(self, rng: np.random.Generator) -> None:
        fields, found, entry = {each.field.name: each for each in self.setup.env.fields}, [], 0
        for name in self.setup.method.features:
            found += [] if fields[name].field.shape else [(entry, *each) for each in _intervals(fields[name])]
            entry += math.prod(fields[name].field.shape)
        if not found:
            raise InputError("bad-task", "Events are changes in scalar fields, and this task has none. Add [fields].")
        entries, lows, highs, captions = map(np.array, zip(*found[:MOST_EVENTS], strict=True))
        lows, highs = (np.array([lows, highs]) - self.learned["offset"][entries]) * self.learned["scale"][entries]
        self.learned.update(event_entries=entries, event_lows=lows, event_highs=highs, event_labels=0.0 * entries)
        self.state.update(captions=captions, seen=np.zeros(len(entries), bool))
        self.restart()

    def restart(self) -> None:
        self.state["so_far"] = np.zeros((self.setup.num_envs, len(self.state["seen"])), bool)

    def observe(self, step: Step) -> None:
        so_far, features = self.state["so_far"], self.setup.features
        so_far |= events(features(step.transition.s), features(step.transition.prev), self.learned)
        self.state["seen"] |= so_far.any(axis=0)
        if ended := [[*so_far[env], episode_score(outcome)] for env, outcome in step.outcomes.items()]:
            keep_latest(self.state, "episodes", np.array(ended), KEPT_EPISODES)
        so_far[step.done] = False

    def questions(self) -> list[Question]:
        """By the measures, an event helps if the episodes that have it score clearly more than those that do not."""
        episodes = self.state.get("episodes", np.zeros((0, len(self.state["seen"]) + 1)))
        episodes, asked = episodes[np.isfinite(episodes[:, -1])], []
        for at in np.flatnonzero(self.state["seen"]).tolist():
            has, scores = episodes[:, at] > 0, episodes[:, -1]
            known = has.any() and not has.all()
            helps = float(scores[has].mean() - scores[~has].mean() > scores.std() / 2) if known else None
            asked.append(Question([[at]], helps, str(self.state["captions"][at])))
        return asked

    def take_labels(self, labels: Sequence[Label], rng: np.random.Generator) -> None:
        for label in labels:
            self.learned["event_labels"][int(label.inputs[0][0])] = label.value


def _intervals(known: FieldRange) -> Iterator[tuple[float, float, str]]:
    """Each as its ends, and the caption for coming into it."""
    field, low, high = known.field, known.low or 0.0, known.high or 0.0
    if field.dtype == "bool":
        yield from [(0.5, _FAR, f"`{field.name}` turned true"), (-_FAR, 0.5, f"`{field.name}` turned false")]
    elif field.labels:
        yield from ((at - 0.5, at + 0.5, f"`{field.name}` became {label}") for at, label in enumerate(field.labels))
    else:
        levels = [float(f"{low + share * ((high - low) or 1.0):.3g}") for share in (0.25, 0.5, 0.75)]
        for level in dict.fromkeys(
            levels if field.dtype.startswith("float") else [math.floor(x) + 0.5 for x in levels]
        ):
            yield level, _FAR, f"`{field.name}` rose above {level:g}"
            yield -_FAR, level, f"`{field.name}` fell below {level:g}"


class LabelledStates(Part):
    """A network over the features, fitted to all labels so far. Questions on frames come from video/frames.py."""

    def inputs(self) -> int:
        return len(self.learned["offset"])

    def begin(self, rng: np.random.Generator) -> None:
        self.learned.update(new_network("model", self.inputs(), 1, rng), is_fitted=np.array(0.0))

    def take_labels(self, labels: Sequence[Label], rng: np.random.Generator) -> None:
        inputs = keep_latest(self.state, "inputs", np.array([label.inputs for label in labels]), KEPT_LABELS)
        values = keep_latest(self.state, "values", np.array([[label.value] for label in labels]), KEPT_LABELS)
        self.fit(inputs, values, rng)

    def fit(self, inputs: np.ndarray, values: np.ndarray, rng: np.random.Generator) -> None:
        """The worst label is 0 and the best 1, whatever their scale."""
        if (spread := np.ptp(values)) > 0:
            fit(self.learned, "model", inputs[:, 0], (values - values.min()) / spread, cross_entropy, FIT_STEPS, rng)
            self.learned["is_fitted"] = np.array(1.0)


class Preferences(LabelledStates):
    def fit(self, inputs: np.ndarray, values: np.ndarray, rng: np.random.Generator) -> None:
        # One label in ten is taken to be wrong, which keeps the reward from saturating.
        fit(self.learned, "model", inputs, 0.1 + 0.8 * values, bradley_terry, FIT_STEPS, rng)
        self.learned["is_fitted"] = np.array(1.0)


class Verdicts(LabelledStates):
    """Predicts the verdict on an episode from how it ended. It asks about recent ends that are unlike one another."""

    def inputs(self) -> int:
        return min(super().inputs(), MOST_DESCRIBED) + 1

    def observe(self, step: Step) -> None:
        if step.outcomes:
            s = step.transition.s
            ends = episode_end(self.setup.features(s), s.step / self.setup.method.horizon, self.learned)
            rows = [
                [*ends[env], outcome.terminated, episode_score(outcome) if outcome.success is None else outcome.success]
                for env, outcome in step.outcomes.items()
            ]
            keep_latest(self.state, "ends", np.array(rows, float), KEPT_EPISODES)

    def questions(self) -> list[Question]:
        if not len(ends := self.state.get("ends", np.zeros(0))):
            return []
        chosen, gaps = list[np.ndarray](), np.full(len(ends), np.inf)
        while len(chosen) < self.setup.env.task.parts.labels and gaps.max() > 0:
            chosen.append(ends[gaps.argmax()])
            gaps = np.minimum(gaps, np.abs(ends[:, :-2] - chosen[-1][:-2]).sum(axis=1))
        return [
            Question([end[:-2].tolist()], None if np.isnan(end[-1]) else end[-1], self._told(end)) for end in chosen
        ]

    def _told(self, end: np.ndarray) -> str:
        """Values are rounded to a fortieth of their range, so that like episodes get the same words."""
        *x, share, terminated, _ = end
        values = np.round(np.array(x) * 20) / 20 / self.learned["scale"][: len(x)] + self.learned["offset"][: len(x)]
        names = entry_names(self.setup.env, self.setup.method.features)
        told = ", ".join(f"{name} {number(round(value, 9))}" for name, value in zip(names, values, strict=False))
        how = "The env ended it" if terminated else "Time ran out"
        return f"{how} after {round(share * self.setup.method.horizon)} steps, with {told}"


class Relatedness(LabelledStates):
    """Tells the actions so far of good episodes from those of the others. Demonstrations count as good ones."""

    def inputs(self) -> int:
        return action_entries(np.zeros((1, *self._action.field.shape)), self.learned).shape[1]

    @property
    def _action(self) -> FieldRange:
        return next(each for each in self.setup.env.fields if each.field.name == "action")

    def begin(self, rng: np.random.Generator) -> None:
        low, high = self._action.low or 0.0, self._action.high or 0.0
        self.learned["options"] = np.arange(low, high + 1) if self.setup.env.discrete else np.zeros(0)
        super().begin(rng)
        self.restart()
        for episode in self.setup.demonstrations:
            sums = action_entries(episode.rows["action"][1:], self.learned).cumsum(axis=0)
            frequencies = sums / np.arange(1, len(sums) + 1)[:, None]
            keep_latest(self.state, "good", frequencies[evenly(len(sums), 4 * _MOMENTS)], KEPT_LABELS)

    def restart(self) -> None:
        shape = self.setup.num_envs, self.inputs()
        self.state.update(sums=np.zeros(shape), moments=np.full((_MOMENTS, *shape), np.nan))

    def observe(self, step: Step) -> None:
        s, sums, moments = step.transition.s, self.state["sums"], self.state["moments"]
        sums += action_entries(s.action, self.learned)
        moment = np.clip((s.step - 1) * _MOMENTS // self.setup.method.horizon, 0, _MOMENTS - 1)
        moments[moment, np.arange(len(sums))] = sums / np.maximum(s.step, 1)[:, None]
        for env, outcome in step.outcomes.items():
            if (good := outcome.success) is None:
                scores = keep_latest(self.state, "scores", np.array([episode_score(outcome)]), KEPT_EPISODES)
                good = scores[-1] > np.median(np.nan_to_num(scores, nan=-_FAR))
            own = moments[:, env]
            keep_latest(self.state, "good" if good else "bad", own[~np.isnan(own[:, 0])], KEPT_LABELS // 4)
        sums[step.done], moments[:, step.done] = 0.0, np.nan

    def refit(self, rng: np.random.Generator) -> None:
        if "good" in self.state and "bad" in self.state:
            inputs = np.concatenate([rng.choice(self.state[kind], 1024) for kind in ("bad", "good")])
            fit(self.learned, "model", inputs, np.repeat([[0.0], [1.0]], 1024, 0), cross_entropy, REFIT_STEPS, rng)
            self.learned["is_fitted"] = np.array(1.0)
