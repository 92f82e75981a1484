"""An env may be a file inside a package."""

import ast
import shutil
import sys
from pathlib import Path

import pytest

import rewardsmith
from rewardsmith.envs.loading import Loader
from rewardsmith.envs.userfiles import package_of
from rewardsmith.runs.folder import RunFolder
from rewardsmith.task.settings import Task

ARM = "{}\nfrom ..line import Line\n\nclass Arm(Line):\n    def step(self, a):\n        return super().step(a * GAIN)\n"


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


@pytest.mark.parametrize(
    ("code", "others", "found"),
    [
        ("from . import base", ["src/pkg/__init__.py", "src/pkg/envs/__init__.py"], ("src", "pkg.envs.arm")),
        ("from pkg import GAIN", ["src/pkg/__init__.py"], ("src", "pkg.envs.arm")),
        ("import pkg.parts", ["src/pkg/parts.py"], ("src", "pkg.envs.arm")),
        ("from ..parts import GAIN", [], (".", "src.pkg.envs.arm")),
        ("import base, numpy", ["src/pkg/__init__.py", "src/pkg/envs/__init__.py"], None),
        ("import pkg", [], None),
        ("import pkg", ["src/pkg/__init__.py", "src/pkg/envs/pkg.py"], None),
    ],
)
def test_a_files_package_is_found_from_its_imports(tmp_path, monkeypatch, code, others, found):
    monkeypatch.chdir(tmp_path)
    write({"src/pkg/envs/arm.py": code, **dict.fromkeys(others, "")})
    assert package_of(tmp_path / "src/pkg/envs/arm.py", ast.parse(code), tmp_path) == (
        found and (tmp_path / found[0], found[1])
    )


def test_a_package_with_the_name_of_a_library_is_still_the_users(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    write({"json/__init__.py": "GAIN = 3", "json/arm.py": "from . import GAIN\nmake = lambda: GAIN"})
    assert Loader(Task("Go.", "any", folder=str(tmp_path))).function("json/arm.py:make")[0]() == 3
    assert not hasattr(sys.modules["json"], "GAIN")


def test_a_package_is_tracked_and_its_copy_runs(line):
    arm = ARM.format("from pkg.parts import GAIN")
    write({"src/pkg/__init__.py": "", "src/pkg/parts.py": "GAIN = 1.0", "src/pkg/unused.py": ""})
    write({"src/pkg/envs/__init__.py": "from .arm import Arm", "src/pkg/envs/arm.py": arm})
    Path("line.py").rename("src/pkg/line.py")
    write({"good.py": "def reward(s, prev):\n    return s.x - prev.x\n"})
    rewardsmith.train(line, "good.py", env="src/pkg/envs/arm.py:Arm", seeds=1, steps=3072, out="run")
    wanted = ["__init__.py", "envs/__init__.py", "envs/arm.py", "line.py", "parts.py"]
    assert sorted(RunFolder(Path("run")).project.files) == [f"src/pkg/{name}" for name in wanted]
    shutil.rmtree("src")
    rewardsmith.export("run", out="export")
    assert Path("export/task/src/pkg/parts.py").read_text() == "GAIN = 1.0"
