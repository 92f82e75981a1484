import re
import tomllib
import typing
from pathlib import Path

import pytest

import rewardsmith
from rewardsmith.critic.checks import SCREENS
from rewardsmith.critic.incentives import INCENTIVE_CHECKS
from rewardsmith.llm.extract import extract_code
from rewardsmith.task.settings import CriticSettings

ROOT = Path(__file__).parents[2]
CASES = ROOT / "tests" / "cases"
INCENTIVES = {"idle-pays", "early-end-pays", "loiter-pays", "farmable", "misranks"}
WARNINGS = INCENTIVES | {"dead-term", "constant-condition", "dominant-term"}
EXAMPLES = re.findall(r"### `([\w-]+)`.*?```python\n(.*?)```", (ROOT / "docs/reference/critic.md").read_text(), re.S)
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
        ("reward = lambda s: s.distanse", "unknown-field"),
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
        "reward = lambda s: -s.distance",
        "def near(s):\n    return -s.distance\nreward = near",
        "def scaled(k):\n    return lambda s: k * s.distance\nreward = scaled(-2.0)",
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


def criticised(folder, critic_of):
    critic = critic_of(folder / "task.toml")
    for name, case in tomllib.loads((folder / "rewards" / "expected.toml").read_text()).items():
        if set(case["any_of"]) <= WARNINGS:
            yield name, set(case["any_of"]), critic((folder / "rewards" / f"{name}.py").read_text())


@pytest.mark.parametrize("folder", [CASES, CASES / "maze", CASES / "mujoco"], ids=["puck", "maze", "mujoco"])
def test_nine_in_ten_flaws_are_found_and_no_sound_reward_is_accused(folder, critic_of):
    missed, flawed = [], 0
    for name, expected, critique in criticised(folder, critic_of):
        codes = {finding.code for finding in critique.findings}
        assert not critique.errors, name
        assert all(finding.line and finding.remedy for finding in critique.findings), name
        if expected:
            flawed += 1
            missed += [] if codes & expected else [name]
        else:
            assert not codes & INCENTIVES and not critique.screened_out, name
    assert len(missed) <= 0.1 * flawed, missed


@pytest.mark.parametrize(
    ("name", "term"),
    [
        ("idle_alive_bonus", "alive"),
        ("loiter_zone", "in_zone"),
        ("farm_one_sided", "progress"),
        ("dead_hinge", "saturation"),
    ],
)
def test_a_warning_blames_the_right_term(name, term, puck_critic):
    assert puck_critic((CASES / "rewards" / f"{name}.py").read_text()).findings[0].term == term


def test_the_evidence_can_be_worked_out_by_hand(puck_critic):
    [finding, *_] = puck_critic("def reward(s):\n    return {'alive': 1.0}").findings
    assert "Doing nothing earns 100;" in finding.message
    earned, steps = re.search(r"finishing earns ([\d.]+?)\. .*succeeded after (\d+) steps", finding.message).groups()
    assert float(earned) == pytest.approx((1 - 0.99 ** int(steps)) / 0.01, rel=0.01)


@pytest.mark.parametrize(("code", "source"), EXAMPLES)
def test_each_example_in_the_manual_gets_its_finding(code, source, puck_critic):
    assert code in [finding.code for finding in puck_critic(source).findings]


def test_each_incentive_check_has_an_example_in_the_manual():
    assert INCENTIVE_CHECKS.keys() <= dict(EXAMPLES).keys()


def test_a_task_file_can_name_exactly_the_screens():
    assert set(typing.get_args(typing.get_type_hints(CriticSettings)["screen"])) == {*SCREENS, "off"}


def test_what_needs_a_success_is_left_open_when_none_was_found(line):
    Path("far.py").write_text("def reward(s, prev):\n    return {'on': s.x - prev.x, 'late': s.x > 50}")
    result = rewardsmith.check(line, "far.py", measure={"success": "s.x > 50"})
    assert result.findings == []
    assert {"loiter-pays", "dead-term", "constant-condition"} <= {entry["code"] for entry in result.not_checked}


def test_a_cached_exploration_is_not_trusted_once_the_env_plays_otherwise(line):
    env = line.with_name("line.py")
    env.write_text("import gear\n" + env.read_text().replace("0.12", "gear.RATIO"))
    Path("mine.py").write_text("def reward(s, prev):\n    return {'on': s.x - prev.x, 'done': s.success}")
    critiques = []
    for ratio in ("0.12", "0.12", "-0.120"):
        Path("gear.py").write_text(f"RATIO = {ratio}")
        critiques.append(rewardsmith.check(line, "mine.py"))
    assert critiques[0] == critiques[1]
    assert "loiter-pays" not in {entry["code"] for entry in critiques[2].not_checked}


def test_starc_ignores_scale_and_shaping_but_not_a_changed_objective(line):
    base = "10.0 * s.success - s.action[:, 0]**2"
    others = {
        "same": f"3 * ({base}) + 20 * (0.99 * s.x * ~s.terminated - prev.x)",
        "changed": "10.0 * s.success - 30 * np.abs(s.x - 0.3)",
        "opposite": f"-({base})",
    }
    for name, expression in {"base": base, **others}.items():
        Path(f"{name}.py").write_text(f"def reward(s, prev):\n    return {expression}")
    same, changed, opposite = (rewardsmith.check(line, "base.py", against=f"{name}.py").against for name in others)
    assert same.distance < 0.01 and 0.3 < changed.distance < 1.9 and opposite.distance == pytest.approx(2)
    assert abs(opposite.disagreements[0]["places"][0] - opposite.disagreements[0]["places"][1]) > 0.8


def test_a_models_review_is_a_warning_beside_the_others(line, replay):
    Path("mine.py").write_text("def reward(s, prev):\n    return {'on': s.x - prev.x, 'done': s.success}")
    objects = rewardsmith.check(line, "mine.py", review=replay("Nothing pays for speed.\n\n**Verdict:** revise"))
    assert objects.ok and [(f.code, f.message) for f in objects.findings] == [
        ("review", "A language model objects: Nothing pays for speed.")
    ]
    assert rewardsmith.check(line, "mine.py", review=replay("I would not revise it.\nVerdict: accept")).findings == []
