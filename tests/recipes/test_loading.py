import re
from dataclasses import replace
from pathlib import Path

import pytest

import rewardsmith
from rewardsmith.api.inputs import resolve
from rewardsmith.designer.llm import EXAMPLES, examples_for
from rewardsmith.files import from_json
from rewardsmith.task.settings import Task

ROOT = Path(__file__).parents[2]
BARE = {"goal": "Go.", "env": "CartPole-v1"}


def task_of(task=BARE, **settings):
    with resolve(task, settings) as resolved:
        return resolved.task


def test_a_run_stored_without_a_recipe_has_the_default_one():
    assert replace(task_of(), folder=".") == from_json(Task, BARE)


def test_a_flag_beats_the_task_file_which_beats_the_recipe():
    task = task_of({**BARE, "search": {"rounds": 2, "candidates": 3}}, method="eureka", candidates=7)
    assert (task.search.rounds, task.search.candidates, task.search.cuts) == (2, 7, [])


def test_a_recipe_extends_one_beside_it_as_windows_saves_it(tmp_path, monkeypatch):
    (tmp_path / "my recipes").mkdir()
    (tmp_path / "my recipes/base.toml").write_text('extends = "eureka"\n[search]\nrounds = 2\nprompts = "words"\n')
    text = '\ufeffextends = "base.toml"\r\n[parts]\r\n\thistory = "dialogue"\r\n'
    (tmp_path / "my recipes/mine.toml").write_bytes(text.encode())
    monkeypatch.chdir(tmp_path)
    task = task_of("cheetah-run", method="my recipes/mine.toml")
    assert (task.search.method, task.parts.history, task.parts.parents) == ("mine", "dialogue", "round-best")
    assert task.search.prompts == str(tmp_path / "my recipes/words")


@pytest.mark.parametrize(
    ("recipe", "said"),
    [
        ('extends = "eurika"', "Did you mean `eureka`"),
        ('extends = "mine.toml"', "in a circle"),
        ('parents = "none"', "belongs under [parts]"),
        ('[parts]\nextends = "card"', "at the top"),
        ('[parts]\nparent = "none"', "Did you mean `parents`"),
        ('[parts]\nparents = "best"', "'round-best'"),
        ('[measure]\nsuccess = "True"', "not part of a recipe"),
        ('[parts]\ncombiner = "sign"', 'only `prompts = "dense-sparse"` asks'),
        ('[parts]\ncombiner = "counts"\nprompts = "progress"', "no screen can re-score"),
        ('[parts]\ncombiner = "hierarchy"', "signals in order of importance"),
        ('[parts]\nhistory = "dialogue"', "about one parent"),
        ("[parts]\nshow_measures = false", "would give the measures away"),
        ('extends = "autorl"\n[critic]\nreviews = 1', "asks no language model"),
        ('extends = "best-of-n"\n[search]\nread_failures = true', "no prompt would show"),
    ],
)
def test_a_recipe_that_makes_no_sense_is_refused_with_the_reason(tmp_path, recipe, said):
    (tmp_path / "mine.toml").write_text(recipe)
    with pytest.raises(rewardsmith.InputError, match=re.escape(said)):
        task_of(method=tmp_path / "mine.toml")


def test_builtin_is_refused_where_a_method_needs_a_language_model(line):
    with pytest.raises(rewardsmith.InputError, match="need a language model"):
        rewardsmith.run(line, method="progress-counts", model="builtin")
    assert not Path("runs").exists()


@pytest.mark.parametrize("name", [path.stem for path in sorted(EXAMPLES.glob("*.py"))])
def test_examples_never_include_the_task_at_hand(name):
    own, everything = (EXAMPLES / f"{name}.py").read_text(), {"parts": {"examples": 99}}
    for change in ({}, {"goal": "The same, in other words."}, {"env": "copy.py:make"}):
        shown = [example.code for example in examples_for(task_of(name, **everything, **change))]
        assert shown and own not in shown
    assert own in [example.code for example in examples_for(task_of(**everything))]


def test_the_manuals_table_is_the_one_that_the_recipes_give(cli):
    assert len(rewardsmith.methods()) == 27
    assert cli("methods", "--markdown").stdout in (ROOT / "docs/reference/recipes.md").read_text()


def test_no_code_names_a_method():
    names = [method.name for method in rewardsmith.methods() if method.name != "default"]
    for path in (ROOT / "rewardsmith").rglob("*.py"):
        assert not [name for name in names if f'"{name}"' in path.read_text()], path
