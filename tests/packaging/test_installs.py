"""The package as a user gets it: installed in a new environment, with the checkout out of reach.

These download packages. Two need micromamba, for other Pythons and CPU builds of other torches from conda-forge.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.opt_in
needs_micromamba = pytest.mark.skipif(not shutil.which("micromamba"), reason="needs micromamba")
ROOT = Path(__file__).parents[2]
NEWER_PYTHON = "3.14"
DECLARED = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
LOWEST = dict(re.match(r"([\w-]+)>=([\d.]+)", requirement).groups() for requirement in DECLARED)
REPLY = ROOT / "benchmarks/replies/cheetah-run/r1c1-a0.reply.md"


def call(*command, cwd=None, statuses=(0,)):
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=variables, capture_output=True, text=True)
    assert done.returncode in statuses, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def install(prefix, *what):
    call(prefix / "bin/python", "-m", "pip", "install", "--quiet", "--no-compile", *what)
    # Workers cannot write bytecode, so what they import is compiled here, once.
    call(prefix / "bin/python", "-c", "import rewardsmith.rl.sb3, torch._dynamo", cwd=prefix)


def from_conda_forge(prefix, python, torch):
    packages = [f"python={python}", f"pytorch={torch}=cpu*", "pip"]
    call("micromamba", "create", "--yes", "--quiet", "--no-pyc", "--prefix", prefix, "-c", "conda-forge", *packages)
    return prefix


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A new repository with the checkout's files as they are now, and none that git ignores."""
    folder = tmp_path_factory.mktemp("repository")
    for name in call("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    for command in (["init"], ["add", "."], ["-c", "user.name=test", "-c", "user.email=test", "commit", "-m", "All"]):
        call("git", *command, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    call(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, repository)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def pinned(wheel, tmp_path_factory):
    """An environment with what the wheel asks for and no more, at the versions in constraints.txt."""
    prefix = tmp_path_factory.mktemp("pinned")
    call(sys.executable, "-m", "venv", prefix)
    install(prefix, "--constraint", ROOT / "constraints.txt", wheel)
    return prefix


def use(prefix, folder):
    """A search on a bundled task by a bundled recipe and its prompts, then what a user does with the run."""

    def rewardsmith(*arguments, **options):
        return json.loads(call(prefix / "bin/rewardsmith", *arguments, "--json", cwd=folder, **options))

    where = call(prefix / "bin/python", "-c", "import rewardsmith; print(rewardsmith.__file__)", cwd=folder)
    assert Path(where.strip()).is_relative_to(prefix)
    assert rewardsmith("doctor")["ok"]
    assert rewardsmith("run", "--steps", "many", statuses=[2])["error"]["code"] == "usage"
    settings = ["horizon=50", "critic.explore_steps=1000", "search.confirm_seeds=1", "search.clips=0"]
    flags = ["--rounds", 1, "--candidates", 1, "--steps", 20_000, "--workers", 1, *(f"--set={s}" for s in settings)]
    rewardsmith("run", "cheetah-run", "--method=text2reward", "--model=manual", "--out=run", *flags, statuses=[3])
    assert "tilt of the torso" in (folder / "run/calls/r1c1-a0.prompt.md").read_text()
    shutil.copy(REPLY, folder / "run/calls")
    finished = rewardsmith("resume", "run")
    assert finished["best"]["confirmed"]["score"] > finished["baselines"]["random"]["score"]
    rewardsmith("report", "run", "--out", "report.html")
    assert "FREE_TILT" in (folder / "report.html").read_text()
    rewardsmith("export", "run", "--out", "export")
    example = re.search(r"```python\n(.*?)```", (folder / "export/README.md").read_text(), re.DOTALL)[1]
    assert "'score'" in call(prefix / "bin/python", "-c", example, cwd=folder / "export")


def test_the_wheel_holds_every_file_of_the_package_and_no_other(repository, wheel):
    with zipfile.ZipFile(wheel) as archive:
        shipped = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert shipped == set(call("git", "ls-files", "rewardsmith", cwd=repository).splitlines())
    assert "rewardsmith/py.typed" in shipped


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_runs_a_search(pinned, wheel, repository, source, tmp_path):
    install(pinned, "--force-reinstall", "--no-deps", wheel if source == "wheel" else f"git+{repository.as_uri()}")
    use(pinned, tmp_path)


@needs_micromamba
def test_the_lowest_versions_that_we_declare_run_a_search(wheel, tmp_path):
    prefix = from_conda_forge(tmp_path / "lowest", "3.11", LOWEST["torch"])
    install(prefix, wheel, *(f"{name}=={version}" for name, version in LOWEST.items() if name != "torch"))
    use(prefix, tmp_path)


@needs_micromamba
def test_a_newer_python_with_the_newest_packages_runs_a_search(wheel, tmp_path):
    prefix = from_conda_forge(tmp_path / "newer", NEWER_PYTHON, "*")
    install(prefix, wheel)
    use(prefix, tmp_path)
