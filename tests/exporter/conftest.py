import importlib.util
import shutil
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from rewardsmith.api.inputs import resolve
from rewardsmith.data.policy import ConvEncoder, NumpyPolicy
from rewardsmith.envs.loading import Loader
from rewardsmith.envs.make import complete_task, make_task_env
from rewardsmith.exporter.blueprint import draw_blueprint
from rewardsmith.exporter.generate import write_code
from rewardsmith.exporter.traces import Training, trace
from rewardsmith.files import write_json
from rewardsmith.reward.editing import standalone
from rewardsmith.reward.spec import RewardSpec


@dataclass
class Generated:
    """A generated wrapper and policy, and the `traces` of training's env on seeds 0, 1 and so on."""

    folder: Path
    task: Any
    plan: Any
    training: Training
    traces: list
    wrapper: Any
    policy: Any


def random_policy(task_env, head):
    rng, actions, size = np.random.default_rng(0), task_env.actions, task_env.obs.shape[1]
    encoders = [
        ConvEncoder(np.array(shape), [rng.normal(0, 0.2, (2, shape[0], 4, 4))], [rng.normal(size=2)])
        for shape in task_env.images
    ]
    features = sum(each.forward(np.zeros(each.shape.prod())).size - each.shape.prod() for each in encoders) + size
    sizes = [features, 8, 8, actions.outputs]
    return NumpyPolicy(
        weights=[rng.normal(0, rows**-0.5, (rows, sizes[at + 1])) for at, rows in enumerate(sizes[:-1])],
        biases=[rng.normal(0, 0.1, width) for width in sizes[1:]],
        activation="relu" if head == "squashed" else "tanh",
        head="categorical" if actions.discrete else head,
        obs_mean=rng.normal(0, 0.1, size),
        obs_std=rng.uniform(0.5, 2, size),
        obs_clip=5.0,
        log_std=np.full(actions.outputs, -1.0),
        action_high=np.zeros(0) if actions.discrete else actions.policy_space.high,
        choices=np.array(actions.choices, int),
        encoders=encoders,
    )


@pytest.fixture
def generate(tmp_path, toys, monkeypatch):
    """Generates the code for a task, with an untrained policy, in this process and without a run."""
    folder = tmp_path / "export"
    (folder / "task").mkdir(parents=True)
    for file in (Path(__file__).with_name("toys.py"), toys / "kinds.py", toys / "slider.xml"):
        shutil.copy(file, folder / "task")
    shutil.copy(toys.parent / "envs/sliders.py", folder / "task")
    monkeypatch.chdir(folder / "task")
    # What the probe learns from long play is known here.
    monkeypatch.setattr("rewardsmith.envs.make.copies_are_independent", lambda *_: True)
    monkeypatch.setattr("rewardsmith.envs.env_checks._CALIBRATION_STEPS", 100)

    def load(name):
        spec = importlib.util.spec_from_file_location(f"generated_{name}", folder / f"{name}.py")
        monkeypatch.setitem(sys.modules, spec.name, module := importlib.util.module_from_spec(spec))
        spec.loader.exec_module(module)
        return module

    def make(settings, source, combiner="sum", head="gaussian", **probed):
        with resolve({"goal": "Any.", **settings}, {"sim": "generic"}) as resolved:
            task = complete_task(resolved.task).updated("parts", combiner=combiner).updated("probed", **probed)
        with make_task_env(task, 1) as task_env:
            task_env.reset([0])
            random_policy(task_env, head).save(folder / "policy.npz")
        spec, loader = RewardSpec(source, combiner), Loader(task)
        if spec.stateful:
            (learnt := spec.make_combiner()).pay({"a": np.linspace(0, 1, 300), "b": np.ones(300)}, np.zeros(300))
            spec.save_assets(learnt, folder)
        training = Training(task, env := loader.env_factory()(), loader, spec, folder, None)
        traces = [trace(training, seed, training.actions((), seed)) for seed in range(4)]
        plan = draw_blueprint(env, training, loader, folder, [])
        project = {"self_contained": True, "lacking_secrets": {}, "too_large": {}, "modules": [], "roots": []}
        record = {"task": replace(task, folder="task").to_dict(), "project": project}
        write_json(folder / "export.json", record)
        if not spec.is_baseline:
            (folder / "reward.py").write_text(standalone(source))
        write_code(folder, record, plan, None if spec.is_baseline else source)
        return Generated(folder, task, plan, training, traces, load("wrapper"), load("policy"))

    return make
