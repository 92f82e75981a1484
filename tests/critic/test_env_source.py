from pathlib import Path

import pytest

import rewardsmith
from rewardsmith.api.inputs import resolve
from rewardsmith.critic import env_source as module
from rewardsmith.critic.env_source import env_source
from rewardsmith.data.description import REWARD_LIKE
from rewardsmith.designer.llm import without_env_text


def source_of(task):
    with resolve(task, {}) as resolved:
        return env_source(resolved.task)


def test_it_follows_the_reward_into_helpers_and_gives_their_values(runner):
    text, warnings = source_of(runner(effort=0.25))
    assert text.startswith("# Module runner\n") and not warnings
    for part in ("3.7219 * moved", "def squared(value)", "FLAG = 1.0", "Scorer.effort = 0.25", "def reset("):
        assert part in text
    assert "drawn at length" not in text and "never reached" not in text


def test_it_follows_a_table_of_terms_and_gives_the_weight_of_each(runner):
    text, _ = source_of(runner("Tabled"))
    assert "8.8123 * env.x" in text and "self.weight * env.x" in text and "each Weighted.weight = [0.31, 0.47]" in text
    assert "class Tabled(Runner)" in text and "3.7219" in text


def test_it_holds_no_secret_and_no_path(runner):
    text, _ = source_of(runner())
    assert 'API_KEY = "REMOVED"' in text and "a81b7c2d9e4f" not in text
    assert "/home/someone" not in text and str(Path(__file__).parent) not in text


def test_a_secret_is_found_in_a_method_with_a_comment_in_the_first_column(line):
    opening = "    def reset(self, *, seed=None, options=None):\n"
    secret = '#       self.debug = True\n        self.api_key = options or "q8Zr41LmX0pTv7Ka"\n'
    Path("line.py").write_text(Path("line.py").read_text().replace(opening, opening + secret))
    text, _ = source_of(line)
    assert 'options or "REMOVED"' in text and "if True" not in text


@pytest.mark.parametrize("source", ["info['screw_depth']", "env.r_foot", "env.crew"])
def test_state_is_not_taken_for_a_reward_by_its_name(source):
    assert not REWARD_LIKE.search(source) and REWARD_LIKE.search(source + "_rew")


def test_it_shows_a_wrapper_that_changes_the_reward_but_none_of_gymnasiums_core(runner):
    text, _ = source_of(runner("doubled"))
    assert "2.5 * reward" in text and "class TransformReward" in text
    assert "gymnasium.core" not in text


def test_it_leaves_out_what_a_hidden_field_names_and_says_so(runner):
    assert "4.4417" in source_of(runner())[0]
    fields = {"grade": {"from": "env.grade()", "hidden": True}}
    text, warnings = source_of(runner(fields=fields))
    assert "4.4417" not in text and "3.7219" in text and "hidden" in warnings[0]


def test_the_reward_is_what_stays_when_the_rest_does_not_fit(monkeypatch):
    monkeypatch.setattr(module, "MOST_CHARACTERS", 2500)
    text, _ = source_of({"goal": "Hop.", "env": "Hopper-v5"})
    assert len(text) <= 2500 and "left out" in text
    assert "def _get_rew" in text and "def control_cost" in text and "## Description" not in text


def test_prompt_shows_the_source_only_when_asked(runner):
    task = runner() | {"critic": {"explore_steps": 0}}
    assert source_of(task)[0] in rewardsmith.prompt(task, source=True)


@pytest.mark.parametrize(
    "message",
    [
        "The env's step() raised ValueError: 7.3141\n  /a/env.py, line 3, in step",
        "The env's batched step raised ValueError: 7.3141",
        "The field `x` raised AssertionError: \n  /a/env.py, line 3, in pay\n    assert 7.3141 * gap < 9",
        "The worker exited. Its last output:\n/a/env.py:3: RuntimeWarning: overflow\n  shaping = 7.3141 * gap",
    ],
)
def test_a_fault_reaches_a_model_without_the_envs_text(message):
    said = without_env_text(message)
    assert "7.3141" not in said and "env.py" not in said and said.startswith(message[:12])
