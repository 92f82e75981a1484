"""Input past a stated limit is refused by name, in a process whose memory and CPU time are capped."""

import json
import subprocess
import sys

import pytest

HEAD = 'goal = "Go."\nenv = "env.py:make"\n'
SWEEP = 'tasks = ["cheetah-run"]\n'
REWARD = "def reward(s):\n    return "
# Each kind of input, its text, and what must be said of it.
CASES = [
    ("task", "#" * 1_000_001, "limit of 1,000,000 characters"),
    ("task", HEAD + "env_kwargs" + ".a" * 400_000 + " = 1", "32 levels"),
    ("task", HEAD + "env_kwargs" + ' . "a"' * 100_000 + " = 1", "32 levels"),
    ("task", HEAD + "[env_kwargs" + ".a" * 400_000 + "]", "32 levels"),
    ("task", HEAD + "env_kwargs = " + "{a.a.a = " * 200 + "1" + "}" * 200, "32 levels"),
    ("task", HEAD + "env_kwargs.a = " + "[" * 400_000, "32 levels"),
    ("task", HEAD + "measure.score = '" + "s.x + " * 150_000 + "1'", "limit is 100,000"),
    ("task", HEAD + "measure.score = '" + "-" * 900 + "s.x'", "150 levels"),
    ("task", HEAD + "".join(f"key_{number} = 1\n" for number in range(50_000)), "is not a setting"),
    ("task", HEAD + "k" * 900_000 + " = 1", "is not a setting"),
    ("recipe", "train" + ".a" * 400_000 + " = 1", "32 levels"),
    ("sweep", SWEEP + "[vary" + ".a" * 400_000 + "]", "32 levels"),
    ("sweep", SWEEP + f"repeats = {10**18}", "limit of 10,000 cells"),
    ("sweep", "repeats = 10_001\ntasks = [" + '"cheetah-run",' * 60_000 + "]", "limit of 10,000 cells"),
    ("reward", "#" * 1_000_001, "limit of 1,000,000 characters"),
    ("reward", REWARD + "s.x + " * 150_000 + "1", "limit is 100,000"),
    ("reward", REWARD + "-" * 90_000 + "1", "150 levels"),
    ("reply", f"```python\n{REWARD}1\n```\n" + "- a\n" * 5_000_000, "longer than 1,000,000 characters"),
    ("reply", f"```python\n{REWARD}{'(' * 400_000}\n```\n", "limit is 100,000"),
    ("draft", "> ```\na\n" * 4_000, "not valid TOML"),
    ("draft", "measure" + ".a" * 400_000 + " = 1", "32 levels"),
]
READ = """
import json, resource, sys, time
from pathlib import Path

resource.setrlimit(resource.RLIMIT_DATA, (2**29, 2**29))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
from rewardsmith.api.inputs import read_reward, resolve
from rewardsmith.reward.static_checks import vet
from rewardsmith.errors import InputError
from rewardsmith.designer.llm import Draft, LanguageDesigner, Reply
from rewardsmith.designer.drafting import last_block, read_measures
from rewardsmith.task.settings import Task
from rewardsmith.recipes import load_recipe
from rewardsmith.sweeps.spec import read_grid
from types import SimpleNamespace

def reply(path):
    designer = LanguageDesigner(None, SimpleNamespace(task=Task("Go.", "any")), None)
    draft = designer._read(Draft(None), Reply(path.read_text()))
    return (draft.problem or vet(draft.code)[0]).message

READERS = {
    "task": lambda path: resolve(path, {}).__enter__(),
    "recipe": lambda path: load_recipe(str(path), Path()),
    "sweep": read_grid,
    "reward": lambda path: vet(read_reward(path))[0].message,
    "reply": reply,
    "draft": lambda path: read_measures(last_block(Reply(path.read_text()), "score"), []),
}
for kind, path in json.loads(sys.argv[1]):
    began = time.process_time()
    try:
        said = READERS[kind](Path(path))
    except InputError as error:
        said = error.message
    print(json.dumps([round(time.process_time() - began, 2), kind, str(said)]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")
def test_input_past_a_limit_is_refused_within_caps_on_memory_and_time(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")  # Each thread's buffer would count against the cap.
    files = [(kind, str(tmp_path / f"{number}.toml")) for number, (kind, _, _) in enumerate(CASES)]
    for number, (_, text, _) in enumerate(CASES):
        (tmp_path / f"{number}.toml").write_text(text)
    endless = ("reward", "/dev/zero")
    printed = subprocess.check_output([sys.executable, "-c", READ, json.dumps([*files, endless])], text=True)
    for line, wanted in zip(printed.splitlines(), [*(case[2] for case in CASES), "limit of 1,000,000"], strict=True):
        seconds, kind, said = json.loads(line)
        print(f"{seconds:5.2f} CPU s  {kind}: {wanted}")
        assert wanted in said and len(said) < 3000
