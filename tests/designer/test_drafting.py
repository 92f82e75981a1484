"""Measures and rules that a model drafted get the treatment of its rewards."""

import json
from dataclasses import asdict, replace
from pathlib import Path

import pytest

from rewardsmith.designer.builtin import find_signals
from rewardsmith.designer.drafting import last_block, read_measures, read_rule
from rewardsmith.errors import InputError
from rewardsmith.llm.provider import Reply
from rewardsmith.runs.migrate import read_description
from rewardsmith.workers.job import Context

PROBE = Path(__file__).parents[1] / "stored/run-format-1/probe"
MEASURE = 'success = "s.x > 1"\n'


@pytest.mark.parametrize(("read", "key"), [(read_measures, "score"), (read_rule, 'better = "lower"\nvalue')])
@pytest.mark.parametrize(
    ("expression", "said"),
    [
        ("np.load('x')", "reaches files"),
        ("s.__class__", "private"),
        ("measures.py:score", "not a function in a file"),
        ("s.x)\nimport os\n(1", "closes a bracket"),
        ("s.x), (s.x", "closes a bracket"),
        ("(yield)", "one expression"),
        ("-" * 200 + "s.x", "150 levels"),
    ],
    ids=lambda text: text[:20],
)
def test_a_drafted_expression_is_vetted(read, key, expression, said):
    with pytest.raises(InputError, match=said):
        read(f"{key} = {json.dumps(expression)}", ["x"])


@pytest.mark.parametrize("read", [read_measures, read_rule])
@pytest.mark.parametrize("text", ["hold = " + "9" * 5000, "a" + ".a" * 50_000 + " = 1", "a = " + "[" * 5000], ids=len)
def test_a_monstrous_draft_is_sent_back(read, text):
    with pytest.raises(InputError):
        read(text, [])


@pytest.mark.parametrize(
    "reply",
    [
        MEASURE,
        f"<thinking>\n```toml\nsuccess = 'no'\n```\n</thinking>\n{MEASURE}",
        f"Here: ```\r\n{MEASURE}```\r\n<think>\r\n```\r\nsuccess = 'no'\r\n```\r\n</think>",
        f"> ```toml\n> {MEASURE}> ```\n",
        f"<answer>\n```toml\n{MEASURE.replace(' ', chr(0xA0))}```\n</answer>\nRun:\n```sh\nrewardsmith run\n```",
    ],
)
def test_a_draft_is_found_as_a_reward_would_be(reply):
    assert read_measures(last_block(Reply(reply), "success"), ["x"]) == {"success": "s.x > 1", "drafted": True}


def test_rating_a_measure_for_the_builtin_designer_stays_behind_the_guards(tmp_path):
    env = read_description(json.loads((PROBE / "result.json").read_bytes())["description"])
    target = tmp_path / "escaped.txt"

    def kinds(score):
        args = {"env": asdict(replace(env, measures={"score": score}))}
        found = find_signals.run(Context({"explored": PROBE}, tmp_path), args)
        return {signal["kind"] for signal in found["signals"]}

    assert "score" in kinds("s.x")
    assert "score" not in kinds(f"(lambda xp: xp.ma.core.builtins.open({str(target)!r}, 'w').close())(np) or s.x")
    assert not target.exists()
