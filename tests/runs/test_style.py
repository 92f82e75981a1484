"""Time to success, of a policy that runs along the line at full speed, 0.12 a step, for all of its 20 steps."""

import pytest

import rewardsmith

BAND, BEYOND = "np.abs(s.x - 0.6) < 0.15", "s.x > 0.45"
ARRIVES = pytest.approx(4.5, abs=1.5)


@pytest.mark.parametrize(
    ("measure", "end_on", "expected"),
    [
        ({"success": BAND}, [], ARRIVES),
        ({"success": BAND, "success_when": "end"}, [], 20),
        ({"success": BAND, "success_when": "end"}, ["s.x > 1"], 20),
        ({"success": BAND, "hold": 8}, ["success"], 20),
        ({"success": BAND, "hold": 8}, [], None),
        ({"success": BEYOND, "success_when": "end", "hold": 3}, [], ARRIVES),
        ({"success": BEYOND, "hold": 8}, ["success"], ARRIVES),
    ],
)
def test_passing_through_is_no_success_where_it_must_last(line, measure, end_on, expected):
    episode = {"ignore_termination": True, "end_on": end_on}
    rewardsmith.train(line, "native", out="run", measure=measure, episode=episode, critic={"explore_steps": 0})
    (candidate,) = rewardsmith.show("run").candidates
    assert candidate.style.get("time_to_success") == expected
