import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

MOCKS = Path(__file__).parent / "mocks"
# Ours that a simulator's environment need not have.
_ABSENT = ("anthropic", "openai", "pydantic", "typer", "tomlkit", "platformdirs", "mujoco", "imageio_ffmpeg")


@pytest.fixture
def mocks(monkeypatch):
    """Mocks for mjlab and Isaac Lab, importable in this process."""
    monkeypatch.syspath_prepend(MOCKS)


@pytest.fixture(scope="session")
def mock_python(tmp_path_factory):
    """An interpreter that has the mocks, which ours lacks, and lacks the model SDKs, which ours has."""
    home = tmp_path_factory.mktemp("an env")
    venv.create(home, symlinks=sys.platform != "win32")
    paths = sysconfig.get_paths("venv", vars={"base": str(home), "platbase": str(home)})
    hide = f"import sys; sys.modules.update(dict.fromkeys({_ABSENT}))"
    Path(paths["purelib"], "toy.pth").write_text(f"{MOCKS}\n{sysconfig.get_path('purelib')}\n{hide}\n")
    return Path(paths["scripts"], "python")


@pytest.fixture(scope="session")
def script():
    """Runs Python code in an interpreter that cannot import rewardsmith, and returns its last line of output."""

    def run(python, code, folder):
        code = f"import sys; sys.modules['rewardsmith'] = None\n{code}"
        done = subprocess.run([python, "-c", code], cwd=folder, capture_output=True, text=True, timeout=1800)
        assert done.returncode == 0, done.stderr[-3000:]
        return done.stdout.splitlines()[-1]

    return run
