"""How often random play and doing nothing pass each bundled task, on the episodes that a run would use."""

from concurrent.futures import ThreadPoolExecutor

from measuring import command, table

import rewardsmith
from rewardsmith.workers.cores import usable_cores

# Kept for a final evaluation.
KEPT = ("metaworld-assembly", "metaworld-shelf-place", "metaworld-stick-pull")
TASKS = [name for name in rewardsmith.tasks() if name not in KEPT]


def row(name: str) -> list[object]:
    found = command("check", name, "--set", "critic.explore_steps=0").output
    rates = (f"{each['success']:.2f} of {each['episodes']}" for each in found["baselines"].values())
    return [f"`{name}`", found["sim"], found["horizon"], *rates]


if __name__ == "__main__":
    with ThreadPoolExecutor(usable_cores()) as runner:
        table(["Task", "Adapter", "Horizon", "Random play", "Doing nothing"], list(runner.map(row, TASKS)))
