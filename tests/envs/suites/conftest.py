"""Environments that hold the real simulators, for the opt-in tests. Each is built once, under `.simulators/`."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

ROOT = Path(__file__).parents[3]


class Recipe(NamedTuple):
    """`conda` is for another Python than ours. `alone` is installed without its dependencies, for the sake of size:
    these ask for torchvision, which brings a CUDA build of torch, and for viewers that no test opens."""

    packages: str
    alone: str = ""
    conda: str = ""


RECIPES = {
    "mjlab": Recipe(
        "torch==2.13.0 stable-baselines3 array-api-compat mujoco~=3.11.0 mujoco-warp~=3.11.0 scipy prettytable "
        "tqdm tyro trimesh viser mjviser<0.0.17 mediapy imageio-ffmpeg tensordict tensorboard onnxscript wandb "
        "gitpython",
        alone="mjlab==1.6.1 rsl-rl-lib==5.4.2",
    ),
    "isaaclab": Recipe(
        "stable-baselines3 warp-lang==1.17.0 newton[sim]==1.6.1 newton-usd-schemas usd-exchange==3.0.1 scipy "
        "prettytable psutil trimesh lazy_loader hydra-core h5py tqdm requests matplotlib packaging rich",
        alone="isaaclab==3.0.0",
        conda="python=3.12 pytorch=2.13.0=cpu*",
    ),
    "maniskill": Recipe("torch==2.13.0 stable-baselines3 mani-skill==3.0.1"),
    "python38": Recipe("hydra-core mypy isaacgym-stubs==1.1rc4", conda="python=3.8 pytorch=2.4.0=cpu*"),
}


def build(name):
    recipe, prefix = RECIPES[name], ROOT / ".simulators" / name
    python, stamp = prefix / "bin/python", prefix / "recipe.json"
    if stamp.exists() and json.loads(stamp.read_text()) == list(recipe):
        return python
    if recipe.conda and not shutil.which("micromamba"):
        pytest.skip("needs micromamba")
    shutil.rmtree(prefix, ignore_errors=True)
    conda = ["micromamba", "create", "--yes", "--quiet", "--no-pyc", "--prefix", prefix, "-c", "conda-forge", "pip"]
    subprocess.run(
        [*conda, *recipe.conda.split()] if recipe.conda else [sys.executable, "-m", "venv", prefix], check=True
    )
    pip = [python, "-m", "pip", "install", "--quiet", "--no-compile"]
    subprocess.run([*pip, *recipe.packages.split()], check=True)
    if recipe.alone:
        subprocess.run([*pip, "--no-deps", *recipe.alone.split()], check=True)
    if name != "python38":
        # Workers cannot write bytecode, so what they import is compiled here, once.
        subprocess.run([python, "-c", "import stable_baselines3, scipy.stats, torch._dynamo"], check=True)
    stamp.write_text(json.dumps(recipe))
    return python


@pytest.fixture(scope="session")
def real_python():
    """The interpreter of a recipe's environment."""
    return build


@pytest.fixture(scope="session")
def printed():
    """Runs a script with `path` importable, and returns the JSON on its last line of output."""

    def run(python, script, *arguments, path=ROOT):
        variables = {**os.environ, "PYTHONPATH": str(path), "OMP_NUM_THREADS": "1"}
        command = [python, "-P", "-c", script, *arguments]
        done = subprocess.run(command, env=variables, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-3000:]
        return json.loads(done.stdout.splitlines()[-1])

    return run
