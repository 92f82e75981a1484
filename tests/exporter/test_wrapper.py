"""The generated wrapper, policy and ONNX graph against the classes that run in training, feature by feature."""

import pickle
import subprocess
import sys
from contextlib import nullcontext
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import FrameStackObservation, NormalizeObservation, RescaleAction, TimeLimit

from rewardsmith import InputError
from rewardsmith.data.policy import NumpyPolicy
from rewardsmith.envs.loading import Loader
from rewardsmith.exporter.onnx_policy import write_onnx
from rewardsmith.exporter.traces import Echo, Exported, SideBySide, Training, first_difference, trace
from rewardsmith.reward.spec import RewardSpec

# Pays each field that it names, and its change, so that any difference in one shows.
EVERY = """
def reward(s, prev):
    flat = lambda x: x.reshape(len(x), -1) @ (1 + np.arange(x[0].size))
    return {{{}}}
"""
STANDARD = "action step horizon dt terminated truncated"
MEMORY = """
MEMORY = {"count": 0, "seen": False, "path": np.zeros(2), "best": -np.inf}
def reward(s, prev, mem):
    mem.count += 0.25
    mem.seen |= s.x > 0.2
    mem.path = s.obs
    mem.path[:, 0] -= 5e6
    mem.best = 0 if s.step[0] == 3 else np.maximum(mem.best, s.x)
    return {"count": mem.count, "seen": mem.seen, "path": mem.path[:, 0], "obs": s.obs[:, 0] - 5e6, "best": mem.best}
"""
TWO_TERMS = "def reward(s):\n    return {{'{}': 3 * s.x, '{}': 1.0 * (s.step > 4)}}"
DRIFT = {"env": "toys.py:Drift", "horizon": 12, "fields": {"x": {"from": "toys.py:place", "about": 'a "place"\n'}}}
PENDULUM = {"env": "Pendulum-v1", "horizon": 6, "measure": {"score": "s.obs[:, 0]"}}
SCALED = {"obs_scaling": [[0, 5e6, 0.5]]}


def every(names):
    pairs = (f"'{name}': flat(s.{name}), 'last {name}': flat(prev.{name})" for name in names.split())
    return EVERY.format(", ".join(pairs))


def measured(**measure):
    return {**DRIFT, "measure": {"success": "s.x > 0.1", "fail": "s.x < -0.6", "score": "s.x", **measure}}


CASES = {
    "spaces and sources": (
        {
            "env": "toys.py:Market",
            "horizon": 25,
            "env_kwargs": {"label": {"text": 'a \'b\'\n""" {{ c }}', "key": {"from_env": "UNSET", "default": [1]}}},
            "fields": {
                "speed": {"from": "info['speed']"},
                "hits": {"from": "info['hits']"},
                "never": {"from": "info['never']  # a comment", "initial": [0.5, 2.0]},
                "coin": {"from": "env.coins", "max_items": 3, "truncate": True, "initial": [9.0, 9.0]},
                "names": {"from": "{ord(name) for name in env.coins}", "max_items": 5},
                "gain": "s.double - prev.double",
                "double": "2 * s.speed +\n s.hits",
                "corner": "np.array([1, 2])",
                "bonus": "s.success * s.gain",
            },
            "measure": {"success": "s.double > 1"},
        },
        every(
            f"{STANDARD} pos obs_step more_dials more_flags more_count speed hits never coin coin_id coin_present "
            "names_id gain corner bonus success"
        ),
        {},
    ),
    "memory": ({**DRIFT, "measure": {"success": "toys.py:often_right"}}, MEMORY, SCALED),
    "hold and ends": (
        {**measured(hold=3, score_by="max"), "episode": {"end_on": ["success", "fail", "s.x > 0.9", "s.step > 10"]}},
        every(STANDARD),
        {},
    ),
    "success at the end": (
        {**measured(success_when="end", score_by="min"), "episode": {"time_limit": 12}},
        every(STANDARD),
        {},
    ),
    "success always": (
        {**measured(success="s.x > -0.3", success_when="always", score_by="mean"), "horizon": 15}
        | {"episode": {"ignore_termination": True}},
        every(STANDARD),
        {},
    ),
    "rules": (
        {
            **DRIFT,
            "rules": {
                f"r-{by}": {"value": "s.x - prev.x", "by": by, "better": "lower"}
                for by in ("mean", "sum", "last", "max", "min")
            }
            | {"infinite": {"value": "1 / (s.step - 2)", "at_most": 1}},
        },
        "native",
        {},
    ),
    "hidden": (
        {**measured(), "fields": {"x": {"from": "env.x", "hidden": True}}},
        "def reward(s):\n    return getattr(s, 'x', s.step)",
        {},
    ),
    "observe": (
        {**measured(), "train": {"observe": ["obs", "x", "success"], "sample_actions": True}},
        every("x"),
        SCALED,
    ),
    "pinned statistics": ({**DRIFT, "env": "toys.py:normalised"}, every(f"obs {STANDARD}"), {"head": "squashed"}),
    "a dt that varies": ({**DRIFT, "env": "toys.py:Jittery"}, every("dt"), {}),
    "clip": (DRIFT, TWO_TERMS.format("a", "b"), {"combiner": "clip"}),
    "sign": (DRIFT, TWO_TERMS.format("dense", "sparse"), {"combiner": "sign"}),
    "counts": (measured(success=None), TWO_TERMS.format("a", "b"), {"combiner": "counts"}),
    "hierarchy": (measured(), TWO_TERMS.format("a", "b"), {"combiner": "hierarchy"}),
    "images and masks": ({"env": "toys.py:Camera", "horizon": 8}, every("action obs_0"), {}),
    "sampled choices": (
        {"env": "FrozenLake-v1", "horizon": 8, "train": {"sample_actions": True}},
        every("action obs"),
        {},
    ),
    "bodies and floors": (
        {"env": "Hopper-v5", "horizon": 60, "episode": {"ignore_termination": True}},
        every(
            "rooty_qpos leg_joint_qvel foot_pos foot_quat foot_linvel leg_angvel dt "
            "foot_geom_on_floor torso_geom_on_floor"
        ),
        {},
    ),
    "a free joint": ({"env": "Ant-v5", "horizon": 5}, every("root_qpos root_qvel hip_4_qvel ankle_1_linvel"), {}),
    "sites and sensors": ({"env": "kinds.py:wrapped_slider"}, every("flag_site_pos speedometer_sensor obs"), {}),
    "dm_control": ({"env": "sliders.py:Composed", "horizon": 4}, every("cart_pos mj_cart_pos rail_qpos dt"), {}),
}


def replayed(made):
    exported = Exported(made.wrapper.make_env(), made.policy.Policy, made.task)
    return [trace(exported, seed, [np.array(s["action"]) for s in steps]) for seed, steps in enumerate(made.traces)]


def length(env):
    env.reset(seed=0)
    while "outcome" not in (info := env.step(np.zeros(1))[-1]):
        pass
    return info["outcome"]["length"]


@pytest.mark.parametrize("case", CASES)
def test_the_generated_code_equals_training(generate, case):
    settings, source, options = CASES[case]
    made = generate(settings, source, **options)
    assert all("outcome" in steps[-1] for steps in made.traces)
    assert first_difference(made.traces, replayed(made)) is None
    policy = NumpyPolicy.load(made.folder / "policy.npz")
    write_onnx(made.folder / "policy.onnx", made.task, made.plan, policy, made.training.sample())
    lint = [
        sys.executable,
        "-m",
        "ruff",
        "check",
        "--isolated",
        "--select=F,E3,E7,I",
        "--preview",
        "wrapper.py",
        "policy.py",
    ]
    linted = subprocess.run(lint, cwd=made.folder, capture_output=True, text=True)
    assert linted.returncode == 0, linted.stdout


@pytest.mark.parametrize(
    ("old", "new", "key"),
    [
        ("np.array([DT])", "np.array([1.001 * DT])", "reward"),
        ("episode.length >= self._last_step", "episode.length > self._last_step", "truncated"),
        ("self.score += ", "self.score = ", "outcome"),
    ],
)
def test_a_wrapper_that_differs_is_found_out(generate, old, new, key):
    made = generate({**measured(), "horizon": 5}, every("dt"))
    code = (made.folder / "wrapper.py").read_text()
    exec(code.replace(old, new), vars(made.wrapper))
    assert f"`{key}" in first_difference(made.traces, replayed(made))
    exported = Exported(made.wrapper.make_env(), made.policy.Policy, made.task)
    training = Training(made.task, Echo(exported.tap), Loader(made.task), RewardSpec(every("dt")), made.folder, None)
    trace(both := SideBySide(exported, training), 0, training.actions([0.0] * 5, 0))
    assert f"`{key}" in both.difference


@pytest.mark.parametrize("settings", [PENDULUM, {"env": "toys.py:Camera", "horizon": 8}], ids=["box", "choices"])
def test_a_graph_that_acts_otherwise_than_the_policy_is_not_written(generate, settings):
    made = generate(settings, "native")
    policy = NumpyPolicy.load(made.folder / "policy.npz")
    other = replace(policy, weights=[*policy.weights[:-1], -policy.weights[-1]])
    with pytest.raises(InputError, match="its actions differ"):
        write_onnx(made.folder / "policy.onnx", made.task, made.plan, other, made.training.sample())
    assert not (made.folder / "policy.onnx").exists()


@pytest.mark.parametrize(("fail", "raises"), [("s.gap < -9", True), ("np.nan_to_num(s.gap) < -9", False)])
def test_nan_in_what_a_measure_reads_is_an_error_as_in_training(generate, fail, raises):
    fields = {"gap": "np.where(s.step > 7, np.nan, s.obs[:, 0])"}
    made = generate({**PENDULUM, "fields": fields, "measure": {"score": "s.step", "fail": fail}}, every("step"))
    env = made.wrapper.RewardWrapper(gym.make("Pendulum-v1"), horizon=9)
    with pytest.raises(ValueError, match="`gap` is NaN at step 8") if raises else nullcontext():
        assert length(env) == 9


def test_only_what_is_used_is_computed(generate):
    fields = {
        "far": "s.fingertip_pos - s.target_pos",
        "unused": "s.body1_linvel",
        "key": {"from": "info['reward_ctrl']"},
    }
    made = generate({"env": "Reacher-v5", "fields": fields}, every("far"))
    code = (made.folder / "wrapper.py").read_text()
    assert 'data.body("fingertip").xpos' in code
    assert not [word for word in ("unused", "body1", "reward_ctrl", "s.obs", "Memory", "sys.path") if word in code]
    assert sum(len(file.read_text().splitlines()) for file in made.folder.glob("*.py")) < 400


@pytest.mark.parametrize(
    "changing",
    [
        NormalizeObservation,
        lambda env: FrameStackObservation(env, 2),
        lambda env: RescaleAction(env, np.float32(-1), np.float32(1)),
        lambda env: gym.wrappers.MaxAndSkipObservation(env, 2),
    ],
)
def test_a_wrapper_that_changes_what_the_reward_reads_is_refused_under_it_and_fine_over_it(generate, changing):
    wrap = generate(PENDULUM, every("obs")).wrapper.RewardWrapper
    with pytest.raises(ValueError, match=r"in training it had \[\].*around RewardWrapper"):
        wrap(changing(gym.make("Pendulum-v1")))
    assert length(changing(wrap(gym.make("Pendulum-v1")))) == 6


def test_the_wrappers_that_the_env_had_in_training_are_needed(generate):
    wrapper = generate({"env": "kinds.py:wrapped_slider"}, every("obs")).wrapper
    own = wrapper.load("task/kinds.py").wrapped_slider()
    assert length(wrapper.RewardWrapper(own)) == 15
    with pytest.raises(ValueError, match="FrameStackObservation"):
        wrapper.RewardWrapper(own.unwrapped)


@pytest.mark.parametrize(
    ("limit", "options", "steps"), [(4, {}, 4), (9, {}, 6), (9, {"horizon": None}, 9), (9, {"horizon": 7}, 7)]
)
def test_the_callers_time_limit_is_kept_and_is_the_rewards_horizon(generate, limit, options, steps):
    wrap = generate(PENDULUM, "def reward(s):\n    return s.horizon").wrapper.RewardWrapper
    env = wrap(theirs := gym.make("Pendulum-v1", max_episode_steps=limit), **options)
    for each in (env, gym.make(env.spec)):
        assert length(each) == steps == each.step(np.zeros(1))[1]
    assert isinstance(theirs, TimeLimit) and theirs._max_episode_steps == limit


@pytest.mark.parametrize(
    ("last", "horizon", "ending"),
    [
        (12, 100, (12, False)),
        (12, None, (12, False)),
        (30, None, (30, True)),
        (15, 100, (15, True)),
        (30, 20, (20, False)),
    ],
)
def test_only_a_termination_at_the_envs_time_limit_is_a_truncation(generate, last, horizon, ending):
    wrapper = generate({**DRIFT, "env": "toys.py:Timed", "episode": {"time_limit": 12}}, "native").wrapper
    env = wrapper.RewardWrapper(wrapper.load("task/toys.py").Timed(last=last), horizon)
    env.reset(seed=0)
    ends = [env.step(np.zeros(1))[2:4] for _ in range(ending[0])]
    assert ends == [(False, False)] * (ending[0] - 1) + [(ending[1], not ending[1])]


@pytest.mark.parametrize(
    ("env", "kwargs", "dt"),
    [
        ("toys.py:Timed", {"dt": 0.02}, 0.02),
        ("Reacher-v5", {"frame_skip": 5}, 0.05),
        ("sliders.py:Slider", {"substeps": 2}, 0.008),
        ("sliders.py:Composed", {"substeps": 10}, 0.04),
    ],
)
def test_dt_is_that_of_the_callers_env(generate, env, kwargs, dt):
    made = generate({"env": env, "horizon": 4}, "def reward(s, prev):\n    return {'now': s.dt, 'last': prev.dt}")
    env = made.wrapper.make_env(**kwargs)
    env.reset(seed=0)
    for _ in range(2):
        assert env.step(env.action_space.sample())[-1]["reward_terms"] == pytest.approx({"now": dt, "last": dt})


def test_a_process_that_has_made_no_env_unpickles_what_one_puts_in_info(generate):
    made = generate({**DRIFT, "env": "toys.py:Timed"}, "native")
    env = made.wrapper.make_env()
    env.reset(seed=0)
    sent = pickle.dumps(side := env.step(np.zeros(1))[-1]["side"])
    del sys.modules[type(side).__module__]
    made.wrapper.load.cache_clear()
    assert pickle.loads(sent).name == side.name


def test_a_monitor_under_the_wrapper_goes_on_where_the_task_ignores_termination(generate):
    from stable_baselines3.common.env_util import make_vec_env

    settings = {**DRIFT, "horizon": 15, "episode": {"ignore_termination": True}}
    wrapper = generate(settings, "def reward(s):\n    return 2.0").wrapper
    envs = make_vec_env(wrapper.load("task/toys.py").Drift, wrapper_class=wrapper.RewardWrapper)
    envs.reset()
    infos = [envs.step(np.zeros((1, 1)))[-1][0] for _ in range(30)]
    assert [(info["episode"]["r"], info["episode"]["l"]) for info in infos if "episode" in info] == [(30.0, 15)] * 2


def test_the_env_of_a_factory_is_made_again_from_its_spec(generate):
    env = generate({"env": "toys.py:Market", "horizon": 5}, every("pos")).wrapper.make_env(label="mine")
    again, action = gym.make(gym.wrappers.FilterObservation(env, ["pos"]).spec), env.action_space.sample()
    assert again.unwrapped.label == "mine" and list(again.reset(seed=0)[0]) == ["pos"]
    env.reset(seed=0)
    assert again.step(action)[1] == env.step(action)[1]


def test_a_monitor_under_the_wrapper_reports_the_new_reward(generate):
    wrap = generate(PENDULUM, "def reward(s):\n    return 7.0").wrapper.RewardWrapper
    env = wrap(gym.wrappers.RecordEpisodeStatistics(gym.make("Pendulum-v1")))
    env.reset(seed=0)
    *_, last = (env.step(np.zeros(1))[-1] for _ in range(6))
    assert (last["episode"]["r"], last["episode"]["l"]) == (42.0, 6)


def test_an_illegal_action_reaches_the_env_as_it_is_and_the_policy_picks_none(generate):
    made = generate({"env": "toys.py:Camera", "horizon": 50}, "native")
    env = made.wrapper.make_env()
    policy, (obs, _) = made.policy.Policy(env), env.reset(seed=0)
    for _ in range(50):
        illegal = np.flatnonzero(~env.action_masks())[0] + 1
        assert policy(obs)[0] != illegal
        obs, reward, *_ = env.step([illegal, 0])
        assert reward == illegal
