import json
import math
import subprocess
import sys
from dataclasses import asdict, replace

import pytest

from rewardsmith.rl.config import resolve_config, trains_together
from rewardsmith.rl.hyperparameters import TrainConfig


def with_train(env, **settings):
    return replace(env, task=replace(env.task, train=replace(env.task.train, **settings)))


@pytest.mark.parametrize("steps", [2, 7, 100, 999, 60_000, 123_457, 1_000_000, 50_000_000])
def test_a_config_never_exceeds_its_budget_and_wastes_little(describe, steps):
    config = resolve_config(with_train(describe(horizon=100), steps=steps))
    assert (0.97 if steps > 10_000 else 0.5) * steps <= config.size * config.iterations <= steps
    assert TrainConfig(**json.loads(json.dumps(asdict(config)))) == config


def test_a_long_horizon_takes_small_minibatches_except_in_runs_of_format_1(describe):
    env = describe(horizon=1000, steps=1_024_000)
    assert (resolve_config(env).minibatch, resolve_config(env, long_horizon=False).minibatch) == (128, 512)


def test_over_a_long_horizon_more_actuators_get_less_noise_and_smaller_steps(describe):
    names = ("Hopper-v5", "HalfCheetah-v5", "Acrobot-v1")
    three, six, discrete = (resolve_config(describe(name, horizon=600, steps=300_000, sim="generic")) for name in names)
    assert (math.exp(three.log_std), math.exp(six.log_std)) == pytest.approx((1, 0.5))
    assert six.learning_rate == pytest.approx(three.learning_rate / 2)
    assert (discrete.minibatch, discrete.epochs) == (three.minibatch, three.epochs) and discrete.entropy > three.entropy


def test_the_learning_rate_falls_in_a_line(describe):
    config = replace(resolve_config(describe()), iterations=10, learning_rate=1.0, final_rate=0.5)
    assert [config.learning_rate_at(iteration) for iteration in (0, 5, 10)] == [1.0, 0.75, 0.5]


@pytest.mark.parametrize(
    ("settings", "together"),
    [
        ({}, False),
        ({"trainer": "population"}, True),
        ({"sim": "warp"}, True),
        ({"sim": "warp", "trainer": "sb3"}, False),
        ({"sim": "mjlab", "algo": "sac"}, False),
    ],
)
def test_trials_share_a_job_when_asked_to_or_on_a_gpu_simulator(describe, settings, together):
    assert trains_together(with_train(describe(), **settings).task) is together


def test_our_learner_loads_neither_torch_nor_sb3():
    code = "import sys, rewardsmith.rl.jobs, rewardsmith.rl.ppo; print({'torch', 'stable_baselines3'} & {*sys.modules})"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"
