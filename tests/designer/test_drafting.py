"""Measures and rules that a model drafted get the treatment of its rewards."""

import json
import tomllib
from dataclasses import asdict, replace
from pathlib import Path

import pytest

from rewardsmith.data.description import SourceRange, Survey
from rewardsmith.designer.builtin import find_signals
from rewardsmith.designer.clauses import Clause
from rewardsmith.designer.drafting import last_block, measures_messages, read_draft, read_measures, read_rule
from rewardsmith.designer.field_drafts import Offer, with_drafts
from rewardsmith.errors import InputError
from rewardsmith.llm.provider import Reply
from rewardsmith.prompts import Templates
from rewardsmith.runs.migrate import read_description
from rewardsmith.task.settings import FieldSpec, Measure, Rule, Task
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


TASK = Task("Reach the wall, and then stop without a jolt. Use under 5 kW.", "any")
POWER = '[rules.kw]\nvalue = "s.x"\nat_most = 5\n'
CLAUSES = {"reach the wall": ["success"], "stop": ["success"], "without a jolt": [], "Use under 5 kW": ["kw"]}


def draft(clauses, tables=POWER):
    listed = (f"[[clauses]]\ntext = {text!r}\nmeasured_by = {names}\n" for text, names in clauses.items())
    return f"[measure]\n{MEASURE}{tables}{''.join(listed)}"


def without(*texts):
    return {text: names for text, names in CLAUSES.items() if text not in texts}


def test_each_clause_has_its_measure_or_none():
    read = read_draft(draft(CLAUSES), TASK, [], strict=True)
    assert read.clauses == [Clause(*pair) for pair in CLAUSES.items()]
    assert read.added_to(TASK).rules == {"kw": Rule("s.x", at_most=5, drafted=True)}


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (draft(without("without a jolt")), 'No clause has "without a jolt"'),
        (draft({**without("without a jolt"), "a jolt": []}), 'No clause has "without"'),
        (draft({**CLAUSES, "stop": ["score"]}), "names `score`, but there are only success, kw"),
        (draft({**CLAUSES, "be quick": []}), "is not in the goal"),
        (draft({**CLAUSES, "Use under 5 kW": []}), "No clause names the rule `kw`"),
        (draft({TASK.goal: ["success", "kw"]}), "is several"),
        (draft({}), "for each clause"),
        (draft({**CLAUSES, "stop": 3}), "for each clause"),
        (draft(CLAUSES, POWER.replace("s.x", "np.load('x')")), "reaches files"),
        (draft(CLAUSES, POWER.replace("kw", "own")), "`own` is taken"),
    ],
    ids=range(10),
)
def test_a_faulty_list_of_clauses_is_sent_back(text, said):
    task = replace(TASK, rules={"own": Rule("s.x", at_most=1)} if "rules.own" in text else {})
    with pytest.raises(InputError, match=said):
        read_draft(text, task, [], strict=True)


def test_what_an_edited_or_final_list_lacks_is_not_measured():
    clauses = read_draft(draft(without("without a jolt"), tables=""), TASK, [], strict=False).clauses
    assert [clause.text for clause in clauses if not clause.measured_by] == ["Use under 5 kW", "without a jolt"]


def test_the_users_fail_stands():
    task = replace(TASK, measure=Measure(fail="s.x < 0"))
    assert read_draft(f'{MEASURE}fail = "s.x < 9"', task, [], strict=True).added_to(task).measure.fail == "s.x < 0"
    with pytest.raises(InputError, match="its own `fail`"):
        read_draft(draft(CLAUSES, f'fail = "s.x < 9"\n{POWER}'), task, [], strict=True)


def offer(source="", **fields):
    env = read_description(json.loads((PROBE / "result.json").read_bytes())["description"])
    seen = {name: SourceRange([], 0, 1, True, name == "env.paid") for name in ("info['gap']", "env.paid")}
    env = replace(env, source=source, task=replace(env.task, fields=fields))
    return Offer.of(env, Survey("generic", 20, "none", "", "", False, False, {}, seen))


def test_a_model_picks_only_what_is_offered():
    plain = offer()
    prompt = measures_messages(plain.env, Templates(), offer=plain)[0].text
    assert "`info['gap']`" in prompt and "env.paid" not in prompt
    reply = """[fields]\ngap = { from = 'info["gap"]' }\nfar = "s.gap > 1"\naction = { labels = ["a guess"] }"""
    assert plain.read(reply) == {"gap": {"from": "info['gap']"}, "far": {"expr": "s.gap > 1", "drafted": True}}
    with pytest.raises(InputError, match="one of the expressions listed"):
        plain.read("[fields]\ny = { from = 'env.robot.y' }")


@pytest.mark.parametrize("path", ["env.robot._joints[-1].angle", "info['arm']['tip'][0, :2]"])
def test_a_model_that_read_the_source_may_name_a_plain_path(path):
    assert offer("code").read(f"[fields]\ny = {{ from = {json.dumps(path)} }}") == {"y": {"from": path}}


@pytest.mark.parametrize(
    ("key", "code"),
    [
        *(("from", code) for code in ("env.close()", "env.__class__", "env.a[env.b]", "env.a + 1", "np.pi", "env")),
        *(("from", code) for code in ("env.a['__builtins__']", "env.a)\n(1", "m.py:f", "getattr(env, 'a')", "")),
        *(("from", code) for code in ("env.paid", "env.paid[0]", "env.task.last_reward", "info['r_dist']")),
        ("expr", "np.load('x')"),
    ],
)
def test_any_other_code_in_a_drafted_field_is_refused(key, code):
    with pytest.raises(InputError, match=r"`fields\.y` is refused"):
        offer("code").read(f"[fields]\ny = {{ {key} = {json.dumps(code)} }}")


@pytest.mark.parametrize("field", ["{ from = 'env.goal' }", """{ from = "info['gap']" }""", "'s.secret'"])
def test_a_drafted_field_cannot_uncover_a_hidden_one(field):
    hiding = offer("code", secret=FieldSpec(source="env.goal", hidden=True))
    with pytest.raises(InputError, match="is refused"):
        hiding.read(f"[fields]\ny = {field}")


def test_drafts_add_to_what_the_user_wrote_and_replace_none_of_it():
    own = offer(x=FieldSpec(about="mine"))
    assert own.read("[fields]\nx = { about = 'theirs' }") == {}
    with pytest.raises(InputError, match="is taken"):
        own.read("[fields]\nx = 's.step'")
    text = 'goal = "Go."\nrules = { own = { value = "s.x", at_most = 1 } }\n[fields]\ny = "s.x"  # mine\n'
    filled = with_drafts(text, {"y": {"about": "why"}}, read_draft(draft(CLAUSES), TASK, [], strict=True))
    assert tomllib.loads(filled)["fields"] == {"y": {"expr": "s.x", "about": "why"}} and "# mine" in filled
    assert list(tomllib.loads(filled)["rules"]) == ["own", "kw"]
