"""On PYTHONPATH, this shows rewardsmith's own modules the standard library as STAND_IN_PLATFORM has it.

Other packages see the real one, since their builds are Linux's.
"""

import builtins
import os
import sys

PLATFORM = os.environ["STAND_IN_PLATFORM"]
LINUX_ONLY = """
    os.sched_getaffinity os.sched_setaffinity os.O_PATH os.O_TMPFILE os.pidfd_open os.memfd_create os.fdatasync
    os.pipe2 os.posix_fallocate fcntl.F_SETSIG resource.prlimit signal.SIGRTMIN signal.sigtimedwait select.epoll
"""
UNIX_ONLY = """
    fcntl resource pwd grp termios tty pty os.killpg os.getuid os.geteuid os.fork os.setsid os.getpgid os.getpgrp
    os.nice os.uname os.sysconf os.getloadavg os.statvfs os.wait4 os.WNOHANG os.O_ASYNC os.O_DIRECTORY os.O_NOFOLLOW
    os.O_NONBLOCK os.O_CLOEXEC signal.SIGKILL signal.SIGHUP signal.SIGALRM signal.SIGPIPE signal.SIGPROF signal.SIGQUIT
    signal.SIGUSR1 signal.SIGSTOP signal.alarm signal.setitimer signal.ITIMER_PROF signal.pthread_sigmask select.poll
"""
LACKING = set((LINUX_ONLY + (UNIX_ONLY if PLATFORM == "win32" else "")).split())
CHANGED = {"sys.platform": PLATFORM, "os.name": "nt" if PLATFORM == "win32" else "posix"}
DIFFERING = {name.partition(".")[0] for name in (*LACKING, *CHANGED)}


class StandIn:
    def __init__(self, module):
        vars(self)["_module"] = module

    def __getattr__(self, name):
        path = f"{self._module.__name__}.{name}"
        if path in LACKING:
            raise AttributeError(f"{PLATFORM} has no {path}")
        return CHANGED[path] if path in CHANGED else getattr(self._module, name)

    def __setattr__(self, name, value):
        setattr(self._module, name, value)


def stand_in(name, globals=None, locals=None, fromlist=(), level=0, real=builtins.__import__):
    if level or name not in DIFFERING or not (globals or {}).get("__name__", "").startswith("rewardsmith"):
        return real(name, globals, locals, fromlist, level)
    if name in LACKING:
        raise ModuleNotFoundError(f"{PLATFORM} has no {name}", name=name)
    real(name)
    return StandIn(sys.modules[name])


builtins.__import__ = stand_in
