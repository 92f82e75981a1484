import re
from dataclasses import replace

import numpy as np
import pytest

from rewardsmith.data.events import describe_events
from rewardsmith.task.settings import EpisodeRules, FieldSpec

from .made_up import described, episode, pick_and_place, ramp


def lines_of(played, env=None, **more):
    env = env or described(played)
    return describe_events(played, env, env.names, **more)


def test_an_episode_is_shown_where_its_motion_changes():
    played = pick_and_place()
    lines = lines_of(played, described(played, pick_and_place((0, 0.7), (0.1, 0.9, 0.1))))
    assert lines == [
        "start: hand_pos [0 0.5 0.2], gripper 1, object_pos [0.1 0.6 0.02]",
        "throughout: goal_pos [-0.1 0.8 0.2]",
        "steps 1-30: hand_pos [0.1 0.6 0.02]",
        "steps 31-45: gripper 0.45",
        "steps 46-65: hand_pos[z] 0.17, object_pos[z] 0.17",
        "steps 66-90: success turns true, hand_pos [-0.1 0.8 0.2], object_pos [-0.1 0.8 0.2]",
        "steps 91-200: no change",
        "end: it succeeded, and after 200 steps the time limit was reached",
    ]


def test_a_goal_that_shares_an_entry_with_another_field_is_no_duplicate():
    def opened(x):
        drawer = ramp(9, (0, (x, 0.7, 0.1)), (9, (x, 0.5, 0.1)))
        return episode(drawer=drawer, copy=drawer, goal=np.tile((x, 0.55, 0.1), (10, 1)))

    lines = lines_of(opened(0.25), described(opened(0.25), opened(-0.1)))
    assert lines[:2] == ["start: drawer [0.25 0.7 0.1]", "throughout: goal [0.25 0.55 0.1]"]


def test_wild_untrained_play_does_not_blur_a_skilled_episode():
    played = episode(turn=np.interp(np.arange(31), [0, 10, 20, 30], [0, 6.76, 5.57, 5.57]))
    wild = episode(turn=np.linspace(-43.5, 68.5, 31))
    assert lines_of(played, described(played, wild))[1:3] == ["steps 1-10: turn 6.8", "steps 11-30: turn 5.6"]


def test_a_stretch_has_its_actions_by_name_and_what_each_term_paid():
    played = episode(has_key=np.arange(41) >= 4, action=[0, 1, 1, 1, 2, *[0, 1] * 18])
    env = described(played, labels={"action": ("left", "right", "grab")}, discrete=True)
    terms = {"key": 5.0 * (np.arange(1, 41) == 4), "time": np.full(40, -0.1), "never": np.zeros(40)}
    assert lines_of(played, env, terms=terms)[1:3] == [
        "steps 1-4: has_key turns true; actions right x3, grab; paid key 5, time -0.4",
        "steps 5-40: no change; actions (left, right) over and over; paid time -3.6",
    ]


def test_flickering_and_swinging_are_summarised_from_where_they_begin():
    steps = np.arange(301)
    played = episode(touching=(steps > 100) & (steps % 4 < 2), x=np.where(steps > 100, np.sin(steps), 0.0))
    lines = lines_of(played)
    assert len(lines) == 4
    assert re.fullmatch(r"steps 10\d-300: touching flickers \(true 50% of the time\), x swings -1 to 1", lines[2])


@pytest.mark.parametrize(
    ("ending", "task", "said"),
    [
        ({"terminated": True}, {}, "the env terminated it"),
        ({}, {"horizon": 100}, "the env truncated it early"),
        ({}, {}, "the time limit was reached"),
        ({"terminated": True, "failed": True}, {"episode": EpisodeRules(["fail"])}, "`end_on` ended it on `fail`"),
        ({"terminated": True}, {"episode": EpisodeRules(["fail", "s.fallen"])}, "`end_on` ended it on `s.fallen`"),
        (
            {"terminated": True},
            {"episode": EpisodeRules(["s.secret > 1"], True), "fields": {"secret": FieldSpec(hidden=True)}},
            "`end_on` ended it",
        ),
    ],
)
def test_the_last_line_says_why_the_episode_ended(ending, task, said):
    played = episode(fallen=np.arange(13) == 12, **ending)
    assert lines_of(played, described(played, **task))[-1].endswith(f"after 12 steps {said}")


def test_the_text_is_bounded_however_large_the_state():
    rng = np.random.default_rng(0)
    rows = {f"field_{at}": rng.normal(size=(2001, 3)).cumsum(axis=0) for at in range(200)}
    rows |= {f"flag_{at}": rng.random(2001) < 0.5 for at in range(100)}
    played = episode(grid=rng.normal(size=(2001, 20, 20)), action=rng.normal(size=(2001, 50)), **rows)
    lines = lines_of(played, terms={f"term_{at}": rng.normal(size=2000) for at in range(100)}, most=6)
    assert len(lines) <= 8
    assert max(map(len, lines)) < 900


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("steps", [1, 30])
def test_odd_episodes_are_described_too(steps):
    x = ramp(steps, (0, 0), (steps, 1.5))
    played = episode(x=x, gone=np.where(x > 1, np.nan, x), far=np.where(x > 1, np.inf, 1e300), void=x * np.nan, y=2 * x)
    env = described(played)
    loaded = replace(played, rows={name: rows for name, rows in played.rows.items() if name not in ("y", "success")})
    text = "\n".join(describe_events(loaded, env, [*env.names, "unknown"], {"term": np.full(steps, np.inf)}))
    assert "x 1.5" in text
    assert re.search("gone (turns )?nan", text)
    assert " y " not in text
