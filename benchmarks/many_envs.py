"""Our PPO's defaults at 1,024 envs beside rsl_rl's usual settings: `many_envs.py MJLAB_PYTHON`.

`make test-simulators` makes that Python, as `.simulators/mjlab/bin/python`. Finished trainings are kept.
"""

import json
import os
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

from measuring import ONE_THREAD, ROOT, table

from rewardsmith.api.inputs import resolve
from rewardsmith.search.jobs import temporary_jobs

KEPT, SEEDS = ROOT / "runs/benchmarks/many-envs", (0, 1, 2)
CARTPOLE = {
    "goal": "Swing the pole up and hold it there.",
    "env": "mjlab:Mjlab-Cartpole-Swingup",
    "measure": {"success": "np.cos(s.cartpole_joint_pos[:, 1]) > 0.95", "success_when": "end", "hold": 50},
}
TASKS = {"drone-hover": "drone-hover", "mjlab-cartpole": CARTPOLE}


def described(name: str, python: str) -> Path:
    if not (path := KEPT / f"{name}.json").is_file():
        settings = {"train.envs": 1024, "train.algo": "ppo", "sandbox.python": python}
        with resolve(TASKS[name], settings) as resolved, temporary_jobs(resolved.task) as jobs:
            path.write_text(json.dumps(asdict(jobs.probe(resolved.task))))
    return path


def steps_to_solve(side: str, name: str, seed: int, python: str) -> str:
    if not (path := KEPT / f"{name}-{side}-{seed}.json").is_file():
        command = [python, ROOT / "benchmarks/many_envs_curve.py", side, described(name, python), str(seed)]
        variables = {**os.environ, **ONE_THREAD, "PYTHONPATH": str(ROOT)}
        path.write_bytes(subprocess.run(command, env=variables, stdout=subprocess.PIPE, check=True).stdout)
    curve = json.loads(path.read_text().splitlines()[-1])
    millions = f"{curve['every'] * len(curve['success']) / 1e6:.1f}"
    return millions if curve["success"][-1] >= 0.95 else f"over {millions}"


if __name__ == "__main__":
    KEPT.mkdir(parents=True, exist_ok=True)
    interpreter = str(Path(sys.argv[1]).absolute())
    rows = [
        [
            name,
            *(
                ", ".join(steps_to_solve(side, name, seed, interpreter) for seed in SEEDS)
                for side in ("ours", "rsl_rl")
            ),
        ]
        for name in TASKS
    ]
    table(["Millions of steps to a success of 0.95", "Ours", "rsl_rl"], rows)
