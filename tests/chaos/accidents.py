"""Runs the command line, and has accidents happen to it: `accidents.py PLAN ARGUMENT...`, in a folder of its own.

PLAN is a JSON list of accidents, which come in turn. Each waits for the `count`th change that the process makes to a
file of `run/` whose path holds `at`, then for `delay` seconds. With no delay, that change is not yet made.
"""

import json
import os
import random
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

RUN = Path("run").resolve()
CHANCE = random.Random(" ".join(sys.argv[1:2]))
_CHANGES = ("os.rename", "os.remove", "os.mkdir", "os.rmdir")


def processes_in(folder):
    """All others that work in `folder`, as a worker and its children do, even once they are orphans."""
    return [p for p in psutil.process_iter(["cwd"]) if p.info["cwd"] == str(folder) and p.pid != os.getpid()]


def kill_main():
    os.kill(os.getpid(), signal.SIGKILL)


def kill_worker():
    ours = psutil.Process().children()
    workers = [process for process in processes_in(Path.cwd()) if process in ours]
    if workers:
        with suppress(psutil.NoSuchProcess):
            CHANCE.choice(workers).kill()
            return True
    return False


def interrupt_twice():
    """The second comes while the first is being dealt with."""
    first = signal.getsignal(signal.SIGINT)

    def again():
        while signal.getsignal(signal.SIGINT) is first:
            time.sleep(0.001)
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=again, daemon=True).start()
    os.kill(os.getpid(), signal.SIGINT)


def fill_disk():
    assert RUN.is_mount(), "only a file system of the test's own may be filled"
    with suppress(OSError), (RUN / ".ballast").open("wb", buffering=0) as ballast:
        while True:
            ballast.write(bytes(2**16))


ACCIDENTS = {
    "kill": kill_main,
    "ctrl-c": lambda: os.kill(os.getpid(), signal.SIGINT),
    "ctrl-c twice": interrupt_twice,
    "sigterm": lambda: os.kill(os.getpid(), signal.SIGTERM),
    "fill the disk": fill_disk,
    "move": lambda: RUN.rename("moved"),
}


class Planner:
    def __init__(self, plan):
        self._plan, self._seen, self._lock = plan, 0, threading.Lock()
        self._log = os.open("accidents.log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)

    def hear(self, event, arguments):
        if self._plan and (event in _CHANGES or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))):
            path = str(arguments[1 if event == "os.rename" else 0])
            if path.startswith(str(RUN)) and (due := self._due(path)):
                timer = threading.Timer(due.get("delay", 0), self._strike, [due["what"]])
                timer.daemon = True
                timer.start() if timer.interval else timer.run()

    def _due(self, path):
        with self._lock:
            if self._plan and self._plan[0].get("at", "") in path.removeprefix(str(RUN)):
                self._seen += 1
                if self._seen >= self._plan[0].get("count", 1):
                    self._seen = 0
                    return self._plan.pop(0)
        return None

    def _strike(self, what):
        line = (json.dumps([what, time.monotonic()]) + "\n").encode()
        if what != "kill a worker":
            os.write(self._log, line)
            ACCIDENTS[what]()
        elif kill_worker():
            os.write(self._log, line)


if __name__ == "__main__":
    from rewardsmith.cli.main import main

    sys.addaudithook(Planner(json.loads(sys.argv.pop(1))).hear)
    main()
