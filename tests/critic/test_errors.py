import tomllib
from pathlib import Path

import pytest

from rewardsmith.llm.extract import extract_code

CASES = Path(__file__).parent.parent / "cases"
EXPECTED = {name: case["any_of"] for name, case in tomllib.loads((CASES / "rewards/expected.toml").read_text()).items()}
REPLIES = tomllib.loads((CASES / "replies/expected.toml").read_text())
ERRORS = {
    "syntax",
    "forbidden",
    "contract",
    "unknown-field",
    "shape",
    "cross-env",
    "mutates-input",
    "non-finite",
    "crash",
    "timeout",
}


@pytest.mark.parametrize("name", EXPECTED)
def test_a_case_is_refused_with_its_code_line_and_remedy_or_else_not_at_all(name, puck_critic):
    errors = puck_critic((CASES / "rewards" / f"{name}.py").read_text()).errors
    if ERRORS.isdisjoint(EXPECTED[name]):
        assert errors == []
    else:
        assert errors[0].code in EXPECTED[name] and errors[0].line and errors[0].remedy


@pytest.mark.parametrize("name", [name for name, case in REPLIES.items() if case["terms"]])
def test_the_code_in_each_usable_reply_runs(name, puck_critic):
    assert puck_critic(extract_code((CASES / "replies" / f"{name}.md").read_text())).errors == []


@pytest.mark.parametrize(
    ("source", "code"),
    [
        ("def reward(s):\n    return s.distance / s.distance.max()", "cross-env"),
        ("def reward(s):\n    return s.distance - s.position[0, 0]", "cross-env"),
        ("def reward(s):\n    return 1.0 * np.any(s.success) + s.distance", "cross-env"),
        ("calls = []\ndef reward(s):\n    calls.append(1)\n    return s.distance * len(calls)", "cross-env"),
        ("MEMORY = {'m': 0.0}\ndef reward(s, p, mem):\n    mem.m = s.distance.min()\n    return mem.m", "cross-env"),
        (
            "def gap(x):\n    return x.distanse\ndef reward(s):\n    return gap(s) if s.dt.max() > 9 else 0",
            "unknown-field",
        ),
        ("def reward(s, prev, mem):\n    return mem.best", "unknown-field"),
        ("def reward(s):\n    return s.distance, {}", "contract"),
        ("def reward(s):\n    s.distance", "contract"),
        ("def reward(s):\n    return s.position[0]", "shape"),
        ("def reward(s):\n    s.distance = 0\n    return 0", "mutates-input"),
        ("def reward(s):\n    return np.log(s.speed - 0.5)", "non-finite"),
        ("def reward(s):\n    return sum(i for i in range(2_000_000)) * s.distance", "timeout"),
    ],
)
def test_each_kind_of_error_is_found_in_other_spellings(source, code, puck_critic):
    assert [finding.code for finding in puck_critic(source).errors] == [code]


@pytest.mark.parametrize(
    "source",
    [
        "def reward(s):\n    return -s.distance",
        "def reward(s):\n    return {'a': s.distance, **({'b': s.success} if s.success.any() else {})}",
        "def wave(x):\n    s = np.sin(x)\n    return s.clip(0, 1)\ndef reward(s):\n    return wave(s.distance)",
        "def reward(s):\n    return sum(getattr(s, name)[:, 0] for name in ('pit', 'target'))",
        "def reward(s):\n    return np.where(s.distance > 0, 1 / s.distance, 0)",
        "def reward(s):\n    return [math.exp(-d) for d in s.distance]",
        "MEMORY = {'n': 0}\ndef reward(s, prev, mem):\n    mem.n += s.speed\n    return mem.n",
    ],
)
def test_unusual_but_sound_code_is_not_refused(source, puck_critic):
    assert puck_critic(source).errors == []
