import dataclasses
import itertools
import json
import typing
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rewardsmith.errors import InputError
from rewardsmith.files import from_json
from rewardsmith.task.references import files_of
from rewardsmith.task.settings import SECTIONS, Task
from rewardsmith.task.taskfile import overlay, parse_task, read_toml

SAMPLE = Path(__file__).parents[1] / "cases/task.toml"
HEAD = 'goal = "Go."\nenv = "env.py:make"\n'


def read(folder, content):
    path = folder / "task.toml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return parse_task(read_toml(path, "task file"), folder, "task.toml")


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    text = SAMPLE.read_text(encoding="utf-8")
    task = read(tmp_path, "\ufeff" + text.replace("\n", "\r\n"))
    assert task == read(tmp_path, text)
    assert (task.train.steps, task.fields["speed"].source) == (60_000, "np.linalg.norm(obs['velocity'])")


def test_short_forms_are_spelt_out(tmp_path):
    task = read(
        tmp_path, HEAD + 'fields.x = "s.step"\ntrain = { observe = "x", steps = 2e5 }\nepisode.end_on = "s.x > 1"'
    )
    assert (task.fields["x"].expr, task.train.observe, task.episode.end_on) == ("s.step", ["x"], ["s.x > 1"])
    assert repr(task.train.steps) == "200000"


def test_the_files_that_a_task_names_are_listed(tmp_path):
    task = read(tmp_path, HEAD + 'fields.x.from = "my dir/a.py:f"\nmeasure = { score = "env.py:g", fail = "s.py" }')
    assert files_of(task) == ["env.py", "my dir/a.py"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("horizn = 5", "Did you mean `horizon`"),
        ("[MEASURE]", "Did you mean `measure`"),
        ("steps = 5", "It belongs under [train]"),
        ("[train]\nhorizon = 5", "It belongs at the top"),
        ("[fields]\nhorizon = 5", "It belongs at the top"),
        ("[[fields]]\nname = 'x'", "should be a table"),
        ("horizon = 0", "above 0"),
        ("horizon = true", "is true but should be a number"),
        ("horizon = 1" + "0" * 400, "finite number"),
        ("horizon = 1" + "0" * 5000, "not valid TOML"),
        ("train.gamma = nan", "finite number"),
        ("train.gamma = 1.5", "`train.gamma` is 1.5 but should be at most 1."),
        ("search.seed = -1", "`search.seed` is -1 but should be 0 or more."),
        ("train.net = [64, 0]", "`train.net.1` is 0 but should be above 0."),
        ("search.cuts = [0.5, 0.25]", "rising shares"),
        ("folder = 'elsewhere'", "`folder` is not a setting"),
        ("fields.x = { source = 'env.x' }", "`fields.x.source` is not a setting"),
        ("train.steps = '200k'", "`train.steps` is '200k'"),
        ("measure.score_by = 'LAST'", "'last'"),
        ("measure.success = 's.x = 1'", "not a Python expression"),
        ("measure.success = 'await s.x'", "not a Python expression"),
        ("measure.success = ''", "is empty"),
        ("measure.success = 'measures.py'", "no function"),
        ("fields.x = { expr = '1', from = '1' }", "both `expr` and `from`"),
        ("fields.my-x = 's.step'", "call it `my_x`"),
        ("fields.x = 'a.py:f'", "use `from`"),
        ("fields.x = { expr = 's.step', initial = 1 }", "only with `from`"),
        ("fields.x = { from = 'env.x', initial = 'none' }", "`fields.x.initial`"),
        ("fields.x = { from = 'env.x', initial = [1, [2]] }", "`fields.x.initial`"),
        ("fields.x = { from = 'env.x', max_items = 0 }", "above 0"),
        ("fields.source = { from = 1 }", "`fields.source.from`"),
        ("episode.end_on = 'fail'", "no `measure.fail`"),
        ("episode.end_on = 'score'", "Write `success`, `fail` or"),
        ("episode.end_on = 'success'\nmeasure = { success = 's.x', success_when = 'always' }", "test nothing"),
        ("env_kwargs.day = 2020-01-01", "`env_kwargs`"),
        ("measure.success = \u201cs.x\u201d", "curly quotes"),
        ("horizon =\xa05", "no-break space"),
        ("```\n", "Markdown fence"),
        ("[episode]\nignore_termination = True\n", "`ignore_termination = True`. Write true"),
        ("horizon = None", "no null"),
        ("horizon: 5", "`key = value`"),
        ('prompts = "C:\\Users"', "single quotes"),
        ("[measure]\nscore = -s.distance\n", "go in quotes"),
    ],
    ids=lambda text: text[:40],
)
def test_a_mistake_is_named_with_its_remedy(tmp_path, text, said):
    with pytest.raises(InputError) as caught:
        read(tmp_path, HEAD + text)
    assert said in caught.value.message


NUMBERS = [
    f"{name}.{key}"
    for name, table in SECTIONS.items()
    for key, hint in typing.get_type_hints(table).items()
    if {int, float} & {hint, *typing.get_args(hint)}
]


def test_every_number_has_a_range(tmp_path):
    assert {"train.steps", "train.log_std", "llm.input_price"} <= set(NUMBERS)
    for key, value in itertools.product(NUMBERS, ["true", "nan", "'inf'", "1e19", "-1e19"]):
        with pytest.raises(InputError, match=f"`{key}` .*should be"):
            read(tmp_path, f"{HEAD}{key} = {value}")


def test_train_defaults_is_accepted_and_ignored(tmp_path):
    assert read(tmp_path, HEAD + "train.defaults = 1") == read(tmp_path, HEAD)


@pytest.mark.parametrize(
    ("content", "code"),
    [(HEAD.encode("utf-16"), "encoding"), (b"#" * 1_000_001, "too-large"), (b"a = " + b"[" * 5000, "too-large")],
    ids=["utf-16", "long", "deep"],
)
def test_a_file_that_is_no_task_is_refused(tmp_path, content, code):
    with pytest.raises(InputError) as caught:
        read(tmp_path, content)
    assert caught.value.code == code


def test_a_flag_beats_the_file_and_leaves_the_rest():
    file = {"search": {"model": "a", "rounds": 2}, "env_kwargs": {"size": 1, "limit": 2}}
    flags = {"search.model": "b", "search.rounds": None, "env_kwargs": {"limit": None, "map.name": "x"}}
    assert overlay(file, flags) == {
        "search": {"model": "b", "rounds": 2},
        "env_kwargs": {"size": 1, "limit": None, "map.name": "x"},
    }
    assert file["search"]["model"] == "a"


WORDS = st.sampled_from(["s.x > 1", "a.py:f", "success", "fail", "always", "", "(", "\0", "1", "nan", "\ud800"])
ATOMS = st.none() | st.booleans() | st.integers(-1, 3) | st.just(10**400) | st.floats() | WORDS | st.text(max_size=3)
VALUES = st.recursive(ATOMS | st.dates(), lambda x: st.lists(x, max_size=2) | st.dictionaries(ATOMS, x, max_size=2))
KEYS = [
    *((key,) for key in ("goal", "env", "horizon", "env_kwargs", "fields", "folder", 1, *SECTIONS)),
    *((name, key.name) for name, kind in SECTIONS.items() for key in dataclasses.fields(kind)),
    *(("fields", "x", key) for key in ("expr", "from", "initial", "max_items", "labels", "hidden", None)),
    ("fields", "y"),
    ("env_kwargs", "a"),
]


@settings(derandomize=True, database=None, deadline=None, max_examples=250)
@given(st.dictionaries(st.sampled_from(KEYS), ATOMS | VALUES, min_size=1, max_size=3))
def test_any_dict_gives_a_task_that_can_be_stored_or_an_input_error(changes):
    data = {"goal": "Go.", "env": "env.py:make", "fields": {"x": {"from": "env.x"}}}
    for path, value in sorted(changes.items(), key=lambda change: -len(change[0])):
        table = data
        for key in path[:-1]:
            table = table.setdefault(key, {})
        table[path[-1]] = value
    with suppress(InputError):
        stored = json.dumps(parse_task(data, Path(), "The task").to_dict())
        assert json.dumps(from_json(Task, json.loads(stored)).to_dict()) == stored
