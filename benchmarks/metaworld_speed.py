"""Training on Meta-World with the `batch` adapter beside the `generic` one, in CPU time of the whole command."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

from measuring import QUICK, ROOT, command, ratios, spread, table

from rewardsmith.workers.cores import usable_cores

TASK = "metaworld-drawer-open"
REWARD = ROOT / "rewardsmith/prompts/examples/metaworld-drawer-open.py"
# The rollouts of the task's full budget.
ENVS, ROLLOUT = 16, 208
SETTINGS = (f"train.envs={ENVS}", f"train.rollout={ROLLOUT}", "critic.explore_steps=0", "train.eval_episodes=4")
# Taking a short run from a long one leaves out the start-up, which a full budget dwarfs.
SHORT, LONG = ENVS * ROLLOUT, ENVS * ROLLOUT * (6 if QUICK else 12)
SIMS = ("generic", "batch")


def cpu(sim: str, steps: int, seed: int) -> float:
    settings = [part for setting in SETTINGS for part in ("--set", setting)]
    return command("train", TASK, REWARD, "--sim", sim, "--steps", steps, "--seed", seed, "--workers", 1, *settings).cpu


def rate(sim: str, seed: int) -> float:
    return (LONG - SHORT) / (cpu(sim, LONG, seed) - cpu(sim, SHORT, seed))


if __name__ == "__main__":
    with ThreadPoolExecutor(usable_cores()) as runner:
        running = {sim: runner.map(partial(rate, sim), range(4)) for sim in SIMS}
        rates = {sim: list(seeds) for sim, seeds in running.items()}
    rows = [[sim, spread(rates[sim], 0), ratios(rates[sim], rates["generic"])] for sim in SIMS]
    table([TASK, "Training steps per CPU s", "Times generic"], rows)
