"""Starting Warp, and running its work in turn with torch's."""

import sys
from collections.abc import Callable
from typing import Any

import torch
import warp as wp

from ...core.errors import InputError
from ...core.pulse import pulse


class _Log:
    """Warp logs each of the dozens of modules that it compiles, which shows a slow first start to be alive."""

    def info(self, message: str) -> None:
        pulse()

    def warning(self, message: str, category: Any = None, stacklevel: int = 1) -> None:
        print(f"Warp: {message}", file=sys.stderr)  # Shown only if the worker dies.

    debug, error = info, warning


def start(device: torch.device) -> Any:
    """Warp's name for a device that torch can use."""
    wp.set_logger(_Log())
    wp.config.enable_backward = False  # Gradients would double the time to compile.
    wp.init()
    if device.type == "cpu" or (device.type == "cuda" and device.index < wp.get_cuda_device_count()):
        return wp.device_from_torch(device)
    wanted = "It needs an NVIDIA GPU with a driver for the CUDA release that warp-lang was built with"
    raise InputError("no-device", f"Warp cannot use the device `{device}`. {wanted}. Try --device cpu.")


class Graph:
    """The kernels that `work` launches, recorded once: a CUDA graph on a GPU, and Warp's own replay on the CPU."""

    def __init__(self, device: Any, work: Callable[[], None]) -> None:
        with wp.ScopedDevice(device), wp.ScopedCapture() as capture:
            work()
        self._graph = capture.graph
        self._stream = wp.stream_to_torch(device) if device.is_cuda else None

    def launch(self) -> None:
        """Run after what torch has queued and before what it queues next. The host does not wait for a GPU."""
        if self._stream is None:
            wp.capture_launch(self._graph)
            return
        current = torch.cuda.current_stream(self._stream.device)
        self._stream.wait_stream(current)
        wp.capture_launch(self._graph)
        current.wait_stream(self._stream)
