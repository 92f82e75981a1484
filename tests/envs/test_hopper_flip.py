import runpy
import tomllib
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest

import rewardsmith.envs
from rewardsmith.envs.mujoco_fields import MujocoReader

TASKS = Path(rewardsmith.envs.__file__).parent / "tasks"
TASK = tomllib.loads((TASKS / "hopper-backflip.toml").read_text())
FLIP = runpy.run_path(str(TASKS / "hopper_flip.py"))
BACKFLIP = [TASK["measure"][key].partition(":")[2] for key in ("success", "fail", "score")]
FRONTFLIP = ["frontflip", "frontflip_failed", "frontflip_score"]
DT = 0.008
TURN = 2 * np.pi


def judge(states, names=BACKFLIP):
    """Success, failure and score after every step, each of shape (steps, envs)."""
    results = []
    for name in names:
        mem = SimpleNamespace(**{key: np.full(len(states[0].dt), value) for key, value in FLIP["MEMORY"].items()})
        results.append(np.array([FLIP[name](s, prev, mem) for s, prev in zip(states[1:], states, strict=False)]))
    return SimpleNamespace(success=results[0], fail=results[1], score=results[2])


def phase(start, end, steps, touching="foot", height=1.2):
    """The torso turns backward from `start` to `end` with the part `touching` on the floor."""
    flags = {f"{part}_geom_on_floor": np.array([part == touching]) for part in ("torso", "thigh", "leg", "foot")}
    return [
        SimpleNamespace(rooty_qpos=np.array([-turn]), rootz_qpos=np.array([height]), dt=np.array([DT]), **flags)
        for turn in np.linspace(start, end, steps)
    ]


def flight(end=TURN):
    return phase(0, np.sign(end), 10) + phase(np.sign(end), end, 60, None)


def stand(steps, turn=TURN, **options):
    return phase(turn, turn, steps, **options)


def test_a_flip_succeeds_once_it_has_been_held_for_the_full_time():
    result = judge(flight() + stand(38))
    assert result.success[-1] and not result.success[:-1].any() and not result.fail.any()
    assert result.score[-1] == pytest.approx(1)


def test_a_fall_after_the_hold_does_not_undo_it():
    result = judge(flight() + stand(38) + phase(TURN, 8, 20) + stand(1, 8, touching="torso"))
    assert result.success[-1] and not result.fail.any() and result.score[-1] == pytest.approx(1)


@pytest.mark.parametrize("part", ["torso", "thigh", "leg"])
def test_any_other_part_on_the_floor_before_the_hold_is_over_fails_for_good(part):
    result = judge(flight() + stand(30) + stand(1, touching=part) + stand(60))
    assert result.fail[-61:].all() and not result.fail[:-61].any() and not result.success.any()
    assert result.score[-1] == result.score[-62]


def test_a_bounce_pauses_the_clock_and_a_tilt_restarts_it():
    assert judge(flight() + stand(20) + stand(5, touching=None) + stand(20)).success.any()
    assert not judge(flight() + stand(20) + stand(1, TURN - 0.6) + stand(20)).success.any()


def test_a_double_flip_counts():
    assert judge(flight(2 * TURN) + stand(38, 2 * TURN)).success.any()


def test_a_front_flip_passes_only_its_own_measure():
    front, back = flight(-TURN) + stand(60, -TURN), flight() + stand(60)
    assert judge(front, FRONTFLIP).success.any() and not judge(back, FRONTFLIP).success.any()
    assert not judge(front).success.any() and not judge(front).score.any()


NOT_FLIPS = {
    "standing still": stand(100, 0),
    "rolling on the ground": phase(0, 1.5, 20) + phase(1.5, 5, 40, "torso") + stand(60),
    "curling round with the foot down": phase(0, TURN, 60) + stand(60),
    "turning mostly on the ground": phase(0, 3.5, 30) + phase(3.5, TURN, 30, None) + stand(60),
    "many small hops": [s for at in range(6) for s in phase(at, at + 1, 8, None) + stand(2, at + 1)] + stand(60),
    "turning back again": phase(0, 4, 30, None) + phase(4, 0, 30, None) + stand(60, 0),
    "never coming down": flight() + stand(60, touching=None),
    "rebounding off one touch": flight() + stand(1) + stand(60, touching=None) + stand(1),
    "landing short": flight(5.5) + stand(60, 5.5),
    "landing in a heap": flight() + stand(60, height=0.5),
}


@pytest.mark.parametrize("name", NOT_FLIPS)
def test_near_misses_do_not_succeed(name):
    result = judge(NOT_FLIPS[name])
    assert not result.success.any() and result.score.max() < 0.75


def test_the_score_rises_stage_by_stage():
    stages = [stand(9, 0), phase(0, 1.5, 20), flight(3), flight(5), flight(), flight() + stand(1), flight() + stand(20)]
    scores = [judge(states).score[:, 0] for states in stages]
    assert (np.diff([score[-1] for score in scores]) > 0).all()
    assert all((np.diff(score) >= 0).all() for score in scores)


def simulate(launches, act, steps=300):
    """States of real hoppers, each thrown with an upward speed and a backward spin."""
    envs = [gym.make("Hopper-v5", reset_noise_scale=0).unwrapped for _ in launches]
    for env, (rise, spin) in zip(envs, launches, strict=True):
        env.reset(seed=0)
        env.set_state(env.init_qpos, np.array([-0.6 * spin, rise, -spin, 0, 0, 0]))
    reader = MujocoReader([(env.model, env.data) for env in envs])
    reader.select(reader.fields)
    states = []
    for _ in range(steps + 1):
        states.append(SimpleNamespace(**reader.read(np.arange(len(envs))), dt=np.full(len(envs), DT)))
        for env in envs:
            env.step(act(env.data))
    return states


def stiff(data):
    return np.clip(-3 * data.qpos[3:] - 0.1 * data.qvel[3:], -1, 1)


def field(name, s):
    return eval(TASK["fields"][name]["expr"], {"s": s})


def test_a_real_hopper_thrown_into_a_backflip_succeeds_and_one_thrown_forward_does_not():
    states = simulate([(5, 5.35), (5, 5.4), (5, 5.45), (5, -5.4)], stiff)
    result, early = judge(states), states[20]
    assert (result.success[-1] & ~result.fail[-1])[:3].any()
    assert not result.success[:, 3].any() and result.score[-1, 3] < 0.05
    assert early.torso_pos[0, 0] < early.foot_pos[0, 0], "backward takes the head towards -x"
    assert field("turn", early)[0] > 0 and field("spin", early)[0] > 0 and field("airborne", early).all()
    np.testing.assert_allclose(field("height", early), early.torso_pos[:, 2])


def test_a_real_hopper_that_topples_backward_fails_and_earns_little():
    states = simulate([(0, 2), (0, 2.5)], stiff)
    result = judge(states)
    assert result.fail[-1].all() and not result.success.any() and (result.score < 0.05).all()
    fallen = np.array([field("fallen", s) for s in states[1:]])
    assert (fallen.argmax(axis=0) == result.fail.argmax(axis=0)).all()


def test_idle_and_random_play_do_not_succeed():
    rng = np.random.default_rng(0)
    for launches, act in [([(0, 0)], lambda data: np.zeros(3)), ([(0, 0)] * 6, lambda data: rng.uniform(-1, 1, 3))]:
        result = judge(simulate(launches, act))
        assert not result.success.any() and result.score.max() < 0.3
