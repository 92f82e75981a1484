import pytest

import rewardsmith
from rewardsmith.critic.probe import excerpt


@pytest.mark.parametrize(
    ("start", "warning"),
    [("np.random.uniform()", "ignores its seed"), ("0.0", "Every seed gave the same episode")],
)
def test_an_env_whose_starts_do_not_follow_the_seed_is_warned_of(line, start, warning):
    assert rewardsmith.check(line).warnings == []
    env = line.with_name("line.py")
    env.write_text(env.read_text().replace("self.np_random.uniform(-0.1, 0.1)", start))
    assert warning in rewardsmith.check(line).warnings[0]


CRAMPED = """
import mujoco
from line import Line

BOXES = "".join(f'<body pos="{3 * n} 0 0.9"><freejoint/><geom type="box" size="1 1 1"/></body>' for n in range(8))

class Cramped(Line):
    def __init__(self, memory):
        super().__init__()
        world = f'<worldbody><geom type="plane" size="9 9 1"/>{BOXES}</worldbody>'
        self.model = mujoco.MjModel.from_xml_string(f'<mujoco><size memory="{memory}"/>{world}</mujoco>')
        self.data = mujoco.MjData(self.model)

    def step(self, action):
        mujoco.mj_step(self.model, self.data)
        return super().step(action)
"""


@pytest.mark.parametrize(("memory", "warned"), [("40K", True), ("2M", False)])
def test_contacts_that_mujoco_has_no_room_for_are_warned_of(line, memory, warned):
    line.with_name("cramped.py").write_text(CRAMPED)
    settings = {"env": "cramped.py:Cramped", "env_kwargs": {"memory": memory}, "critic": {"explore_steps": 0}}
    found = rewardsmith.check(line, **settings)
    assert any("<size memory" in warning for warning in found.warnings) == warned


def test_a_known_mujoco_env_takes_the_batch_adapter_and_has_named_fields():
    result = rewardsmith.check("cheetah-run", critic={"explore_steps": 1000}, horizon=20)
    fields = {field.name: field for field in result.fields}
    assert result.sim == "batch" and fields["torso_pos"].shape == [3]
    assert fields["rootx_qvel"].min < 0 < fields["rootx_qvel"].max


SOURCE = """\
RADIUS = 0.1  # m
SCALE = 2; SECRET = 7.3
SCALE *= 2
def reward(state):
    return SECRET
@cache
def near(x):
    return x < RADIUS
def success(s):
    reward = near(SCALE * s.x)
    return reward
class Env:
    LIMIT = 3
def fail(s):
    return s.x > Env.LIMIT
"""


def test_a_measure_is_shown_with_what_it_uses_and_nothing_else():
    assert excerpt(SOURCE, "success") == (
        "RADIUS = 0.1  # m\nSCALE = 2\nSCALE *= 2\n\n@cache\ndef near(x):\n    return x < RADIUS\n\n"
        "def success(s):\n    reward = near(SCALE * s.x)\n    return reward"
    )


def test_a_measure_that_reaches_into_a_class_or_is_not_there_is_withheld():
    assert excerpt(SOURCE, "fail") is None and excerpt(SOURCE, "absent") is None
