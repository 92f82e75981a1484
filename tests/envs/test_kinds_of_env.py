import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import rewardsmith
from rewardsmith.envs.spaces import Observations

ADAPTER = """
from rewardsmith.envs.generic import GenericSim

def why_not(task, make_env):
    return None if task.goal.startswith("Move") else "it only moves things"

def open_sim(task, make_env, num_envs):
    sim = GenericSim([make_env() for _ in range(num_envs)])
    sim.dt = 0.125
    return sim
"""
PLAY = """
from policy import Policy
from wrapper import make_env
env = make_env()
policy, (obs, _), paid = Policy(env), env.reset(seed=7), 0
for _ in range(5):
    obs, reward, *_ = env.step(policy(obs))
    paid += reward
print(paid)
"""


def test_a_policy_learns_from_pixels_while_its_reward_reads_a_field(line, toys):
    task = {
        "goal": "Name the side of the lamp.",
        "env": f"{toys}/kinds.py:Lamp",
        "horizon": 5,
        "fields": {"right": {"from": "info['right']"}},
        "measure": {"success": "s.right", "success_when": "always"},
        "critic": {"explore_steps": 200},
    }
    assert [field.name for field in rewardsmith.check(task).fields][:3] == ["right", "clock", "action"]
    Path("mine.py").write_text("def reward(s):\n    return s.right")
    result = rewardsmith.train(task, "mine.py", steps=4096, gamma=0.5)
    assert result.success > 0.9 > 0.2 > result.baselines["random"].success
    out = rewardsmith.export(result.run, out="export")
    assert subprocess.run([sys.executable, "-c", PLAY], cwd=out, capture_output=True, text=True).stdout == "5.0\n"


@pytest.mark.parametrize("shape", [(20, 30), (20, 30, 3), (3, 20, 30), (4, 20, 30, 3)])
def test_an_image_reaches_the_policy_channels_first_whatever_its_layout(shape):
    observations = Observations(gym.spaces.Box(0, 255, shape, np.uint8))
    image = np.zeros(shape, np.uint8)
    np.moveaxis(image, (shape.index(20), shape.index(30)), (0, 1))[2, 5] = 255
    [layout] = observations.images
    pixels = observations.encode({"obs": image[None]}).reshape(layout)
    assert layout[1:] == (20, 30) and (pixels[:, 2, 5] == 1).all() and pixels.sum() == layout[0]


def test_a_wrapped_env_on_a_users_own_xml_gets_named_fields(line, toys):
    result = rewardsmith.check(env=f"{toys}/kinds.py:wrapped_slider", goal="Slide.")
    fields = {field.name: field for field in result.fields}
    assert (result.sim, result.horizon, fields["obs"].shape) == ("generic", 15, [2, 2])
    assert fields["flag_site_pos"].max == pytest.approx(1.2) and fields["cart_pos"].min == fields["rail_qpos"].min
    assert fields["speedometer_sensor"].max == fields["rail_qvel"].max > 0


def test_an_env_with_several_agents_is_told_what_to_use(line, toys):
    with pytest.raises(rewardsmith.InputError, match=r"several agents.*Wrap it"):
        rewardsmith.init(f"{toys}/kinds.py:Crowd")


def test_another_package_adds_a_simulator_through_an_entry_point(line, tmp_path, monkeypatch):
    (site := tmp_path / "site" / "mover-1.0.dist-info").mkdir(parents=True)
    (site / "METADATA").write_text("Metadata-Version: 2.1\nName: mover\nVersion: 1.0\n")
    (site / "entry_points.txt").write_text("[rewardsmith.simulators]\nmover = mover\n")
    (site.parent / "mover.py").write_text(ADAPTER)
    monkeypatch.syspath_prepend(site.parent)
    result = rewardsmith.check(line)
    assert result.sim == "mover" and {field.name: field.max for field in result.fields}["dt"] == 0.125
    assert rewardsmith.check(line, goal="Dance.").sim == "generic"
    with pytest.raises(rewardsmith.InputError, match="it only moves things"):
        rewardsmith.check(line, goal="Dance.", sim="mover")
