"""Job functions for the tests of the pool. Workers import this file from its folder."""

import ctypes
import importlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from rewardsmith import errors
from rewardsmith.errors import Finding, RewardFault
from rewardsmith.status import heartbeat
from rewardsmith.workers.job import job


@job("node")
def echo(context, **args):
    (context.out / "copy.txt").write_text("".join(path.read_text() for path in context.inputs.values()))
    return {**args, "pid": os.getpid(), "at": time.monotonic()}


@job("node")
def noisy(context, **args):
    print('{"result": {}}')
    os.write(1, b"\xff no newline" * 20_000)
    ctypes.CDLL(None).puts(b"from C")
    return {"stdin": sys.stdin.read()}


@job("node")
def wait_for(context, **args):
    while not Path(args["file"]).exists():
        heartbeat(0)
        time.sleep(0.005)
    return {"pid": os.getpid()}


@job("node")
def steady(context, **args):
    began = time.monotonic()
    while (elapsed := time.monotonic() - began) < args["seconds"]:
        heartbeat(elapsed)
        time.sleep(0.001)
    return {}


@job("node")
def compile_kernels(context, **args):
    """Beats for `seconds`, and counts the files that earlier jobs left where Warp would."""
    began, folder = time.monotonic(), Path(os.environ["WARP_CACHE_PATH"])
    while time.monotonic() - began < args.get("seconds", 0):
        heartbeat()
        time.sleep(0.01)
    folder.mkdir(exist_ok=True)
    found = len(list(folder.iterdir()))
    (folder / str(found)).touch()
    return {"found": found}


@job("node")
def hang(context, **args):
    child = subprocess.Popen(["sleep", "60"])
    heartbeat(os.getpid())
    time.sleep(0.21)  # The longest interval between two beats.
    heartbeat(child.pid)
    ctypes.PyDLL(None).sleep(60)  # Holds the interpreter's lock, as a runaway computation in C does.


@job("node")
def fail(context, **args):
    (context.out / "half.txt").write_text("half")
    raise {
        "input": errors.InputError("env", "The env broke."),
        "paused": errors.Paused("budget", "Spent.", "over-budget"),
        "fault": RewardFault(Finding("shape", "Wrong.", "Fix it.", "effort", 3)),
        "full": OSError(28, "No space left on device"),
        "exit": SystemExit(0),
        "bug": KeyError("oops"),
    }[args["how"]]


@job("node")
def die(context, **args):
    print("last words")
    if args["how"] == "signal":
        os.kill(os.getpid(), signal.SIGSEGV)
    if args["how"] == "orphaning" and os.fork() == 0:
        time.sleep(60)
    os._exit(7)


@job("node")
def die_at_first(context, **args):
    """Counts its attempts in the file `log`, and takes its process with it in the first `deaths` of them."""
    with Path(args["log"]).open("a") as log:
        log.write(".")
    attempts = len(Path(args["log"]).read_text())
    if attempts <= args["deaths"]:
        os.kill(os.getpid(), signal.SIGKILL)
    return {"attempts": attempts}


@job("node")
def allocate(context, **args):
    return {"size": len(bytearray(args["bytes"]))}


@job("node")
def allocate_in_torch(context, **args):
    import mujoco
    import torch

    mujoco.MjData(mujoco.MjModel.from_xml_string("<mujoco/>"))
    return {"threads": torch.get_num_threads(), "size": torch.empty(args["bytes"], dtype=torch.uint8).numel()}


@job("node")
def surroundings(context, **args):
    return {
        "loaded": sorted(sys.modules),
        "files": {name: importlib.import_module(name).__file__ for name in args.get("modules", [])},
        "variables": sorted(os.environ),
        "threads": os.environ["OMP_NUM_THREADS"],
        "cwd": str(Path.cwd()),
        "temporary": tempfile.gettempdir(),
        "hash": hash("text"),
    }


@job("node")
def evaluate(context, **args):
    """An expression as plain Python, with no allow-list."""
    import numpy as np

    try:
        return {"value": repr(eval(args["code"], {"np": np}))}
    except PermissionError:
        return {"value": "denied"}


@job("node")
def attempt(context, **args):
    path, address = Path(args.get("path", "")), ("127.0.0.1", args.get("port"))
    actions = {
        "write": lambda: path.write_text("changed"),
        "truncate": lambda: os.truncate(path, 0),
        "delete": path.unlink,
        "move": lambda: path.rename(context.out / "taken"),
        "child": lambda: subprocess.run(["rm", path], check=True),
        "read": path.read_text,
        "temporary": lambda: Path(tempfile.mkdtemp()).rename(context.out / "made"),
        "tcp": lambda: socket.create_connection(address).close(),
        "udp": lambda: socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", address),
        "uncap": lambda: subprocess.run(["sh", "-c", "ulimit -d unlimited"], check=True),
        "signal": lambda: os.kill(os.getppid(), 0),
    }
    try:
        actions[args["action"]]()
    except (PermissionError, subprocess.CalledProcessError):
        return {"allowed": False}
    return {"allowed": True}


@job("gpu")
def meet(context, folder):
    """Returns once another such job runs too."""
    Path(folder, str(os.getpid())).touch()
    while len(list(Path(folder).iterdir())) < 2:
        time.sleep(0.01)
    return {"gpu": os.environ["CUDA_VISIBLE_DEVICES"]}


@job("gpu")
def write_proc_in_a_child(context):
    """The kernel's setting is only opened."""

    def works(code):
        return not subprocess.run([sys.executable, "-c", f"import os; {code}"], capture_output=True).returncode

    return {
        "names_threads": works("os.write(os.open(f'/proc/self/task/{os.getpid()}/comm', os.O_WRONLY), b'cuda')"),
        "opens_kernel_setting": works("os.open('/proc/sys/kernel/hostname', os.O_WRONLY)"),
    }
