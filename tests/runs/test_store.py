"""Seeded random histories of a run folder, against a model of it in memory."""

import shutil
import tempfile
from dataclasses import asdict
from pathlib import Path

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from rewardsmith.data.metrics import Result
from rewardsmith.errors import Finding
from rewardsmith.llm.provider import Reply
from rewardsmith.llm.store import Store
from rewardsmith.runs import steering
from rewardsmith.runs.folder import Candidate, RunFolder
from rewardsmith.runs.summary import summarise_run
from rewardsmith.task.settings import Task
from rewardsmith.workers.results import store, stored

# With what text files change: line ends, a byte-order mark, a null and half of a surrogate pair.
TEXT = st.text(st.sampled_from('a "\\é✅\n\r\0\ufeff\ud800'), max_size=6)
NUMBER = st.floats(allow_nan=False)
RESULTS = st.builds(
    Result, st.integers(1, 9), st.none(), st.none(), NUMBER, NUMBER, NUMBER, NUMBER, st.dictionaries(TEXT, NUMBER)
)


class History(RuleBasedStateMachine):
    """Whatever is saved, in any order and wherever the folder is moved, a new reader finds just that."""

    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp())
        self.run = RunFolder.create(self.root / "run", Task("Go.", "CartPole-v1"), None)
        self.candidates, self.replies, self.jobs, self.remarks = {}, {}, {}, []
        self.message = ""

    def teardown(self):
        shutil.rmtree(self.root)

    @rule(round=st.sampled_from([1, 2, 10]), slot=st.sampled_from([1, 2, 10]), code=st.none() | TEXT, said=TEXT)
    def save_a_candidate(self, round, slot, code, said):
        findings = [Finding("crash", said, line=slot)]
        candidate = Candidate(f"r{round}c{slot}", round, idea=said, code=code, findings=findings)
        self.run.save_candidate(candidate)
        self.candidates[round, slot] = candidate

    @rule(result=RESULTS)
    def score_the_candidates(self, result):
        for candidate in self.candidates.values():
            candidate.result = result
            self.run.save_candidate(candidate)

    @rule(key=st.sampled_from(["r1c1-a0", "r1c1-a1"]), text=TEXT, tokens=st.integers(1, 10**9), whole=st.booleans())
    def save_a_reply(self, key, text, tokens, whole):
        calls = Store(self.run.path / "calls")
        calls.prompt_path(key).parent.mkdir(exist_ok=True)
        calls.save_reply(key, "any", Reply(text, whole, tokens, 1, 0.25))
        calls.finalize(key)
        # Its file is UTF-8 text that a person may edit, so only line ends and a leading mark may change.
        text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\ud800", "?").removeprefix("\ufeff")
        self.replies[key] = Reply(text, whole, tokens, 1, 0.25)

    @rule(name=st.sampled_from(["probe", "banks/1", "confirm/r1c1/seed-1/stage-1"]), steps=st.integers(0, 10**12))
    def finish_a_job(self, name, steps):
        store({"env_steps": steps}, Path(tempfile.mkdtemp(dir=self.root)), self.run.path / name)
        self.jobs[name] = {"env_steps": steps}

    @rule(text=TEXT)
    def remark(self, text):
        self.remarks.append((steering.record_remark(self.run.path, text), text))

    @rule(message=TEXT)
    def save_the_state(self, message):
        self.run.save_state(message=message)
        self.message = message

    @rule(name=st.sampled_from(["a run", "lauf für [1]"]))
    def move(self, name):
        self.run = RunFolder(self.run.path.rename(Path(tempfile.mkdtemp(dir=self.root), name)))

    @invariant()
    def a_new_reader_finds_it_all(self):
        run = RunFolder(self.run.path)
        shown = summarise_run(run)
        assert list(map(asdict, run.candidates())) == [asdict(self.candidates[key]) for key in sorted(self.candidates)]
        assert {key: Store(run.path / "calls").load(key) for key in self.replies} == self.replies
        assert {name: stored(run.path / name) for name in self.jobs} == self.jobs
        assert (shown.message, [(each.id, each.text) for each in shown.remarks]) == (self.message, self.remarks)
        assert shown.spent.llm_calls == len(self.replies)
        assert shown.spent.env_steps == sum(job["env_steps"] for job in self.jobs.values())


TestHistory = History.TestCase
TestHistory.settings = settings(derandomize=True, database=None, deadline=None, max_examples=20, stateful_step_count=15)
