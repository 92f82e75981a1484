import pytest

import rewardsmith


@pytest.mark.parametrize(
    ("start", "warning"),
    [("np.random.uniform()", "ignores its seed"), ("0.0", "Every seed gave the same episode")],
)
def test_an_env_whose_starts_do_not_follow_the_seed_is_warned_of(line, start, warning):
    assert rewardsmith.check(line).warnings == []
    env = line.with_name("line.py")
    env.write_text(env.read_text().replace("self.np_random.uniform(-0.1, 0.1)", start))
    assert warning in rewardsmith.check(line).warnings[0]


def test_a_known_mujoco_env_takes_the_batch_adapter_and_has_named_fields():
    result = rewardsmith.check("cheetah-run", critic={"explore_steps": 1000}, horizon=20)
    fields = {field.name: field for field in result.fields}
    assert result.sim == "batch" and fields["torso_pos"].shape == [3]
    assert fields["rootx_qvel"].min < 0 < fields["rootx_qvel"].max
