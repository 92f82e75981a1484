"""Job functions for the tests of the cluster's pool. Nodes are sent this file."""

import os
import time
from pathlib import Path

from rewardsmith.envs.loading import Loader
from rewardsmith.files import from_json
from rewardsmith.status import heartbeat
from rewardsmith.task.settings import Task
from rewardsmith.workers.job import job


@job("node")
def where(context, **args):
    """Waits while the file `while` exists, which only a test on one machine can arrange."""
    while "while" in args and Path(args["while"]).exists():
        heartbeat(int(os.environ["NODE_NAME"].removeprefix("node")))
        time.sleep(0.02)
    return {"node": os.environ["NODE_NAME"], "pid": os.getpid(), "gpus": os.environ.get("CUDA_VISIBLE_DEVICES")}


@job("node")
def copy_inputs(context, **args):
    (context.out / "deep/empty").mkdir(parents=True)
    (context.out / "deep/copy.bin").write_bytes((context.inputs["bank"] / "inner/big.bin").read_bytes())
    return {
        "text": context.inputs["a/b"].read_text(),
        "exists": {name: path.exists() for name, path in context.inputs.items()},
        "driver's": [name for name, path in context.inputs.items() if str(path).startswith(args["driver"])],
    }


@job("node")
def make_env(context, **args):
    task = from_json(Task, args["task"])
    env = Loader(task).env_factory()()
    return {"task": task.to_dict(), "found": env.found, "copied": "rewardsmith-node" in env.file, "file": env.file}
