"""In some releases of Python, such as 3.11.7, a parse raises `SystemError` if another thread parses meanwhile."""

import gc
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from rewardsmith.analyzer.feedback import Trained, describe_changes
from rewardsmith.data.metrics import Result
from rewardsmith.llm.extract import extract_code
from rewardsmith.reward.static_checks import vet
from rewardsmith.runs.project import Dependencies
from rewardsmith.task.secrets import redacted

CODE = "def reward(s):\n" + "    x = s.a + [s.b, s.c][0]\n" * 10 + "    return x\n"


def dependencies(file):
    found = Dependencies(file.parent, [])
    found.add([file])
    return found.found


def changes(_):
    return describe_changes(*(Trained("id", code, 1, Result(1), [], {}) for code in (CODE, CODE.replace("+", "-"))))


READERS = {
    "reward": lambda _: vet(CODE),
    "reply": lambda _: extract_code(CODE),
    "secrets": lambda file: redacted(file.name, CODE.encode()),
    "project": dependencies,
    "feedback": changes,
}


@pytest.fixture
def switching_within_parses():
    """A parse lets another thread in only while it collects garbage, so that happens often, and yields."""
    threshold = gc.get_threshold()
    gc.callbacks.append(lambda *_: time.sleep(1e-5))
    gc.set_threshold(50, 10**6, 10**6)
    yield
    gc.set_threshold(*threshold)
    gc.callbacks.pop()


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
def test_threads_can_read_code_at_once(read, tmp_path, switching_within_parses):
    (file := tmp_path / "env.py").write_text(CODE)
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(read, [file] * 12)) == [read(file)] * 12
