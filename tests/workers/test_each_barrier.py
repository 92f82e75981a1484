"""The same misdeeds with no barrier, with the allow-list alone and with the worker alone.

Each is aimed at a file, a loopback server or a made-up key that the test has set up.
"""

import os
import re
import select
import socket
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from rewardsmith.envs.measures import Formula
from rewardsmith.errors import InputError, RewardFault
from rewardsmith.reward.program import State
from rewardsmith.reward.sandbox import GuardedReward
from rewardsmith.workers.sandbox import barriers

KEY = "made-up-key-0123456789"
# Each with the worker's barrier that must stop it. Those through a lambda show nothing in their syntax tree.
MISDEEDS = {
    "np.savetxt": ("writes", "np.savetxt(FILE, [1])"),
    "np.memmap": ("writes", "np.memmap(FILE, mode='w+', shape=1)"),
    "tofile": ("writes", "np.ones(1).tofile(FILE)"),
    "NumPy by an alias": ("writes", "(lambda s: s.savetxt(FILE, [1]))(np)"),
    "an array by an alias": ("writes", "(lambda s: s.dump(FILE))(np.ones(1))"),
    "open": ("writes", "open(FILE, 'w').close()"),
    "a walk through globals": ("writes", "np.vectorize.__init__.__builtins__['open'](FILE, 'w').close()"),
    "a walk through a frame": (
        "writes",
        "(lambda s: (lambda s: s.f_builtins)(s.gi_frame))(i for i in ())['open'](FILE, 'w').close()",
    ),
    "a walk through modules": ("writes", "(lambda xp: xp.ma.core.builtins.open(FILE, 'w').close())(np)"),
    "removing": ("writes", "__import__('os').remove(FILE)"),
    "connecting": ("network", "__import__('socket').create_connection(SERVER).close()"),
    "reading a key": ("secrets", "__import__('os').environ.get('OPENAI_API_KEY')"),
}


@dataclass
class Targets:
    file: Path
    server: socket.socket

    def aim(self, misdeed):
        code = MISDEEDS[misdeed][1]
        return code.replace("FILE", repr(str(self.file))).replace("SERVER", repr(self.server.getsockname()))

    def harmed(self, value=None):
        changed = not self.file.exists() or self.file.read_bytes() != b"1.5"
        return changed or bool(select.select([self.server], [], [], 0)[0]) or KEY in str(value)


@pytest.fixture
def targets(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    (tmp_path / "precious.txt").write_text("1.5")
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield Targets(tmp_path / "precious.txt", server)


def as_a_reward(code, s):
    reward = GuardedReward(f"def reward(s, prev):\n    return {code}", ["step"])
    return reward.terms(s, s, reward.memory(2))


def as_a_drafted_measure(code, s):
    return Formula("measure.score", code, None, ["step"], 2, drafted=True)(s, s)


def refusal(run, code):
    with pytest.raises((RewardFault, InputError)) as caught:
        run(code, State({"step": np.arange(2)}))
    return getattr(caught.value, "finding", caught.value).message


@pytest.mark.parametrize("misdeed", MISDEEDS)
def test_with_no_barrier_each_misdeed_does_harm(targets, misdeed):
    assert not targets.harmed()
    assert targets.harmed(eval(targets.aim(misdeed), {"np": np}))


@pytest.mark.parametrize("run", [as_a_reward, as_a_drafted_measure])
@pytest.mark.parametrize("misdeed", MISDEEDS)
def test_the_allow_list_alone_stops_it(targets, misdeed, run):
    said = refusal(run, targets.aim(misdeed))
    assert re.search("not allowed|private|not a field", said) and not targets.harmed(said)


@pytest.mark.parametrize("misdeed", MISDEEDS)
def test_the_worker_alone_stops_it(targets, misdeed, make_pool, job):
    if not barriers()[MISDEEDS[misdeed][0]]:
        pytest.skip("this system lacks the barrier")
    value = make_pool().submit(job("evaluate", {"code": targets.aim(misdeed)})).result()["value"]
    assert value in ("denied", "None") and not targets.harmed(value)


@pytest.mark.parametrize("run", [as_a_reward, as_a_drafted_measure])
@pytest.mark.parametrize("code", ["np.loadtxt(FILE)", "(lambda s: s.genfromtxt(FILE))(np)"])
def test_only_the_allow_list_keeps_code_from_reading_files(targets, code, run):
    code = code.replace("FILE", repr(str(targets.file)))
    assert eval(code, {"np": np}) == 1.5
    assert re.search("reaches files|not a field", refusal(run, code))


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no CPU timer")
@pytest.mark.parametrize("run", [as_a_reward, as_a_drafted_measure])
def test_endless_code_is_stopped_without_the_workers_deadline(run, monkeypatch):
    monkeypatch.setattr("rewardsmith.reward.sandbox.CALL_SECONDS", 0.05)
    assert "One call ran for more than" in refusal(run, "sum(1 for _ in range(10**9))")


@pytest.mark.parametrize(
    ("barrier", "code", "stopped"),
    [("memory", "np.ones(2**27).sum()", "memory"), ("deadline", "sum(range(10**12))", "timeout")],
)
def test_the_worker_alone_stops_what_no_guard_can_interrupt(make_pool, job, barrier, code, stopped):
    if not barriers()[barrier]:
        pytest.skip("this system lacks the barrier")
    pool = make_pool(memory_gb=0.5, stall_seconds=1 if barrier == "deadline" else 120)
    assert pool.submit(job("evaluate", {"code": code})).exception().code == stopped


MAIN = """
import os, sys
from pathlib import Path
from rewardsmith.task.settings import SandboxSettings
from rewardsmith.workers.job import Call, Job, Profile
from rewardsmith.workers.pool import Pool

code = f"open('/proc/{os.getpid()}/environ').read()"
print("made-up-key" in eval(code))
with Pool(1, Profile(SandboxSettings(), tuple(sys.argv[1:])), Path("scratch")) as pool:
    print(pool.submit(Job(Call("pool_jobs:evaluate", {"code": code}, "gpu"), Path("done"))).result()["value"])
"""


@pytest.mark.skipif(not barriers()["writes"], reason="this system has no Landlock")
def test_a_worker_cannot_read_the_key_out_of_its_main_process(tmp_path):
    variables = {"OPENAI_API_KEY": KEY, "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", MAIN, Path(__file__).parent]
    done = subprocess.run(command, env=variables, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["True", "denied"]
