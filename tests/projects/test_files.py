"""The env is the user's whole project: its files are learnt, hashed and carried."""

import json
import shutil
from pathlib import Path

import pytest

import rewardsmith
from rewardsmith.runs import project as projects
from rewardsmith.runs.folder import RunFolder
from rewardsmith.runs.project import Dependencies
from rewardsmith.task.settings import SandboxSettings
from rewardsmith.workers.job import Call, Job, Profile
from rewardsmith.workers.pool import Pool

QUICK = {"steps": 3072, "critic": {"explore_steps": 0}}
# `speed` comes from `SPEED`, which each test defines in its own way.
ENV = """
from line import Line
{}

class Mine(Line):
    def step(self, action):
        return super().step(action * SPEED())
"""


def files_of(run):
    return set(RunFolder(Path(run)).project.files)


@pytest.mark.parametrize("env", ["line", "line_pkg", "line_opt"])
def test_an_export_plays_as_in_the_run_once_the_project_is_gone(project, play, tmp_path, env):
    project("data-files")
    run = rewardsmith.train("task.toml", "good.py", env=f"{env}.py:Line", out=tmp_path / "run", **QUICK).run
    for path in Path().iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    assert play(rewardsmith.export(run, out=tmp_path / "export")) == 1.0


@pytest.mark.parametrize("env", ["pack.envs:Mine", "pack:Mine-v0"])
def test_a_package_named_by_module_or_id_is_carried_with_its_data(line, write, play, tmp_path, env):
    opens = "import json\nSPEED = lambda: json.load(open('data/speed.json'))"
    write({
        "pack/__init__.py": "import gymnasium\ngymnasium.register('Mine-v0', 'pack.envs:Mine')",
        "pack/envs.py": ENV.format(opens),
        "pack/train_script.py": "",
        "data/speed.json": "1.0",
        "notes.txt": "",
    })  # fmt: skip
    run = rewardsmith.train(line, "good.py", env=env, **QUICK).run
    assert files_of(run) == {"line.py", "pack/__init__.py", "pack/envs.py", "data/speed.json"}
    export = rewardsmith.export(run, out=tmp_path / "export")
    shutil.rmtree("pack"), shutil.rmtree("data")
    assert play(export) == 1.0


def test_relative_paths_start_from_the_task_and_may_lead_out_of_its_folder(line, write, play, tmp_path, monkeypatch):
    write({"mine.py": ENV.format("SPEED = lambda: float(open('../speed.txt').read())"), "../speed.txt": "1"})
    line.write_text(line.read_text().replace("line.py:Line", "mine.py:Mine"))
    monkeypatch.chdir("/")
    run = rewardsmith.train(line, line.with_name("good.py"), out=tmp_path / "out/run", **QUICK).run
    export = rewardsmith.export(run, out=tmp_path / "out/export")
    (tmp_path / "speed.txt").unlink()
    assert play(export) == 1.0


def test_the_envs_own_policy_and_wrapper_modules_are_not_taken_for_the_exports(line, write, play, tmp_path):
    write({"mine.py": ENV.format("from policy import SPEED"), "policy.py": "from wrapper import SPEED"})
    write({"wrapper.py": "SPEED = lambda: 1"})
    run = rewardsmith.train(line, "good.py", env="mine.py:Mine", **QUICK).run
    assert play(rewardsmith.export(run, out=tmp_path / "export")) == 1.0


@pytest.mark.parametrize(
    "uses",
    [
        "import os\nSPEED = lambda: os.path.exists('data/on.flag')",
        "import subprocess, sys\nON = subprocess.call([sys.executable, 'data/sim.py']) == 0\nSPEED = lambda: ON",
        "import os\nos.chdir(os.path.dirname(__file__) + '/data')\nSPEED = lambda: not open('on.flag').read()",
    ],
    ids=["tested for", "run", "after chdir"],
)
def test_a_file_that_is_used_in_another_way_is_carried_too(line, write, play, tmp_path, uses):
    write({"mine.py": ENV.format(uses), "data/on.flag": "", "data/sim.py": ""})
    run = rewardsmith.train(line, "good.py", env="mine.py:Mine", **QUICK).run
    assert play(rewardsmith.export(run, out=tmp_path / "export")) == 1.0


def test_levels_that_no_episode_drew_are_carried_and_the_envs_own_log_is_not(line, write):
    draws = """
    from line import Line

    class Mine(Line):
        def reset(self, **options):
            started = super().reset(**options)
            open(f"levels/level_{self.np_random.integers(2) * 7}.txt").close()
            open("logs/episodes.txt", "a").write("one more")
            open("logs/episodes.txt").close()
            return started
    """
    write({"mine.py": draws, **{f"levels/level_{n}.txt": "" for n in (0, 3, 7)}})
    run = rewardsmith.train(line, "good.py", env="mine.py:Mine", sandbox={"writes": "logs"}, **QUICK).run
    assert files_of(run) == {"line.py", "mine.py", *(f"levels/level_{n}.txt" for n in (0, 3, 7))}


def test_models_and_meshes_that_compiled_code_opens_are_found_by_their_names(tmp_path):
    wanted = {
        "src/env.py": "import a\nfrom pack import b\nM = HERE.parent / 'assets' / f'{robot}.xml'\nopen('keys.json')",
        "src/a.py": "def later():\n    import c",
        "src/c.py": "U = 'arm.urdf'\nif __name__ == '__main__':\n    import other",
        "src/pack/__init__.py": "",
        "src/pack/b.py": "from . import d",
        "src/pack/d.py": "",
        "src/arm.urdf": '<mesh filename="package://arm/parts/link.obj"/>',
        "src/parts/link.obj": "mtllib link.mtl",
        "src/parts/link.mtl": "map_Kd skin.png",
        "src/parts/skin.png": "",
        "assets/ant.xml": '<compiler meshdir="meshes"/><include file="leg.xml"/>',
        "assets/leg.xml": '<mesh file="foot 1.stl"/>',
        "assets/meshes/foot 1.stl": "",
    }
    unwanted = ("src/other.py", "src/pack/e.py", "src/keys.json", "src/plot.png", "assets/meshes/old.stl", "x/y.xml")
    for name, text in (wanted | dict.fromkeys(unwanted, "")).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    needs = Dependencies(tmp_path / "src", [tmp_path / "src"])
    needs.add([tmp_path / "src/env.py"])
    assert {path.relative_to(tmp_path).as_posix() for path in needs.found} == set(wanted)


@pytest.mark.parametrize("edited", ["physics.py", "gain.json"])
def test_an_edited_helper_or_data_file_is_refused_by_name_and_not_exported(project, play, tmp_path, edited):
    project("helper-edited")
    Path("physics.py").write_text("import json\nSPEED = json.load(open('gain.json'))")
    Path("gain.json").write_text("0.12")
    rewardsmith.train("task.toml", "good.py", out="run", **QUICK)
    Path(edited).write_text("SPEED = 0.001" if edited == "physics.py" else "0.001")
    for again in (
        lambda: rewardsmith.resume("run"),
        lambda: rewardsmith.train("task.toml", "good.py", out="run", **QUICK),
    ):
        with pytest.raises(rewardsmith.InputError, match=edited) as refusal:
            again()
        assert refusal.value.code == "changed-task"
    assert play(rewardsmith.export("run", out=tmp_path / "export")) == 1.0


def test_a_helper_that_is_edited_in_mid_run_stops_it_before_any_result_is_kept(project):
    class Editing:
        say = print

        def progress(self, doing, *_):
            if doing == "Training":
                Path("physics.py").write_text("SPEED = 0.001")

    project("helper-edited")
    with pytest.raises(rewardsmith.InputError, match=r"physics\.py has changed"):
        rewardsmith.train("task.toml", "good.py", out="run", listener=Editing(), **QUICK)
    assert not list(Path("run").glob("candidates/*/seed-*/*/result.json"))


def test_no_module_of_one_task_reaches_another_and_a_sweep_notices_an_edited_helper(project):
    project("same-helper-name")
    swept = rewardsmith.sweep("both.toml", out="o", workers=1)
    fast, slow = swept.cells
    assert fast.score > 0.8 and slow.score < 0.1 and slow.success == 0.0
    Path("slow/physics.py").write_text("SPEED = 0.12")
    with pytest.raises(rewardsmith.InputError, match=r"slow/physics\.py"):
        rewardsmith.sweep("both.toml", out="o", workers=1)


def test_no_module_path_entry_id_or_random_state_outlives_its_job(tmp_path):
    (tmp_path / "helper.py").write_text("import gymnasium\nSEEN = []\ngymnasium.register('Mine-v0', 'helper:Env')")
    job = """
import random, sys, gymnasium, numpy

from rewardsmith.workers.job import job

@job("driver")
def look(context):
    left = ["helper" in sys.modules, "mine" in sys.path, "Mine-v0" in gymnasium.registry]
    import helper
    sys.path.append("mine")
    return {"left": left, "draws": [random.random(), numpy.random.rand()]}
"""
    (tmp_path / "looking.py").write_text(job)
    with Pool(1, Profile(SandboxSettings(), (str(tmp_path),)), tmp_path / "scratch") as pool:
        first, second = (pool.submit(Job(Call("looking:look", {}), tmp_path / name)).result() for name in "ab")
    assert second["left"] == [False] * 3 and second["draws"] == first["draws"]


def test_a_large_file_is_hashed_and_listed_but_not_copied(line, write, play, tmp_path, monkeypatch):
    monkeypatch.setattr(projects, "LARGEST_COPIED", 5000)
    write(
        {
            "mine.py": ENV.format("RATE = float(open('big.csv').read())\nSPEED = lambda: RATE"),
            "big.csv": "1" + " " * 6000,
        }
    )
    run = Path(rewardsmith.train(line, "good.py", env="mine.py:Mine", **QUICK).run)
    export = rewardsmith.export(run, out=tmp_path / "export")
    assert "big.csv" in files_of(run) and not [*run.rglob("big.csv"), *export.rglob("big.csv")]
    assert "big.csv` was not copied" in json.loads((export / "export.json").read_text())["report"]["text"]
    assert play(export) == 1.0
    Path("big.csv").write_text("0" + " " * 6000)
    with pytest.raises(rewardsmith.InputError, match=r"big\.csv has changed"):
        rewardsmith.resume(run)


def test_the_project_goes_to_a_cluster(line, write, ray_cluster):
    write({"mine.py": ENV.format("import json\nSPEED = lambda: json.load(open('speed.json'))"), "speed.json": "1"})
    assert rewardsmith.train(line, "good.py", env="mine.py:Mine", ray=ray_cluster.address, **QUICK).success == 1.0


def test_a_bundled_tasks_project_is_its_own_file_and_no_more_of_the_package(tmp_path):
    (tmp_path / "grid.toml").write_text(
        'tasks = ["hopper-backflip"]\nmethods = []\nbaselines = ["native"]\nhorizon = 50\n'
        "[train]\nsteps = 512\neval_episodes = 2\n[search]\nconfirm_seeds = 1\n"
    )
    (cell,) = rewardsmith.sweep(tmp_path / "grid.toml", out=tmp_path / "out", workers=1).cells
    assert cell.status == "finished" and files_of(cell.run) == {"hopper_flip.py"}


def test_a_file_that_compiled_code_writes_for_the_env_is_no_edit(line, write):
    counts = """
    import sqlite3
    from line import Line

    with sqlite3.connect("out/starts.db") as starts:
        starts.execute("create table if not exists starts (one)")
        starts.execute("insert into starts values (1)")
    """
    write({"mine.py": counts})
    run = rewardsmith.train(line, "good.py", env="mine.py:Line", sandbox={"writes": "out"}, **QUICK).run
    assert rewardsmith.resume(run).status == "finished" and files_of(run) == {"line.py", "mine.py"}


def test_one_file_may_be_named_in_two_ways(line, write, play, tmp_path):
    write({"mine.py": "from line import Line\ndef there(s):\n    return s.x >= 1.0"})
    run = rewardsmith.train(line, "good.py", env="./mine.py:Line", measure={"success": "mine.py:there"}, **QUICK).run
    assert play(rewardsmith.export(run, out=tmp_path / "export")) == 1.0


def test_a_factory_from_python_brings_its_modules_and_data(line, write, play, tmp_path, monkeypatch):
    write({"mine.py": ENV.format("SPEED = lambda: float(open('speed.txt').read())"), "speed.txt": "1"})
    run = rewardsmith.train(line, "good.py", env=lambda: __import__("mine").Mine(), **QUICK).run
    export = rewardsmith.export(run, out=tmp_path / "export")
    Path("mine.py").unlink(), Path("speed.txt").unlink()
    assert play(export) == 1.0 and rewardsmith.resume(run).status == "finished"


def test_an_optional_file_that_appears_later_is_a_change(line, write):
    write({"mine.py": ENV.format("import os\nSPEED = lambda: not os.path.exists('frozen.txt')")})
    run = rewardsmith.train(line, "good.py", env="mine.py:Mine", **QUICK).run
    Path("frozen.txt").touch()
    with pytest.raises(rewardsmith.InputError, match=r"frozen\.txt has changed.*Remove it"):
        rewardsmith.resume(run)


def test_a_helper_that_can_be_imported_only_once_in_a_process_still_trains(line, write):
    write({"once.py": "import multiprocessing\nmultiprocessing.set_start_method('spawn')"})
    write({"mine.py": "import once\nfrom line import Line"})
    assert rewardsmith.train(line, "good.py", env="mine.py:Line", **QUICK).success == 1.0


def test_a_program_and_a_file_that_only_a_trained_copy_in_its_own_process_opens_are_carried(
    line, write, play, tmp_path
):
    late = """
    import subprocess
    from line import Line

    class Mine(Line):
        def step(self, action):
            if self.x > 0.8:
                open("bonus.txt").close()
            return super().step(action)

        def render(self):
            self.figure.savefig("curve.png")

    subprocess.check_call(["./done.sh"])
    """
    write({"mine.py": late, "bonus.txt": "", "done.sh": "#!/bin/sh", "curve.png": ""})
    Path("done.sh").chmod(0o755)
    run = rewardsmith.train(line, "good.py", env="mine.py:Mine", sim="processes", envs=4, **QUICK).run
    assert files_of(run) == {"line.py", "mine.py", "bonus.txt", "done.sh"}
    assert play(rewardsmith.export(run, out=tmp_path / "export")) == 1.0
