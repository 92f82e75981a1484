"""What a sweep file means, and what is refused. Nothing here trains."""

import json
import time
from pathlib import Path

import pytest

from rewardsmith.api.sweep import _prepare, sweep
from rewardsmith.errors import InputError
from rewardsmith.files import write_json, write_text
from rewardsmith.search.confirmation import fresh_seeds
from rewardsmith.search.progress import Silent
from rewardsmith.sweeps.cells import read_cells, write_cells
from rewardsmith.sweeps.plan import cell_name
from rewardsmith.sweeps.runner import Shard, open_cell

LINE = 'tasks = ["line.toml"]\n'


@pytest.fixture
def planned(line):
    def plan(text, begin=False, out="out"):
        Path("sweep.toml").write_text(text)
        _, dir, whole = _prepare("sweep.toml", out, None, None, Silent())
        for each in whole.cells if begin else []:
            open_cell(each, dir, False)
            write_cells(dir, [each.cell for each in whole.cells])
        return {each.cell.name: each for each in whole.cells}

    return plan


def test_models_and_search_settings_multiply_only_the_cells_that_they_affect(planned):
    cells = planned(
        f'{LINE}methods = ["eureka", "heron"]\nmodels = ["manual", "ollama/x"]\nbaselines = ["native"]\nrepeats = 2\n'
        '[vary]\n"search.candidates" = [2, 3]\ntrain.gamma = [0.9, 0.99]\nllm.temperature = [0, 1]'
    ).values()
    counts = [sum((c.cell.method or c.cell.baseline) == name for c in cells) for name in ("eureka", "heron", "native")]
    assert counts == [2 * 8 * 2, 4 * 2, 2 * 2]
    assert {each.task.train.gamma for each in cells if each.cell.baseline} == {0.9, 0.99}


def test_repeats_have_their_own_seeds_and_a_baseline_takes_those_that_confirm_them(planned):
    cells = planned(f'{LINE}baselines = ["sparse"]\nrepeats = 2\n[search]\nseed = 5\n[train]\nsteps = 999')
    assert [cells[f"line--default--builtin--r{repeat}"].task.search.seed for repeat in (0, 1)] == [5, 6]
    baseline = cells["line--sparse--r1"].task
    assert (baseline.search.seed, baseline.search.confirm_seeds) == (fresh_seeds(6, 2)[0], 2)
    assert baseline.train.steps == 999


def test_globs_and_recipes_start_from_the_sweep_file(line, monkeypatch, tmp_path):
    Path("mine.toml").write_text('extends = "eureka"\n[search]\ncandidates = 7')
    Path("sweep.toml").write_text('tasks = ["*.toml", "hopper-*flip"]\nmethods = ["mine.toml"]')
    monkeypatch.chdir(tmp_path)
    cells = _prepare(line.with_name("sweep.toml"), None, None, None, Silent())[2].cells
    assert [each.cell.task for each in cells] == ["line", "hopper-backflip", "hopper-frontflip"]
    assert (cells[0].cell.method, cells[0].task.search.candidates) == ("mine", 7)


def test_names_stay_when_the_grid_is_widened(planned):
    before = planned(f'{LINE}baselines = ["native"]\n[vary]\ntrain.gamma = [0.9]')
    after = planned(
        'tasks = ["cheetah-run", "line.toml"]\nmethods = ["eureka", "default"]\nbaselines = ["native"]\nrepeats = 2\n'
        "[vary]\nsteps = [100, 6144]\ntrain.gamma = [0.8, 0.9]"
    )
    assert all(after[name].task == each.task for name, each in before.items())


def test_a_setting_that_moves_into_vary_keeps_its_cell(planned):
    [name] = planned(f"{LINE}[search]\ncandidates = 8", begin=True)
    for _ in range(2):
        cells = planned(f"{LINE}[vary]\nsearch.candidates = [4, 8]", begin=True)
        assert len(cells) == 2 and cells[name].task.search.candidates == 8


@pytest.mark.parametrize(
    "text", ["[train]\ndefaults = 1", "[vary]\ndefaults = [1, 2]", "methods = ['mine/default.toml']"]
)
def test_train_defaults_is_accepted_and_ignored(planned, text):
    write_text(Path("mine/default.toml"), 'extends = "default"\n[train]\ndefaults = 1')
    tasks = [{name: each.task for name, each in planned(LINE + more).items()} for more in (text, "")]
    assert tasks[0] == tasks[1]


def test_names_differ_wherever_coordinates_do():
    models = ["openai/a-b", "openai/a/b", "openai/A-b", "openai/a:b", "openai/" + "x" * 300, "openai/" + "x" * 301]
    names = {cell_name("../é", "default", model, {"goal": "a/b"}, 0).lower() for model in models}
    assert len(names) == len(models) and all(len(name) < 200 and "/" not in name for name in names)


def test_a_changed_cell_is_named_with_what_changed(planned, line):
    [name] = planned(LINE, begin=True)
    planned(f"{LINE}[search]\nworkers = 9\n[llm]\nparallel = 1\n[sandbox]\nmemory_gb = 9")
    with pytest.raises(InputError, match=f"{name}: train.steps"):
        planned(f"{LINE}[train]\nsteps = 10")
    line.with_suffix(".py").write_text("# edited")
    with pytest.raises(InputError, match=f"{name}: line.py"):
        planned(LINE)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (f"{LINE}repeat = 2", "Did you mean `repeats`"),
        (f"{LINE}model = 'manual'", "Did you mean `models`"),
        (f"{LINE}steps = 5", r"belongs under \[train\]"),
        (f"{LINE}[train]\nrepeats = 2", "belongs at the top"),
        (f"{LINE}[train]\nstep = 2", "Did you mean `steps`"),
        (f"{LINE}repeats = 0", "whole number"),
        ("tasks = ['cheeta-run']", "Did you mean `cheetah-run`"),
        ("tasks = []", "names no tasks"),
        (f"{LINE}methods = ['eurika']", "Did you mean `eureka`"),
        (f"{LINE}methods = []", "nothing to run"),
        (f"{LINE}models = ['gpt-5']", "openai/gpt-5"),
        (f"{LINE}models = ['openai/x']", "needs a key"),
        (f"{LINE}models = ['replay/none']", "does not exist"),
        (f"{LINE}baselines = ['dense']", "no baseline"),
        (f"{LINE}methods = ['progress-counts']\nmodels = ['builtin']", "need a language model"),
        (f"{LINE}[search]\nmodel = 'manual'", "write `models"),
        (f"{LINE}[vary]\nsearch.seed = [1, 2]", "Use `repeats`"),
        (f"{LINE}[vary]\nsearch.workers = [1, 2]", "changes no result"),
        (f"{LINE}[vary]\nsearch.rounds = 2", "list of values"),
        (f"{LINE}[vary]\nsearch.rounds = [1, 1]", "twice"),
        (f"{LINE}[vary]\nsearch.rounds = [1, -1]", "rounds=-1.*above 0"),
        (f"{LINE}[vary]\nserach.rounds = [1]", "Did you mean `search.rounds`"),
        (f"{LINE}methods = []\nbaselines = ['native']\n[vary]\nrounds = [1, 2]", "affects none"),
        (f"{LINE}repeats = 1_000_000_000_000", "limit of 10,000"),
        (f"{LINE}[vary]\n" + "".join(f"env_kwargs.k{n} = [1, 2]\n" for n in range(99)), "limit of 10,000"),
    ],
)
def test_a_wrong_file_is_refused_with_its_cause_before_anything_is_written(line, monkeypatch, text, said):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    Path("sweep.toml").write_text(text)
    began = time.process_time()
    with pytest.raises(InputError, match=said):
        sweep("sweep.toml", out="out")
    assert not Path("out").exists() and time.process_time() - began < 5


def test_repeats_that_share_replies_are_flagged_and_subfolders_part_them(planned):
    text = f"{LINE}models = ['replay/replies']\nrepeats = 2"
    write_text(Path("replies/1.md"), "a reply")
    assert all("not independent" in each.warnings[0] for each in planned(text).values())
    write_text(Path("replies/line/r0/1.md"), "a reply")
    cells = list(planned(text).values())
    assert [Path(each.task.search.model).parts[-2:] for each in cells] == [("line", "r0"), ("line", "r1")]
    assert not any(each.warnings for each in cells)


def test_another_sweep_is_replayed_cell_by_cell(planned):
    planned(f"{LINE}models = ['manual', 'ollama/x']\nrepeats = 2", begin=True, out="first")
    with pytest.raises(InputError, match="several models"):
        planned(f"{LINE}models = ['replay/first']")
    cells = planned(f"{LINE}models = ['replay/first#manual']\nrepeats = 2").values()
    assert [Path(each.task.search.model).name for each in cells] == [f"line--default--manual--r{r}" for r in (0, 1)]
    with pytest.raises(InputError, match=r"no cell.*repeat 2"):
        planned(f"{LINE}models = ['replay/first#manual']\nrepeats = 3")


@pytest.mark.parametrize("first", [0, 1])
def test_shards_cover_every_cell_once(first):
    parts = [Shard.parse(f"{index}/3").of(range(10)) for index in range(first, first + 3)]
    assert sorted(cell for part in parts for cell in part) == list(range(10))


def test_shards_together_never_get_more_than_is_left(planned):
    cells = list(planned(f"{LINE}models = ['openai/x']\nrepeats = 2").values())

    def allowances():
        return [Shard(index, 2).budget(10.0, cells, Path("out"))._free() for index in (0, 1)]

    assert allowances() == [5, 5]
    write_json(Path("out/cells", cells[0].cell.name, "calls/a.json"), {"usd": 3.0})
    assert allowances() == [2, 5]
    write_json(Path("out/cells", cells[0].cell.name, "calls/b.json"), {"usd": 5.0})
    write_json(Path("out/cells/left-the-grid/calls/a.json"), {"usd": 1.0})
    assert allowances() == pytest.approx([0, 1])


def test_only_shards_of_one_division_hold_a_folder_together(tmp_path):
    with Shard(0, 2).locked(tmp_path), Shard(1, 2).locked(tmp_path), pytest.raises(InputError, match="Another process"):
        Shard().locked(tmp_path).__enter__()


def test_a_folder_of_a_newer_format_or_with_a_path_out_of_it_is_refused(planned):
    planned(LINE, begin=True)
    index = Path("out/sweep.json")
    index.write_text(index.read_text().replace("line--default--builtin--r0", "../../elsewhere"))
    with pytest.raises(InputError, match="leads out"):
        read_cells(Path("out"))
    write_json(index, {"format": 2})
    with pytest.raises(InputError, match="Upgrade"):
        planned(LINE)


@pytest.mark.parametrize("cells", [None, [7], [{"name": "a"}]])
def test_a_damaged_index_is_named(tmp_path, cells):
    write_json(tmp_path / "sweep.json", {"format": 1, "cells": cells})
    with pytest.raises(InputError, match="is damaged"):
        read_cells(tmp_path)


def test_new_cells_of_a_sweep_that_began_before_the_probe_chose_the_learner_keep_ppo(planned):
    text = f'{LINE}models = ["builtin"]\nrepeats = '
    assert [each.task.train.algo for each in planned(text + "1", begin=True).values()] == ["auto"]
    assert {each.task.train.algo for each in planned(text + "2").values()} == {"auto"}
    (header,) = Path("out").rglob("run.json")
    begun_in_format_5(header)
    for repeats in "23":
        assert {each.task.train.algo for each in planned(text + repeats, begin=True).values()} == {"ppo"}


def begun_in_format_5(header, steps=None, retrials=0):
    old = json.loads(header.read_text()) | {"format": 5}
    train, search = old["task"]["train"], old["task"]["search"]
    train.update(steps=steps or train["steps"]), train.pop("max_steps"), search.pop("minutes")
    search.update(confirm_seeds=search["confirm_seeds"] or 3, retrials=0 if old.get("train") else retrials)
    write_json(header, old)


@pytest.mark.parametrize("trainer", ["", '[train]\ntrainer = "sb3"\nalgo = "td3"'])
def test_an_old_sweep_on_a_bundled_task_keeps_its_steps_and_seeds_in_new_cells_too(planned, trainer):
    text = 'tasks = ["hopper-forward"]\nmethods = ["default", "eureka"]\nbaselines = ["native"]\nmodels = ["builtin"]\n'
    planned(text + trainer, begin=True)
    for header in Path("out").rglob("run.json"):
        begun_in_format_5(header, steps=400_000, retrials=2)
    tasks = [each.task for each in planned(f"{text}repeats = 2\n{trainer}").values()]
    assert len(tasks) == 6 and {(task.train.steps, task.search.confirm_seeds) for task in tasks} == {(400_000, 3)}
    assert [task.search.retrials for task in tasks] == [2, 2, 2, 2, 0, 0]


@pytest.mark.parametrize(
    ("settings", "wanted"),
    [
        ('search.confirm_with = "population"', ("auto", "population", False)),
        ('search.confirm_with = "auto"\ntrain.trainer = "sb3"', ("ppo", "auto", False)),
        ('search.confirm_with = "sb3"\ntrain.shared_replay = true', ("sac", "sb3", False)),
    ],
)
def test_a_baseline_has_the_learner_that_confirms_the_searches(planned, settings, wanted):
    cells = planned(f'{LINE}models = ["builtin"]\nbaselines = ["sparse"]\nrepeats = 1\n{settings}').values()
    (train,) = (each.task.train for each in cells if each.cell.baseline)
    assert (train.algo, train.trainer, train.shared_replay) == wanted
