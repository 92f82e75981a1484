"""Train the rewards of a folder of cases, and print what each seed's last policy does and earns. None is criticised.

python benchmarks/label_cases.py tests/cases/maze                   # every reward
python benchmarks/label_cases.py tests/cases/maze 'sound_*' native  # some, by name, and the env's own

The rewards are the repository's own, so they train in this process.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from rewardsmith.api.inputs import read_reward, resolve
from rewardsmith.data import episodes as store
from rewardsmith.data.description import Description
from rewardsmith.data.episodes import Episode
from rewardsmith.envs.make import make_task_env
from rewardsmith.envs.play import play
from rewardsmith.envs.seeding import derive_seeds
from rewardsmith.envs.task_env import Transition
from rewardsmith.envs.task_fields import STANDARD_FIELDS
from rewardsmith.files import short_hash
from rewardsmith.reward.program import State
from rewardsmith.reward.spec import RewardSpec
from rewardsmith.rl.config import resolve_config, settings_for, trained_by
from rewardsmith.rl.evaluation import evaluate_policies
from rewardsmith.rl.learner import make_learner
from rewardsmith.rl.reward_manager import RewardManager
from rewardsmith.rl.runner import open_vec_env
from rewardsmith.runs.project import digests
from rewardsmith.search.jobs import temporary_jobs

EPISODES = 50
# Every policy plays from the same starts.
STARTS = derive_seeds(EPISODES, "label")
MOST_FIELDS = 16


def describe(task: Path) -> Description:
    with resolve(task, {"workers": 1}) as resolved, temporary_jobs(resolved.task) as jobs:
        return trained_by(jobs.probe(resolved.task.updated("critic", explore_steps=0)))


def last_policy_episodes(env: Description, reward: RewardSpec, seed: int, keep: Path) -> list[Episode]:
    """The last policy, not the best one: a flawed reward may pass through success on its way to an exploit."""
    task, config = env.task, resolve_config(env)
    path = keep / f"{short_hash(repr([digests(task), task.to_dict(), reward.source, seed]), 16)}.npz"
    if not path.exists():
        with open_vec_env(task, [RewardManager(reward, env.names, config)], [seed]) as vec_env:
            learner = make_learner(vec_env, config, settings_for(task), derive_seeds(1, seed, "policy"))
            learner.learn(config.iterations)
            if vec_env.faults:
                raise vec_env.faults[0]
            policy = learner.policy(0)
        with make_task_env(task, EPISODES, None) as task_env:
            store.save(evaluate_policies(task_env, [(policy, STARTS)], EPISODES)[0], path)
    return store.load(path)


def idle_episodes(env: Description) -> list[Episode]:
    with make_task_env(env.task, EPISODES, None) as task_env:
        return play(task_env, STARTS, lambda *_: np.tile(task_env.actions.idle, (EPISODES, 1)), "idle")


def earnings(env: Description, reward: RewardSpec, episodes: list[Episode], bootstrap: bool) -> dict[str, float]:
    """Each term's mean discounted return.

    PPO bootstraps at the time limit. With `bootstrap`, an episode cut there goes on at the mean of its last half.
    """
    manager = RewardManager(reward, env.names, replace(resolve_config(env), envs=len(episodes)))
    gamma, lengths = env.task.train.gamma, np.array([len(episode) for episode in episodes])
    steps = np.arange(lengths.max() + 1)
    rows = {
        name: np.stack([episode.rows[name][np.minimum(steps, len(episode))] for episode in episodes], axis=1)
        for name in episodes[0].rows
    }
    states = [State({name: column[step] for name, column in rows.items()}) for step in steps]
    unused = np.zeros(len(episodes))
    paid = [manager.terms(Transition(states[t], states[t - 1], unused, None, unused)) for t in steps[1:]]
    t = steps[:-1, None]
    weights = gamma**t * (t < lengths)
    if bootstrap and gamma < 1:
        late = (t >= lengths // 2) & (t < lengths) & [not episode.outcome.terminated for episode in episodes]
        weights += late / (lengths - lengths // 2) * gamma**lengths / (1 - gamma)
    return {name: float((weights * [terms[name] for terms in paid]).sum(0).mean()) for name in paid[0]}


def summary(episodes: list[Episode]) -> str:
    result = store.summarise([episode.outcome for episode in episodes])
    figures = {"success": result.success, "score": result.score, "length": result.length}
    endings = ", ".join(f"{name} {share:.2f}" for name, share in result.endings.items())
    return "".join(f"{name} {value:.2f}  " for name, value in figures.items() if value is not None) + endings


def behaviour(episodes: list[Episode]) -> str:
    """For each scalar field, its mean in the last half of an episode, and in brackets how far it travels in all."""
    standard = {field.name for field in STANDARD_FIELDS} | {"success"}
    names = [name for name, rows in episodes[0].rows.items() if rows.ndim == 1 and name not in standard]
    parts = []
    for name in names[:MOST_FIELDS]:
        series = [episode.rows[name].astype(float) for episode in episodes]
        late = np.mean([values[len(values) // 2 :].mean() for values in series])
        travel = np.mean([np.abs(np.diff(values)).sum() for values in series])
        parts += [f"{name} {late:.3g} ({travel:.3g})"] if late or travel else []
    return ", ".join(parts)


def label(env: Description, rewards: dict[str, RewardSpec], seeds: int, keep: Path) -> None:
    played = {"doing nothing": idle_episodes(env)}
    print(f"doing nothing  {summary(played['doing nothing'])}")
    for name, reward in rewards.items():
        for seed in range(seeds):
            episodes = played[f"{name}/{seed}"] = last_policy_episodes(env, reward, seed, keep)
            print(f"{name}/{seed}  {summary(episodes)}\n    {behaviour(episodes)}", flush=True)

    print("\nWhat each reward pays each policy, discounted. In brackets: with nothing after the time limit.")
    for name, reward in rewards.items():
        if reward.is_baseline:
            continue
        terms = {player: earnings(env, reward, episodes, True) for player, episodes in played.items()}
        totals = {player: sum(own.values()) for player, own in terms.items()}
        print(f"{name}  " + ", ".join(f"{p} {totals[p]:.2f}" for p in sorted(totals, key=totals.get, reverse=True)))
        for player in (f"{name}/{seed}" for seed in range(seeds)):
            within = sum(earnings(env, reward, played[player], False).values())
            parts = ", ".join(f"{term} {value:.2f}" for term, value in terms[player].items())
            print(f"    {player} {totals[player]:.2f} ({within:.2f}): {parts}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="holds task.toml and rewards/*.py")
    parser.add_argument("names", nargs="*", default=["*"], help="names of rewards, glob patterns, or `native`")
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--keep", type=Path, help="a folder for the episodes, so that only what changed trains again")
    args = parser.parse_args()

    rewards = {"native": RewardSpec("native")} if "native" in args.names else {}
    for name in (name for name in args.names if name != "native"):
        found = sorted((args.folder / "rewards").glob(f"{name}.py"))
        if not found:
            parser.error(f"no reward in {args.folder / 'rewards'} matches {name}.py")
        rewards |= {path.stem: RewardSpec(read_reward(path)) for path in found}
    with tempfile.TemporaryDirectory(prefix="label-cases-") as temporary:
        keep = args.keep or Path(temporary)
        keep.mkdir(parents=True, exist_ok=True)
        label(describe(args.folder / "task.toml"), rewards, args.seeds, keep)


if __name__ == "__main__":
    main()
