"""One worker process, as the main process sees it: its interpreter, its environment and its replies."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..errors import InputError, writing_to
from ..files import kernel_folder
from ..task.secrets import REMOVED, redacted
from .downloads import link_isaac_lab_assets, link_models
from .gpus import cuda_gpus, gpu_variables
from .job import Job, JobFailed, Profile, Used
from .wire import Channel, Message, rebuild_error

_SECRET_NAME = re.compile(
    r"(KEY|TOKEN|AUTH|AUTHORIZATION|COOKIE)S?(?![A-Z])|SECRET|PASSW|PASSPHRASE|CREDENTIAL"
    r"|_(PASS|PWD|PAT|DSN)$|^(OPENAI|ANTHROPIC)_",
    re.IGNORECASE,
)
_SECRET_VALUE = re.compile(r"://[^/\s:@]*:[^/\s@]+@|^(sk-|hf_|ghp_|github_pat_)[\w-]{16,}$|PRIVATE KEY-----")
_PROVIDERS = ("OPENAI_", "ANTHROPIC_", "AZURE_OPENAI_")
_THREAD_CAPS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "NUMBA_NUM_THREADS",
)
_CACHES = (
    "XDG_CACHE_HOME",
    "MPLCONFIGDIR",
    "NUMBA_CACHE_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
    "CUDA_CACHE_PATH",
    "WARP_CACHE_PATH",
    "MESA_SHADER_CACHE_DIR",
)
_OLDEST_PYTHON = (3, 11)
# All that jobs import, by module and by package. The model SDKs stay in the main process.
_NEEDED = {
    "numpy": "numpy",
    "scipy": "scipy",
    "gymnasium": "gymnasium",
    "torch": "torch",
    "stable_baselines3": "stable-baselines3",
}
_MARK = "rewardsmith:"
_DESCRIBE_PYTHON = f"""import importlib.util, sys
print({_MARK!r}, *sys.version_info[:2], *[name for name in {list(_NEEDED)} if not importlib.util.find_spec(name)])"""
_DESCRIBE_SECONDS = 120
_checked_pythons: set[str] = set()
# Starting and importing give no beats, and take long on a cold or busy disk.
_IMPORT_SECONDS = 300.0
_TAIL_BYTES = 3000
# A Unix socket's path may have 104 bytes, of which multiprocessing adds up to 40 to the temporary folder's.
_LONGEST_TEMPORARY = 64
_LOST_CHILD = re.compile("raised (EOFError|BrokenPipeError|ConnectionResetError)")


def variables(temporary: Path, paths: Sequence[str]) -> dict[str, str]:
    """This process's variables without secrets, with one thread, and with caches under `temporary`."""
    kept = _without_secrets(os.environ)
    if "PYTHONPATH" in kept:
        kept["PYTHONPATH"] = os.pathsep.join(_without_own(kept["PYTHONPATH"].split(os.pathsep), paths))
    return {
        **kept,
        **dict.fromkeys(_THREAD_CAPS, "1"),
        **dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(temporary)),
        **{name: str(temporary / name.lower()) for name in _CACHES},
        "PYTHONHASHSEED": "0",
    }


def import_path(paths: Sequence[str]) -> list[str]:
    """This process's `sys.path`, with the user's own folders last so that they shadow nothing."""
    inherited = [_resolved(entry) for entry in sys.path]
    return list(dict.fromkeys([*_without_own(inherited, paths), *map(_resolved, paths), *inherited]))


def _without_secrets(given: Mapping[str, str]) -> dict[str, str]:
    # make, sudo and others repeat their command line, with any key on it, under an ordinary name.
    keys = [
        key
        for name, value in given.items()
        if name.endswith(("_API_KEY", "_TOKEN")) and len(key := value.strip()) >= 16
    ]
    return {
        name: value
        for name, value in given.items()
        if not (_SECRET_NAME.search(name) or _SECRET_VALUE.search(value) or any(key in value for key in keys))
    }


def _without_own(entries: Iterable[str], paths: Sequence[str]) -> list[str]:
    own = {_resolved(path) for path in (*paths, ".")}
    return [entry for entry in entries if _resolved(entry) not in own]


def _resolved(entry: str) -> str:
    # An entry that names nothing on disk is a token for an import hook, as editable installs use.
    path = Path(entry)
    return str(path.resolve()) if os.access(path, os.F_OK) else str(entry)


def _require_python(python: str, variables: Mapping[str, str], env: str) -> None:
    """Check the interpreter that a task names for its workers."""
    setting = f"`python` under [sandbox] is {python}"
    wanted = "It should be the path of a Python interpreter, such as VENV/bin/python."
    try:
        done = subprocess.run(
            [python, "-c", _DESCRIBE_PYTHON],
            env=variables,
            cwd=variables["TMPDIR"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_DESCRIBE_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        cause = getattr(error, "strerror", f"no answer in {_DESCRIBE_SECONDS} s")
        raise InputError("no-worker", f"{setting}, which cannot be run: {cause}. {wanted}") from None
    if done.returncode or _MARK not in done.stdout:
        said = f" It said: {done.stderr.strip()[-300:]}" if done.stderr.strip() else ""
        raise InputError("no-worker", f"{setting}, which did not run our script. {wanted}{said}")
    major, minor, *missing = done.stdout.rpartition(_MARK)[2].splitlines()[0].split()
    if (int(major), int(minor)) < _OLDEST_PYTHON:
        oldest = ".".join(map(str, _OLDEST_PYTHON))
        suite = " Of Isaac Lab, only 3.0 is supported, which runs on Python 3.12." * env.startswith("isaaclab:")
        raise InputError("no-worker", f"{setting}: Python {major}.{minor}. Workers need {oldest} or newer.{suite}")
    if packages := " ".join(_NEEDED[name] for name in missing):
        raise InputError("missing-package", f"Workers need more packages. Run: {python} -m pip install {packages}")
    _checked_pythons.add(python)


class Worker:
    """A confined process with a folder of its own. One thread drives it; any thread may `kill` it."""

    def __init__(self, scratch: Path, profile: Profile, gpu: str | None = None) -> None:
        self.profile, self._sandbox, self._gpu = profile, (sandbox := profile.sandbox), gpu
        if sandbox.python and sandbox.python not in _checked_pythons:
            _require_python(sandbox.python, variables(scratch, profile.paths), profile.env)
        if profile.device.startswith("cuda"):
            cuda_gpus()  # CUDA's first start on a machine must be outside the sandbox.
        self._granted = profile.secrets | {name: os.environ[name] for name in sandbox.variables if name in os.environ}
        with writing_to(scratch):
            self._folder = Path(tempfile.mkdtemp(prefix="w", dir=scratch))
            (self._folder / "tmp").mkdir()
        self._temporary = _with_short_name(self._folder / "tmp")
        self._tail = b""
        self._cpu_counted = 0.0
        self._killed = False
        self.imported: set[str] = set()
        self.used = False
        watched, self._lifeline = os.pipe()
        try:
            self._process = self._launch(watched if sys.platform == "linux" else None)
        except OSError as error:
            os.close(self._lifeline)
            python = sandbox.python or sys.executable
            raise InputError("no-worker", f"Cannot start a worker with {python}: {error.strerror}.") from None
        finally:
            os.close(watched)
        self._channel = Channel.to_child(self._process)
        self._tail_reader = threading.Thread(target=self._read_tail, daemon=True)
        self._tail_reader.start()

    @property
    def alive(self) -> bool:
        return not self._killed and self._process.poll() is None

    def wait_until_ready(self) -> None:
        self._receive(_IMPORT_SECONDS)

    def warm(self, module: str) -> None:
        self.imported.add(module)
        self._channel.send({"import": module})
        self.wait_until_ready()

    def run(self, job: Job) -> tuple[dict[str, Any], Path]:
        """The job's result, and the folder with its files, which the caller must move before the next job."""
        self.used = True
        out = self._folder / "out"
        shutil.rmtree(out, ignore_errors=True)
        with writing_to(out):
            out.mkdir()
        inputs = {name: str(Path(path).absolute()) for name, path in job.inputs.items()}
        interval = min(0.2, self._sandbox.stall_seconds / 10)
        call = job.call
        request = {"call": call.name, "args": call.args, "inputs": inputs, "out": str(out), "interval": interval}
        self._channel.send(request)
        reply = self._await_reply(job.on_progress)
        if "error" in reply:
            error = rebuild_error(self._redacted(reply["error"]))
            # A failed allocation can leave a library in any state.
            if isinstance(error, JobFailed) or reply["retire"]:
                self.kill()
            # Python says no more than this of a subprocess that has raised.
            if reply["retire"] and isinstance(error, InputError) and _LOST_CHILD.search(error.message):
                error.message += "\nOne of its subprocesses has ended." + self._last_output()
            raise error
        if reply["retire"]:
            self.kill()
        if job.on_used:
            job.on_used(Used(**reply["used"]))
        spent, self._cpu_counted = reply["cpu_total"] - self._cpu_counted, reply["cpu_total"]
        if "lost_to" in reply["result"]:
            reply["result"]["lost_to"] = self._redacted(reply["result"]["lost_to"])
        return {**reply["result"], "cpu_seconds": spent, "digest": call.digest}, out

    def kill(self) -> None:
        """End the process and whatever it started."""
        if self._killed:
            return
        self._killed = True
        with suppress(OSError):
            if sys.platform == "win32":
                self._process.kill()
            else:
                os.killpg(self._process.pid, signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        self._process.wait()
        os.close(self._lifeline)
        self._channel.close()
        shutil.rmtree(self._folder, ignore_errors=True)
        if self._temporary.is_symlink():
            self._temporary.unlink()

    def _launch(self, lifeline: int | None) -> subprocess.Popen[bytes]:
        python, paths = self._sandbox.python, self.profile.paths
        kept = kernel_folder() if self._sandbox.keep_kernels else None
        # Warp may store PTX, which CUDA's driver compiles further and caches for itself.
        kernels = (
            dict.fromkeys(("WARP_CACHE_PATH", "CUDA_CACHE_PATH", "TORCH_EXTENSIONS_DIR"), str(kept)) if kept else {}
        )
        own = variables(self._temporary, paths)
        # JAX would take most of a GPU in every worker.
        uses_gpu = self.profile.device != "cpu"
        jax = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"} if uses_gpu else {"JAX_PLATFORMS": "cpu"}
        link_models(Path(own["XDG_CACHE_HOME"]))
        if self.profile.env.startswith("isaaclab:"):
            link_isaac_lab_assets(self._temporary, kept)
        # An env must ask for a secret variable. A model provider's are never the env's business.
        withheld = os.environ.keys() - _without_secrets(os.environ).keys() - self._granted.keys()
        setup = {
            "path": list(paths) if python else import_path(paths),
            "foreign": bool(python),
            "folder": paths[0] if paths else str(Path.cwd()),
            "env": self.profile.env,
            "withheld": [name for name in withheld if not name.startswith(_PROVIDERS)],
            "private": [str(self._folder), str(self._temporary), *kernels.values()],
            "writable": [str(self._folder), *self._sandbox.writes, *kernels.values()],
            "network": self._sandbox.network,
            "memory_gb": self._sandbox.memory_gb,
            "uses_gpu": uses_gpu,
            "lifeline": lifeline,
        }
        return subprocess.Popen(
            [python or sys.executable, "-P", "-u", str(Path(__file__).with_name("boot.py")), json.dumps(setup)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=jax | own | kernels | self._granted | gpu_variables(self.profile.device, self._gpu),
            pass_fds=() if lifeline is None else (lifeline,),
            # A group of its own keeps Ctrl-C away, and lets one signal end all that the worker started.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )

    def _await_reply(self, on_progress: Callable[[float], None] | None) -> Message:
        try:
            message = self._receive(max(_IMPORT_SECONDS, self._sandbox.stall_seconds))
            while "beat" in message:
                if on_progress is not None and message["beat"] is not None:
                    on_progress(message["beat"])
                message = self._receive(self._sandbox.stall_seconds)
        except BaseException:
            self.kill()  # Otherwise this job's reply would be taken for the next one's.
            raise
        return message

    def _receive(self, timeout: float) -> Message:
        try:
            # A child of a dead worker may be holding the pipe open.
            message = self._channel.receive(timeout, is_alive=lambda: self._process.poll() is None)
        except TimeoutError:
            self.kill()
            raise JobFailed(
                "timeout",
                f"The job made no progress for {timeout:g} s and was stopped. "
                "If one step can take that long, raise `stall_seconds` under [sandbox] in the task file.",
            ) from None
        if message is None:
            raise self._death()
        return message

    def _redacted(self, said: Any) -> Any:
        """An env's error may quote the secret that it was given, or one of its own, and errors are stored."""
        if isinstance(said, dict):
            return {key: self._redacted(inner) for key, inner in said.items()}
        if not isinstance(said, str):
            return said
        for secret in (value for value in self._granted.values() if len(value) >= 4):
            said = said.replace(secret, REMOVED)
        return redacted("error.py", said.encode(errors="replace")).decode()

    def _death(self) -> JobFailed:
        with suppress(subprocess.TimeoutExpired):  # The pipe closes a moment before the status is known.
            self._process.wait(timeout=2)
        self.kill()
        ending = _ending(self._process.wait())
        return JobFailed("died", f"The worker {ending}.{self._last_output()}")

    def _last_output(self) -> str:
        self._tail_reader.join(timeout=1)
        output = self._redacted(self._tail.decode(errors="replace").strip())
        return f" Its last output:\n{output}" if output else ""

    def _read_tail(self) -> None:
        assert self._process.stderr is not None
        with self._process.stderr as pipe:
            while chunk := os.read(pipe.fileno(), 65536):
                self._tail = (self._tail + chunk)[-_TAIL_BYTES:]


def _with_short_name(folder: Path) -> Path:
    """The folder, or a link to it if its path leaves no room for the sockets that multiprocessing makes there."""
    if len(bytes(folder)) > _LONGEST_TEMPORARY and sys.platform != "win32":
        with suppress(OSError):
            (link := Path(tempfile.gettempdir(), f"rsmith-{os.urandom(4).hex()}")).symlink_to(folder)
            return link
    return folder


def _ending(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    name = next((known.name for known in signal.Signals if known == -status), f"signal {-status}")
    return f"was killed by {name}" + (", perhaps because the system ran out of memory" if name == "SIGKILL" else "")
