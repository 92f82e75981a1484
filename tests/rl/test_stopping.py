"""`steps = "auto"`: the rule on made-up curves, and trainings that end by it."""

from dataclasses import replace

import numpy as np
import pytest

from rewardsmith.data.metrics import CurvePoint, Evaluation, Result, TermStats, TrainingLog
from rewardsmith.envs.make import make_task_env
from rewardsmith.envs.play import play
from rewardsmith.rl.config import resolve_config
from rewardsmith.rl.hyperparameters import TrainConfig
from rewardsmith.rl.stopping import check_is_due, why_stop
from rewardsmith.task.settings import Measure, Rule, Task

# A cap of a million steps, with settings for 200,000.
CONFIG = TrainConfig(10, 100, 1000, 100, 1, 1e-3, 1e-3, 0.9, 0.0, 0.0, [4], schedule=200)
TASK = Task("", "", measure=Measure(success="s.x", score="s.x"))
RIGHT, LEFT = "s.x - prev.x + 1.0 * s.success", "prev.x - s.x"
SMALL = {"steps": "auto", "max_steps": 40_000, "envs": 8, "rollout": 32, "eval_episodes": 8, "net": [16]}


def ramp(start, end, low=0.0, high=1.0):
    return lambda step: float(np.interp(step, [start, end], [low, high]))


def ending(success, score=lambda step: 0.0, earned=lambda step: 0.0, task=TASK, noise=0.0, seed=0, effort=None):
    """Why and at what step a training with these curves ends, and its log."""
    log, rng = TrainingLog(), np.random.default_rng(seed)
    for step in sorted(CONFIG.size * iteration for iteration in CONFIG.curve_points):
        rules = {"effort": effort(step)} if effort else {}
        result = Result(16, success and success(step), score=score(step) + noise * rng.normal(), length=50, rules=rules)
        point = CurvePoint(step, {}, result, earned(step) + noise * rng.normal())
        log = replace(log, env_steps=step, curve=[*log.curve, point])
        if check_is_due(log, task, CONFIG):
            log = replace(log, checks=[*log.checks, Evaluation(step, result)])
        if why := why_stop(log, task, CONFIG):
            return why, step, log
    raise AssertionError("It passed its cap.")


def test_a_solved_task_must_stay_solved_for_as_long_again():
    why, step, _ = ending(ramp(0, 40_000))
    assert why == "solved" and 76_000 <= step <= 100_000


def test_one_that_is_solved_and_then_lost_is_trained_until_it_has_settled():
    why, step, log = ending(lambda step: ramp(0, 40_000)(step) * ramp(60_000, 120_000, 1, 0)(step))
    assert why == "levelled off" and step >= 500_000 and log.curve[-1].result.success == 0


def test_a_return_that_still_climbs_gives_a_later_collapse_the_time_to_show():
    def success(step):
        return float(30_000 <= step < 100_000)

    assert ending(success)[0] == "solved"
    assert ending(success, earned=ramp(0, 110_000))[0] == "levelled off"


@pytest.mark.parametrize("seed", range(5))
def test_a_late_bloomer_goes_on_while_its_score_creeps_up(seed):
    why, step, _ = ending(ramp(800_000, 900_000), score=ramp(0, 800_000), noise=0.03, seed=seed)
    assert (why, step) == ("max_steps", 1_000_000)


def test_a_task_that_is_never_solved_gets_half_of_the_cap_however_flat_its_curves_are():
    assert ending(ramp(450_000, 460_000))[0] == "solved"
    why, step, _ = ending(lambda step: 0.0, noise=1.0)
    assert why == "levelled off" and 500_000 <= step < 750_000


def test_with_a_score_alone_it_ends_once_that_has_levelled_off():
    task = replace(TASK, measure=Measure(score="s.x"))
    why, step, log = ending(None, score=ramp(0, 150_000), task=task, noise=0.01)
    assert why == "levelled off" and 250_000 <= step <= 450_000 and not log.checks


def test_a_flat_curve_is_not_level_on_few_episodes_or_while_a_step_earns_more():
    _, _, log = ending(lambda step: 0.0)
    few = [replace(point, result=replace(point.result, episodes=1)) for point in log.curve]
    rising = [replace(point, terms={"near": TermStats(point.step, 0, 0, 0)}) for point in log.curve]
    stops = [why_stop(replace(log, curve=curve), TASK, CONFIG) for curve in (log.curve, few, rising)]
    assert stops == ["levelled off", None, None]


def test_it_is_not_solved_while_it_misses_a_rule():
    task = replace(TASK, rules={"effort": Rule("s.x", at_most=1.0)})
    why, step, _ = ending(lambda step: 1.0, task=task, effort=ramp(0, 120_000, 2, 0))
    assert why == "solved" and step >= 120_000


def test_checks_take_a_small_share_of_a_training_that_fails():
    _, step, log = ending(lambda step: 0.0)
    assert 3 < len(log.checks) <= 0.05 * step / (16 * 50) + 1


def test_a_higher_cap_changes_nothing_else(describe):
    low, high = (resolve_config(describe(steps="auto", max_steps=cap)) for cap in (300_000, 5_000_000))
    assert replace(low, iterations=high.iterations) == high and low.iterations * low.size <= 300_000
    assert {point for point in high.curve_points if point < low.iterations} == low.curve_points - {low.iterations}
    assert high.learning_rate_at(high.schedule) == high.learning_rate_at(high.iterations) == pytest.approx(6e-4)


@pytest.mark.parametrize("settings", [{}, {"trainer": "sb3"}, {"algo": "sac", "minibatch": 16, "max_steps": 20_000}])
def test_a_training_that_solves_the_task_ends_early_and_is_evaluated(describe, train, settings):
    env = describe(**SMALL | settings)
    ((done,),) = train(env, RIGHT)
    assert (done.record.stop, done.record.holdout.success) == ("solved", 1.0)
    assert done.env_steps == done.record.env_steps < env.task.train.max_steps / 2
    assert "replay" not in done.state["learner"] and "env" not in done.state


def test_pauses_change_neither_where_it_ends_nor_what_it_learns(describe, train):
    env = describe(**SMALL)
    ((whole,),), ((*pauses, last),) = train(env, RIGHT), train(env, RIGHT, pauses=[1, 9, 10, 15])
    assert last.record == whole.record and not any(pause.record.holdout for pause in pauses)
    np.testing.assert_equal(last.state, whole.state)


def test_in_one_batch_each_trial_ends_at_its_own_step(describe, train):
    env = describe(**SMALL, trainer="population")
    (hopeless,), (good,) = train(env, LEFT, RIGHT)
    ((alone,),) = train(env, RIGHT)
    assert (good.record.stop, good.env_steps, good.record.holdout.success) == ("solved", alone.env_steps, 1.0)
    assert hopeless.record.stop == "levelled off" and 20_000 <= hopeless.env_steps == hopeless.record.env_steps


@pytest.mark.parametrize(
    ("measure", "shorter"),
    [
        ({"success": "s.step >= 3", "hold": 2}, 4),
        ({"success": "s.step == 3", "success_when": "end"}, 20),
        ({"success": "s.step < 6", "success_when": "always"}, 6),
        ({"success": "s.step >= 3", "fail": "s.step == 9"}, 9),
        ({"success": "s.step >= 3", "fail": "s.step < 0"}, 20),
    ],
)
def test_an_episode_ends_once_its_success_is_settled_and_no_sooner(describe, measure, shorter):
    with make_task_env(describe(measure=measure).task, 2) as env:
        idle = np.tile(env.actions.idle, (2, 1))
        whole, cut = (play(env, [0, 1, 2], lambda *_: idle, "idle", whole) for whole in (True, False))
    assert [(e.outcome.success, shorter) for e in whole] == [(e.outcome.success, len(e)) for e in cut]
