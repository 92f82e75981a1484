"""Labels for a reward model, asked for between the slices of a training.

No question is bought twice in a run. Each call's questions are stored beside it, and a question belongs to the first
call that had it, whichever trial asks and however often the run is resumed.
"""

import hashlib
import math
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from functools import cached_property, partial
from pathlib import Path

from ..data.labels import Label, Question
from ..designer.llm import template_values
from ..envs.seeding import derive_seeds
from ..errors import InputError
from ..files import from_json, read_json, short_hash, write_json
from ..llm import image_text
from ..llm.calls import split_model
from ..llm.offline import reply_folder
from ..llm.provider import Message, Picture, Request
from ..reward.method import LEARNED_ARRAYS
from ..runs.layout import POLICY, QUESTIONS
from ..task.settings import SEES_FRAMES, Parts
from ..video.frames import sample_frames
from ..waiting import result_of
from ..workers.job import Job, JobFailed, Profile
from ..workers.pool import Pool
from .context import Models, SearchContext
from .trials import Trial

# The questions in one call, by `parts.reward_model`.
BATCHES = {"events": 64, "verdicts": 50, "preferences": 10, "frames": 20}
# Assumed for one question.
_TOKENS = {"events": 15, "verdicts": 100, "preferences": 500, "frames": 250}
_LISTED, _PLACES = ".questions", ("first", "second")
_ANSWER = re.compile(r"^\W*(?:(?:pair|frame|episode|event)\s*)?(\d{1,4})\W+(yes|no|first|second|unsure)\b", re.I | re.M)
_VALUES = {"yes": 1.0, "first": 1.0, "no": 0.0, "second": 0.0, "unsure": None}


def read_answers(reply: str) -> dict[int, float | None]:
    """The label by the number of its question. The last answer to each counts."""
    return {int(number): _VALUES[word.casefold()] for number, word in _ANSWER.findall(reply) if word.isascii()}


def labelling_estimate(parts: Parts, trainings: int, task_tokens: int) -> tuple[int, int]:
    """The calls for labels and their input tokens. Events are few and repeat, so all trainings share their calls."""
    if not parts.labelled_by_a_model:
        return 0, 0
    kind, rounds = parts.reward_model, parts.label_rounds * (1 if parts.reward_model == "events" else trainings)
    calls = rounds * math.ceil(parts.labels / BATCHES[kind])
    return calls, calls * task_tokens + rounds * parts.labels * _TOKENS[kind]


@contextmanager
def labelling(context: SearchContext, models: Models) -> Iterator[None]:
    """Within it, the trainings of a method that needs labels get them."""
    with ExitStack() as stack:
        context.jobs.labels_for = _Labeller(context, models, stack).labels
        yield


class _Labeller:
    def __init__(self, context: SearchContext, models: Models, stack: ExitStack) -> None:
        self._context, self._models, self._stack, self._lock = context, models, stack, threading.RLock()
        self._folder = context.run.paths.calls

    @property
    def _parts(self) -> Parts:
        return self._context.task.parts

    def labels(self, trial: Trial) -> list[Label]:
        """For the questions of the trial's latest slice. One that the labeller is unsure of gets none."""
        questions = self._frames(trial) if self._parts.reward_model in SEES_FRAMES else self._asked(trial)
        by: dict[str, Callable[[Sequence[Question]], list[float | None]]] = {
            "measures": lambda questions: [question.measured for question in questions],
            "image-text": self._by_image_text,
            "model": self._by_model,
        }
        values = by[self._parts.labeller](questions)
        return [Label(q.inputs, value) for q, value in zip(questions, values, strict=True) if value is not None]

    def _asked(self, trial: Trial) -> list[Question]:
        return read_json(trial.stage / QUESTIONS, parse=partial(from_json, list[Question]))

    def _frames(self, trial: Trial) -> list[Question]:
        task, parts, folder, method = self._context.task, self._parts, trial.stage / "frames", trial.reward.method
        assert method and trial.log.result
        each, seed = 1 + (parts.reward_model == "preferences"), derive_seeds(1, trial.seed, trial.log.env_steps)[0]
        wanted, renders = each * parts.labels, parts.labeller != "measures"
        call = sample_frames(task, list(method.features), wanted, trial.log.result.length, seed, renders)
        job = Job(call, folder, {name: trial.stage / name for name in (POLICY, LEARNED_ARRAYS)})
        with self._lock:
            camera = self._camera
        try:
            frames = call.read(result_of(camera.submit(job))).frames
        except JobFailed as error:
            raise InputError("render-failed", f"Taking frames for the labeller failed. {error.message}") from None
        inside = folder.relative_to(self._context.run.path)
        groups = [frames[first : first + each] for first in range(0, wanted, each)]
        return [
            Question(
                [frame.inputs[0] for frame in group],
                _one_label([frame.measured for frame in group]),
                frames=[(inside / name).as_posix() for frame in group for name in frame.frames],
            )
            for group in groups
        ]

    @cached_property
    def _camera(self) -> Pool:
        """A worker of its own, so that GL never enters one that trains."""
        scratch = self._context.run.paths.scratch / "camera"
        return self._stack.enter_context(Pool(1, Profile.of(self._context.task), scratch))

    def _by_image_text(self, questions: Sequence[Question]) -> list[float | None]:
        """The scores are stored with the frames."""
        parts, root = self._parts, self._context.run.path
        frames = [root / frame for question in questions for frame in question.frames]
        if not (path := frames[0].with_name("scores.json")).is_file():
            with self._lock:
                wanted = parts.wanted or self._context.task.goal
                write_json(path, image_text.likeness(parts.image_text_model, frames, wanted, parts.unwanted))
        scores = dict(zip(frames, read_json(path), strict=True))
        return [_one_label([scores[root / frame] for frame in question.frames]) for question in questions]

    def _by_model(self, questions: Sequence[Question]) -> list[float | None]:
        ids, size = [_id(each, self._context.run.path) for each in questions], BATCHES[self._parts.reward_model]
        with self._lock:
            listed, known = self._listed, dict(zip(ids, questions, strict=True))
            taken = {id for batch in listed.values() for id in batch}
            new = [id for id in known if id not in taken]
            for some in (new[first : first + size] for first in range(0, len(new), size)):
                listed[f"labels-{short_hash(repr(some), 10)}"] = {id: known[id] for id in some}
            due = {key: batch for key, batch in listed.items() if not batch.keys().isdisjoint(known)}
            replies = self._models.calls.ask([self._request(key, batch) for key, batch in due.items()])
        values: dict[str, float | None] = {}
        for (key, batch), future in zip(due.items(), replies, strict=True):
            answers = read_answers(reply.text) if (reply := result_of(future)) else {}
            if not answers.keys() >= set(range(1, len(batch) + 1)):
                self._context.warn(f"The reply to {key} left out some answers, and those questions have no label.")
            values |= {id: answers.get(number) for number, id in enumerate(batch, 1)}
        return [values[id] for id in ids]

    @cached_property
    def _listed(self) -> dict[str, dict[str, Question]]:
        """The questions of each call so far, by its key. A replay brings its own, as timing decided their batches."""
        provider, source = split_model(self._context.task.search.model or "")
        folders = [reply_folder(Path(source))] if provider == "replay" and Path(source).is_dir() else []
        files = (path for folder in (*folders, self._folder) for path in sorted(folder.glob(f"*{_LISTED}")))
        return {path.stem: read_json(path, parse=partial(from_json, dict[str, Question])) for path in files}

    def _request(self, key: str, batch: dict[str, Question]) -> Request:
        root, questions = self._context.run.path, list(batch.values())
        if not (path := self._folder / f"{key}{_LISTED}").is_file():
            write_json(path, {id: asdict(question) for id, question in batch.items()})
        pictures = [
            Picture(f"Pair {number}, {_PLACES[at]} frame" if each.frames[1:] else f"Frame {number}", file.read_bytes())
            for number, each in enumerate(questions, 1)
            for at, name in enumerate(each.frames)
            if (file := root / name).is_file()
        ]
        values = {**template_values(self._context.jobs.env), "texts": [question.text for question in questions]}
        return Request(
            key, (Message("user", self._models.templates.render("labels.md.j2", **values), tuple(pictures)),)
        )


def _id(question: Question, root: Path) -> str:
    seen = b"".join([question.text.encode(), *((root / frame).read_bytes() for frame in question.frames)])
    return hashlib.sha256(seen).hexdigest()[:16]


def _one_label(scores: Sequence[float | None]) -> float | None:
    """The score of one frame, or which of two is the better."""
    first, *second = scores
    if not second or first is None:
        return first
    return None if second[0] is None or second[0] == first else float(first > second[0])
