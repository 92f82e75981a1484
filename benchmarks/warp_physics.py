"""MuJoCo Warp on Warp's CPU device beside the `batch` adapter: how far their steps differ, and their speed."""

import os
import time
from functools import partial

import gymnasium as gym
import numpy as np
import torch
from measuring import QUICK, table

from rewardsmith.envs.device import NumpyAdapter
from rewardsmith.envs.mujoco_batch import LocomotionSim
from rewardsmith.envs.warp_sim import WarpSim
from rewardsmith.files import kernel_folder

ENVS = ("Hopper-v5",) if QUICK else ("Hopper-v5", "Walker2d-v5", "HalfCheetah-v5", "Ant-v5")
COMPARED, TIMED, COUNTS = 200, 60, (16, 256)


def started(env: str, count: int) -> tuple[NumpyAdapter, LocomotionSim]:
    make_env = partial(gym.make, env)
    sims = NumpyAdapter(WarpSim(make_env(), count, torch.device("cpu"))), LocomotionSim(make_env(), count)
    for sim in sims:
        sim.select(sim.fields)
        sim.reset(np.arange(count), range(count))
    return sims


def script(sim: LocomotionSim | NumpyAdapter, steps: int) -> np.ndarray:
    return np.random.default_rng(0).uniform(-1, 1, (steps, sim.num_envs, *sim.action_space.shape)).astype(np.float32)


def differences(env: str) -> list[str]:
    """Of steps from the same state: the median, 99th percentile and largest error, and the flags that differ."""
    warp, batch = started(env, COUNTS[0])
    errors, flags = [], 0
    for actions in script(batch, COMPARED):
        ours, theirs = (
            [*s.reading.obs.values(), *s.reading.values.values(), s.native_reward, s.terminated]
            for s in (warp.step(actions), batch.step(actions))
        )
        pairs = list(zip(ours, theirs, strict=True))
        errors += list(np.column_stack([np.abs(a - b) for a, b in pairs if a.dtype != bool]).max(axis=1))
        flags += sum(np.count_nonzero(a != b) for a, b in pairs if a.dtype == bool)
        batch._now.qpos[:], batch._now.qvel[:] = warp.inner._now.qpos, warp.inner._now.qvel
    return [*(f"{error:.0e}" for error in np.quantile(errors, [0.5, 0.99, 1])), str(flags)]


def rate(sim: LocomotionSim | NumpyAdapter) -> float:
    """With every field, and with a reset of the envs that end."""
    began = time.process_time()
    for actions in script(sim, TIMED):
        if len(ended := np.flatnonzero(sim.step(actions).terminated)):
            sim.reset(ended, None)
    return TIMED * sim.num_envs / (time.process_time() - began)


if __name__ == "__main__":
    os.environ.setdefault("WARP_CACHE_PATH", str(kernel_folder()))
    torch.set_num_threads(1)
    table(["Env", "Median", "99th percentile", "Largest", "Flags"], [[env, *differences(env)] for env in ENVS])
    rows = [[env, *(f"{rate(sim):,.0f}" for count in COUNTS for sim in started(env, count))] for env in ENVS]
    table(["Steps per CPU s", *(f"`{sim}`, {count} envs" for count in COUNTS for sim in ("warp", "batch"))], rows)
