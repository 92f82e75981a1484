"""The bridge's process: one task, made and stepped on request. Isaac Gym allows a process only one."""

from __future__ import annotations

import difflib
import faulthandler
import sys
import traceback
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from .wire import BridgeError, Message, serve

if TYPE_CHECKING:
    from .vectask import DoubleBufferedEnvs


class _Session:
    _envs: DoubleBufferedEnvs

    def answer(self, head: dict[str, Any], arrays: dict[str, np.ndarray]) -> Message:
        try:
            if head["do"] == "open":
                self._envs = _open(**head["task"])
                return self._envs.describe(), {}
            if head["do"] == "select":
                self._envs.hooked.select(head["paths"])
                return {}, {}
            if head["do"] == "reset":
                return {}, self._envs.reset(arrays["ids"], head["seeds"])
            return {}, self._envs.step(arrays["actions"])
        except BridgeError:
            raise
        except Exception:
            raise BridgeError("env-error", f"Isaac Gym could not {head['do']} the task. {_cause()}") from None


def main() -> None:
    faulthandler.enable()
    serve(int(sys.argv.pop()), _Session().answer)


def _cause() -> str:
    return traceback.format_exc(limit=-3)[-2000:].strip()


def _open(name: str, count: int, device: str, overrides: list[str], sources: dict[str, str]) -> DoubleBufferedEnvs:
    try:
        import hydra
        import isaacgym  # noqa: F401  It refuses to load once torch has.
        import isaacgymenvs
        import torch

        from .vectask import DoubleBufferedEnvs, HookedTask, envs_needed, seed_all
    except ImportError as error:
        remedy = "It needs Python 3.8, with NVIDIA's Isaac Gym and IsaacGymEnvs installed."
        raise BridgeError("missing-package", f"{sys.executable} cannot load Isaac Gym: {error}. {remedy}") from None
    # Isaac Gym would crash, or go on with the CPU.
    if device != "cpu" and int(device.partition(":")[2]) >= torch.cuda.device_count():
        raise BridgeError("no-device", f"The torch of {sys.executable} has no device `{device}`. Try --device cpu.")
    configs = Path(isaacgymenvs.__file__).with_name("cfg")
    known = sorted(path.stem for path in (configs / "task").glob("*.yaml"))
    if name not in known:
        nearest = ", ".join(difflib.get_close_matches(name, known) or known)
        raise BridgeError("bad-task", f"IsaacGymEnvs has no task `{name}`. It has {nearest}.")
    needed, pipeline = envs_needed(count), "cpu" if device == "cpu" else "gpu"
    ours = [f"task.env.numEnvs={needed}", f"pipeline={pipeline}", f"sim_device={device}", f"rl_device={device}"]
    with hydra.initialize_config_dir(config_dir=str(configs), version_base="1.1"):
        config = hydra.compose("config", [f"task={name}", *overrides, *ours, "headless=True"])
    seed_all([0])
    task = isaacgymenvs.make(0, name, needed, device, device, headless=True, force_render=False, cfg=config)
    return DoubleBufferedEnvs(HookedTask(task, sources), count)
