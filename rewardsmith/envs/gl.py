"""Finding an OpenGL backend with which MuJoCo renders, display or none."""

import os
import subprocess
import sys

INSTALL_GL = "Install Mesa (apt-get install libegl1 libgl1-mesa-dri, or libosmesa6)"

_RENDER = "import mujoco as m; r = m.Renderer(m.MjModel.from_xml_string('<mujoco/>'), 8, 8); r.render(); r.close()"
_OFF = ("disable", "disabled", "off", "false", "0")
_SECONDS = 60


def find_backend() -> str | None:
    """A value of MUJOCO_GL that works: the user's own if it does. None if there is none, or they turned GL off."""
    chosen = os.environ.get("MUJOCO_GL", "").strip().lower()
    usual = ("egl", "osmesa", "glfw") if sys.platform == "linux" else ("glfw",)
    backends = () if chosen in _OFF else dict.fromkeys(filter(None, (chosen, *usual)))
    return next(filter(_renders, backends), None)


class BackendOnImport:
    """An import hook that finds a backend just before MuJoCo is loaded, so that other envs do not wait for that."""

    def __init__(self) -> None:
        self.asked = self.failed = False

    def find_spec(self, name: str, *_: object) -> None:
        if name == "mujoco" and not self.asked:
            backend = find_backend()
            self.asked, self.failed = True, backend is None
            os.environ.update(_variables(backend))


def _variables(backend: str | None) -> dict[str, str]:
    """What must be set before MuJoCo is imported. It refuses a PYOPENGL_PLATFORM that names another backend."""
    return {"MUJOCO_GL": backend or "disable", "PYOPENGL_PLATFORM": backend if backend in ("egl", "osmesa") else ""}


def _renders(backend: str) -> bool:
    """Each backend gets a process of its own, since a failed one can take the process with it."""
    variables = {**os.environ, **_variables(backend)}
    try:
        command = [sys.executable, "-P", "-c", _RENDER]
        subprocess.run(command, env=variables, capture_output=True, timeout=_SECONDS, check=True)
    except (subprocess.SubprocessError, OSError):
        return False
    return True
