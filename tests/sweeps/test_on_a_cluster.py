"""A sweep on a real Ray cluster of two nodes on loopback."""

import threading
from pathlib import Path

import rewardsmith
from rewardsmith.api.sweep import sweep

SWEEP = """
tasks = ["line.toml"]
models = ["builtin"]
baselines = ["native"]
repeats = 2
[train]
steps = 2048
[critic]
explore_steps = 0
[search]
candidates = 1
confirm_seeds = 1
"""
# In mid-training on the doomed node, the env says so and waits for the end.
STALLING = """

import os, time

class Stalling(Line):
    def step(self, action):
        if os.environ.get("NODE_NAME") == "{node}" and self.taken == 10:
            open(os.path.join(os.environ["TMPDIR"], "stalled"), "w").close()
            time.sleep(100)
        return super().step(action)
"""


def outcomes(result):
    runs = [rewardsmith.show(cell.run) for cell in result.cells]
    return [(run.status, run.best.confirmed, [c.score for c in run.candidates], run.spent.env_steps) for run in runs]


def test_a_sweep_that_loses_a_node_gives_the_results_of_a_local_one(line, ray_cluster):
    doomed, over = ray_cluster.second, threading.Event()
    env = line.with_suffix(".py")
    env.write_text(env.read_text() + STALLING.format(node=doomed.name))
    line.write_text(line.read_text().replace(":Line", ":Stalling"))
    Path("sweep.toml").write_text(SWEEP)

    def kill_in_mid_job():
        while not over.wait(0.2):
            if any(doomed.folder.rglob("stalled")):
                doomed.kill()
                return

    killer = threading.Thread(target=kill_in_mid_job)
    killer.start()
    try:
        remote = sweep("sweep.toml", out="remote", workers=1, ray=ray_cluster.address)
    finally:
        over.set()
        killer.join()
    assert remote.complete and not doomed.alive
    assert outcomes(remote) == outcomes(sweep("sweep.toml", out="local", workers=1))
