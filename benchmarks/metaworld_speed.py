"""Training on Meta-World with the `batch` adapter beside the `generic` one, in CPU time of the whole command."""

from measuring import QUICK, ROOT, Measured, command, table

TASK = "metaworld-drawer-open"
REWARD = ROOT / "examples/rewards/metaworld-drawer-open.py"
# The rollouts of the task's full budget.
ENVS, ROLLOUT = 16, 208
SETTINGS = (f"train.envs={ENVS}", f"train.rollout={ROLLOUT}", "critic.explore_steps=0", "train.eval_episodes=4")
# Taking a short run from a long one leaves out the start-up, which a full budget dwarfs.
SHORT, LONG = ENVS * ROLLOUT, ENVS * ROLLOUT * (6 if QUICK else 24)


def train(sim: str, steps: int) -> Measured:
    settings = [part for setting in SETTINGS for part in ("--set", setting)]
    return command("train", TASK, REWARD, "--sim", sim, "--steps", steps, "--workers", 1, *settings)


def main() -> None:
    runs = {sim: (train(sim, SHORT), train(sim, LONG)) for sim in ("generic", "batch")}
    rates = {sim: (LONG - SHORT) / (long.cpu - short.cpu) for sim, (short, long) in runs.items()}
    rows = [
        [sim, f"{short.cpu:.1f}", f"{long.cpu:.1f}", f"{rates[sim]:,.0f}", f"{rates[sim] / rates['generic']:.1f}"]
        for sim, (short, long) in runs.items()
    ]
    table([TASK, f"CPU s, {SHORT:,} steps", f"CPU s, {LONG:,} steps", "Further steps per CPU s", "Times generic"], rows)


if __name__ == "__main__":
    main()
