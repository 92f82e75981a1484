"""Frames of a policy's play for a labeller, each with the features of its state."""

from contextlib import closing
from dataclasses import dataclass
from itertools import count

import numpy as np
from PIL import Image

from ..data.labels import Question
from ..data.policy import NumpyPolicy
from ..envs.generic import GenericSim
from ..envs.loading import Loader
from ..envs.seeding import derive_seeds, seed_globals
from ..envs.task_env import TaskEnv
from ..reward.method import LEARNED_ARRAYS
from ..reward.method_terms import scaled
from ..runs.layout import POLICY
from ..status import heartbeat
from ..task.settings import Task
from ..workers.job import Context, job
from .render import Camera, go_headless

_SIDE = 384
# The frames come from about this many episodes.
_EPISODES = 8


@dataclass(frozen=True)
class Frames:
    """A question for each, in random order."""

    frames: list[Question]
    other_steps: int


@job("sim")
def sample_frames(
    context: Context, task: Task, features: list[str], wanted: int, length: float, seed: int, renders: bool
) -> Frames:
    """The policy plays with its noise, in episodes of about this `length`. Unless it `renders`, there are no files."""
    go_headless()
    policy, learned = NumpyPolicy.load(context.inputs[POLICY]), dict(np.load(context.inputs[LEARNED_ARRAYS]))
    loader, rng, found = Loader(task), np.random.default_rng(seed), list[Question]()
    camera = Camera(loader.env_factory()) if renders else None
    with closing(GenericSim.of(task, loader, [camera.env if camera else loader.env_factory()()])) as sim:
        task_env, done = TaskEnv(task, sim, loader), True
        seed_globals(seed)
        for steps in count():
            if len(found) == wanted:
                break
            if done:
                task_env.reset(derive_seeds(1, seed, steps, "frames"))
            transition = task_env.step(task_env.actions.decode(policy.act(task_env.obs, rng, task_env.masks)))
            done = bool(transition.done[0])
            heartbeat()
            if rng.random() < wanted / (_EPISODES * length):
                files = [f"{len(found)}.jpg"] if camera else []
                if camera:
                    frame = Image.fromarray(camera.frame())
                    frame.thumbnail((_SIDE, _SIDE))
                    frame.save(context.out / files[0], quality=85)
                x = scaled([getattr(transition.s, name) for name in features], learned)
                measured = float((transition.sparse if transition.score is None else transition.score)[0])
                found.append(Question(x.tolist(), measured if np.isfinite(measured) else None, frames=files))
        if camera:
            camera.close()
    # A simulator that the env's copies share may keep what this one left in it.
    context.retire = task.train.sim == "processes"
    return Frames([found[at] for at in rng.permutation(len(found))], steps)
