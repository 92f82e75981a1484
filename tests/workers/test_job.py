"""Typed jobs: their arguments, digests and placement."""

import json
from dataclasses import asdict, dataclass, replace

from hypothesis import given
from hypothesis import strategies as st

from rewardsmith.critic.probe import probe
from rewardsmith.data.metrics import TrainingLog
from rewardsmith.files import from_json
from rewardsmith.rl.jobs import train
from rewardsmith.task.settings import FieldSpec, Measure, SearchSettings, Task, TrainSettings
from rewardsmith.workers.job import Context, Job, job

TASK = Task("Go.", "Line-v0", fields={"x": FieldSpec(expr="s.obs")})


@dataclass(frozen=True)
class Seen:
    task: Task
    sizes: tuple[int, ...]


@job("node")
def look(context: Context, task: Task, sizes: tuple[int, ...] = ()) -> Seen:
    return Seen(task, sizes)


def test_arguments_and_result_keep_their_types_through_json(tmp_path):
    call = look(TASK, sizes=(1, 2))
    result = look.run(Context({}, tmp_path), json.loads(json.dumps(call.args)))
    assert call.read({**json.loads(json.dumps(result)), "cpu_seconds": 1.0}) == Seen(TASK, (1, 2))


@given(st.from_type(TrainingLog).filter(lambda record: "NaN" not in json.dumps(asdict(record))))
def test_any_training_record_comes_back_from_json(record):
    assert from_json(TrainingLog, json.loads(json.dumps(asdict(record)))) == record


def test_a_digest_follows_what_decides_the_result_and_not_what_a_resumed_run_may_change():
    moved = replace(TASK, folder="/elsewhere", search=SearchSettings(rounds=9, workers=1))
    assert look(moved).digest == look(task=TASK).digest
    others = [look(replace(TASK, train=TrainSettings(steps=5))), look(TASK, (1,)), look(replace(TASK, horizon=7))]
    assert len({look(TASK).digest, *(call.digest for call in others)}) == 4


def test_a_digest_outlasts_a_move_to_the_runs_own_copies():
    tasks = [replace(TASK, measure=Measure(success=name)) for name in ("../m.py:ok", "lib/m.py:ok", "lib/m.py:other")]
    here, copied, other = (look(task).digest for task in tasks)
    assert here == copied != other


def test_a_stored_result_serves_only_the_arguments_that_made_it(make_pool, tmp_path):
    pool = make_pool()

    def run(sizes):
        call = replace(look(TASK, sizes), name="test_job:look")
        return pool.submit(Job(call, tmp_path / "done")).result()

    first = run((1,))
    assert run((1,)) == first
    assert run((2,))["sizes"] == [2]


def test_training_may_leave_the_driver_whatever_its_module_is_called():
    assert (train.placement, probe.placement) == ("gpu", "sim")
