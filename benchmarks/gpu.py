"""One batch of many members on MuJoCo Warp, beside one member and beside our CPU path: `gpu.py [DEVICE]`.

On Warp's CPU device it runs at a small size, only to show that it runs.
"""

import sys
import tempfile
import time
from pathlib import Path

from measuring import ROOT, command, table

from rewardsmith.api.inputs import resolve
from rewardsmith.envs.make import make_task_env, settle
from rewardsmith.llm.extract import extract_code
from rewardsmith.trainer.paying import Payer
from rewardsmith.trainer.plan import make_plan
from rewardsmith.trainer.population.ppo import Population
from rewardsmith.trainer.seat import Seat

DEVICE = next((word for word in sys.argv[1:] if not word.startswith("-")), "cpu")
TASK, MEMBERS = "cheetah-run", 16
SIZE = {"steps": 1024, "horizon": 60, "train.eval_episodes": 2} if DEVICE == "cpu" else {}
WARP = {"sim": "warp", "device": DEVICE}
SOURCE = extract_code((ROOT / "benchmarks/replies/cheetah-run/r1c1-a0.reply.md").read_text())


def train(folder: Path, members: int, settings: dict[str, object]) -> tuple[float, float]:
    """Wall seconds and success. A seed is a member with its own copy of the reward, as a candidate is."""
    settings = {**SIZE, **settings, "critic.explore_steps": 0}
    flags = [part for key, value in settings.items() for part in ("--set", f"{key}={value}")]
    done = command("train", TASK, folder / "reward.py", "--seeds", members, *flags, cache=folder / "cache")
    return done.wall, done.output["success"]


def copy_share() -> float:
    """The share of training that goes on bringing fields to the host, once the physics has been waited for."""
    with resolve(TASK, {**SIZE, **WARP}) as resolved:
        task = settle(resolved.task)
    probe = make_task_env(task, 1)
    probe.reset([0])
    plan, names = make_plan(task, discrete=False, actions=len(probe.actions.low)), [f.name for f in probe.fields]
    seats = [Seat(Payer(SOURCE, names, plan.envs), range(n, n + plan.envs)) for n in range(MEMBERS)]
    task_env = make_task_env(task, MEMBERS * plan.envs, seats[0].payer.reads)
    population = Population(task_env, plan, seats, lambda: None)
    population.advance(1)
    task_env.sim.seconds, task_env.sim.timed, began = 0.0, True, time.perf_counter()
    population.advance(min(plan.iterations, 10))
    return task_env.sim.seconds / (time.perf_counter() - began)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        (folder / "reward.py").write_text(SOURCE)
        compiling, _ = train(folder, 1, {**WARP, "steps": 1024})
        ways = {
            f"1 on Warp ({DEVICE})": train(folder, 1, WARP),
            f"{MEMBERS} on Warp ({DEVICE})": train(folder, MEMBERS, WARP),
            f"{MEMBERS} on the CPU path": train(folder, MEMBERS, {}),
        }
    table(
        ["Members", "Wall s", "Success"], [[name, f"{wall:.1f}", f"{rate:.2f}"] for name, (wall, rate) in ways.items()]
    )
    one, many, usual = (wall for wall, _ in ways.values())
    print(f"{MEMBERS} take {many / one:.1f} times as long as one. The CPU path takes {usual / many:.2f} times as long.")
    print(f"Copying to the host takes {copy_share():.1%}. A first, tiny training took {compiling:.0f} s.")
