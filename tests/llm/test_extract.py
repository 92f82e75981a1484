import ast
import textwrap
import time
import tomllib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rewardsmith.llm.extract import extract_code, extract_idea

CASES = Path(__file__).parents[1] / "cases" / "replies"
EXPECTED = tomllib.loads((CASES / "expected.toml").read_text())
DRAFT = 'def reward(s):\n    return {"draft": 1.0}\n'
FINAL = 'import numpy as np\n\ndef reward(s):\n    near = -s.distance\n\n    return {\n        "final": near,\n    }\n'
seeded = settings(derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow])


def fenced(code, label="python", mark="```"):
    return f"{mark}{label}\n{code}{mark}\n"


def terms_of(code):
    flags, points = np.array([True, False]), np.ones((2, 2))
    s = SimpleNamespace(
        distance=np.ones(2), success=flags, terminated=flags, position=points, pit=points, action=points
    )
    scope = {"np": np}
    exec(code, scope)
    arguments = (s, s, SimpleNamespace(**scope.get("MEMORY", {})))
    return list(scope["reward"](*arguments[: scope["reward"].__code__.co_argcount]))


@pytest.mark.parametrize("name", EXPECTED)
def test_each_stress_case_gives_the_meant_answer(name):
    code = extract_code((CASES / f"{name}.md").read_bytes().decode())
    assert ([] if code is None else terms_of(code)) == EXPECTED[name]["terms"]


AWKWARD = {
    "only code": FINAL,
    "quoted": "".join(f"> {line}\n" for line in fenced(FINAL).splitlines()),
    "indented fence": "Code:\n\n" + textwrap.indent(fenced(FINAL), "    "),
    "fence on a list mark": "1. " + textwrap.indent(fenced(FINAL), "   ").lstrip(),
    "code outside its list": f"1. Code:\n   ```python\n{FINAL}   ```\nDone.",
    "glued fences": f"Here: ```python\n{FINAL.rstrip()}```\nDone.",
    "inside tags": f"<answer>\n{fenced(FINAL)}</answer>",
    "odd label": fenced(FINAL, "Python title=reward.py"),
    "wrong label": fenced(FINAL, "text"),
    "no closing fence": f"```python\n{FINAL}",
    "no opening fence": f"{FINAL}```\nDone.",
    "doubled closing fence": fenced(FINAL) + "```\n",
    "fence left open while thinking": f"<think>\n```python\n{DRAFT}</think>\n{fenced(FINAL)}",
    "thinking afterwards": f"{fenced(FINAL)}<thinking>\n{fenced(DRAFT)}</thinking>",
    "bracketed thinking": f"[THINK]Hmm.[/THINK]{fenced(FINAL)}[THINK]\n{fenced(DRAFT)}[/THINK]",
    "tag mentioned": f"I used no `<think>` section.\n{fenced(FINAL)}",
    "signature quoted": fenced(FINAL) + "It is called as:\n" + fenced("def reward(s, prev):\n"),
    "excerpt quoted": fenced(FINAL) + "Note:\n" + fenced("def reward(s):\n    ...\n    return terms\n"),
    "formula afterwards": fenced(FINAL) + "So:\n" + fenced("reward = near + far\n", ""),
    "test afterwards": fenced(FINAL) + fenced("def test_reward():\n    assert reward(s)\n"),
    "main guard": fenced(FINAL + '\nif __name__ == "__main__":\n    print(reward(None))\n'),
    "cut in a shell block": fenced(FINAL) + "Run:\n```bash\nrewardsmith che",
    "bare after a fenced draft": f"{fenced(DRAFT)}Better:\n\n{FINAL}\n## Why\nfinal = the distance, negated.",
}


@pytest.mark.parametrize("name", AWKWARD)
def test_the_answer_is_found_in_awkward_formats(name):
    assert extract_code(AWKWARD[name]) == FINAL


@pytest.mark.parametrize("inside", ["# no </think> here", "'<think>'", '"""\n    ```\n    x\n    ```\n    """'])
def test_markup_inside_code_is_left_alone(inside):
    code = f"def reward(s):\n    {inside}\n    return 1\n"
    assert extract_code(fenced(code)) == code


@pytest.mark.parametrize("code", ["def reward(s)\n    return (1\n", "def compute(s):\n    return 1\n"])
def test_faulty_code_is_returned_for_repair(code):
    assert extract_code(fenced(code) + "Try:\n" + fenced("print(1)\n")) == code


def test_a_faulty_final_answer_beats_a_sound_draft():
    broken = "def reward(s):\n    return {]\n"
    assert extract_code(fenced(DRAFT) + "Better:\n" + fenced(broken)) == broken


def test_only_the_helpers_that_are_needed_are_gathered():
    before = "GAIN = 1\nUNUSED = 2\nMEMORY = {'best': 0}\nW = {}\nW['a'] = GAIN\n" + DRAFT
    answer = "def reward(s, prev, mem):\n    return {'final': scaled(mem.best)}\n"
    after = "def scaled(x):\n    return W['a'] * x\n"
    code = extract_code("Then:\n".join(map(fenced, [before, answer, after])))
    assert terms_of(code) == ["final"]
    assert "UNUSED" not in code and "draft" not in code


def test_another_entry_point_can_be_asked_for():
    wanted = "def success(s):\n    return s.distance < 0.1\n"
    assert extract_code(fenced(wanted) + fenced(DRAFT), entry="success") == wanted


@pytest.mark.parametrize("label", ["python", ""])
def test_a_draft_never_stands_in_for_an_answer_cut_at_any_point(label):
    for length in range(len(FINAL.rstrip())):
        assert extract_code(f"{fenced(DRAFT)}Better:\n\n```{label}\n{FINAL[:length]}") is None


@pytest.mark.parametrize(
    ("reply", "idea"),
    [
        ("<think>Hmm.</think>\n## Plan\nPay for\nprogress.\n\nMore.", "Pay for progress."),
        ("1. **Idea.** Pay.\n2. **Code.**", "Idea. Pay."),
        ("It uses:\n\n- **Speed.**  Pay it.\n- A wave.\n\nMore.", "It uses: Speed. Pay it. A wave."),
        ("Here it is:\n\n" + fenced(FINAL) + "Afterwards.", "Here it is:"),
        ("Pay.\n- A wave.", "Pay."),
        (fenced(FINAL) + "Afterwards.", "Afterwards."),
        ("Pay \x1b[1mit.", "Pay [1mit."),
        (FINAL, ""),
        ("<think>Hmm", ""),
    ],
)
def test_the_idea_is_the_first_prose(reply, idea):
    assert extract_idea(reply) == idea


def test_a_long_idea_is_cut_between_words():
    assert extract_idea("word " * 100).endswith(" word...")


prose = st.lists(st.sampled_from(["Pay for progress.", "", "## Notes", "- a point", "Call `reward(s)`."]), max_size=4)
fragments = st.sampled_from(
    [
        "```",
        "```python",
        "~~~",
        "<think>",
        "</think>",
        "\n",
        "\r",
        "    ",
        "- ",
        "> ",
        "\0",
        "\f",
        "x = (",
        DRAFT,
        FINAL,
    ]
)


@seeded
@given(prose, prose, st.sampled_from(["```", "````", "~~~"]), st.sampled_from(["\n", "\r\n"]), st.booleans())
def test_the_answer_survives_any_dressing(before, after, mark, line_end, thinks):
    draft = f"<think>\n{fenced(DRAFT)}</think>" if thinks else fenced(DRAFT)
    reply = "\n".join([draft, *before, fenced(FINAL, mark=mark), *after])
    assert extract_code(reply.replace("\n", line_end)) == FINAL


@seeded
@given(st.lists(fragments | st.text(max_size=5), max_size=25).map("".join))
def test_any_text_gives_code_or_none_and_a_short_line(reply):
    code, idea = extract_code(reply), extract_idea(reply)
    assert code is None or "def" in code
    assert len(idea) <= 300 and idea.isprintable()


@pytest.mark.parametrize("expression", ["(" * 5_000 + ")" * 5_000, "-" * 20_000 + "1", "1" + "+1" * 20_000], ids=len)
def test_deep_nesting_is_handed_on_without_a_crash(expression):
    code = f"def reward(s):\n    return {expression}\n"
    assert extract_code(fenced(code)) == code


def test_a_long_chain_of_helpers_is_gathered():
    chain = "".join(fenced(f"A{index + 1} = A{index}\n") for index in range(1_500))
    code = extract_code(fenced("A0 = 1\n") + chain + fenced("def reward(s):\n    return A1500\n"))
    assert len(ast.parse(code).body) == 1_502


@pytest.mark.parametrize(
    "piece",
    ["`", "<think>", "</think>x", "> ```\na\n", "- ", "- a\n", "[a]: (\n", " ", "a,", "a:", "x = 1\n#\n", "def f(\n"],
)
def test_hostile_replies_are_read_quickly(piece):
    reply = piece * (60_000 // len(piece)) + "x"
    started = time.process_time()
    extract_code(reply), extract_idea(reply)
    assert time.process_time() - started < 10
