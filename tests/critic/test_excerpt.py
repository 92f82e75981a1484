from rewardsmith.critic.probe import excerpt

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
