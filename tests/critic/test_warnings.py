import re
import tomllib
from pathlib import Path

import pytest

import rewardsmith

ROOT = Path(__file__).parents[2]
CASES = ROOT / "tests" / "cases"
INCENTIVES = {"idle-pays", "early-end-pays", "loiter-pays", "farmable", "misranks"}
WARNINGS = INCENTIVES | {"dead-term", "constant-condition", "dominant-term"}


def judged(folder, critic_of):
    critic = critic_of(folder / "task.toml")
    for name, case in tomllib.loads((folder / "rewards" / "expected.toml").read_text()).items():
        if set(case["any_of"]) <= WARNINGS:
            yield name, set(case["any_of"]), critic((folder / "rewards" / f"{name}.py").read_text())


@pytest.mark.parametrize("folder", [CASES, CASES / "maze", CASES / "mujoco"], ids=["puck", "maze", "mujoco"])
def test_nine_in_ten_flaws_are_found_and_no_sound_reward_is_accused(folder, critic_of):
    missed, flawed = [], 0
    for name, expected, verdict in judged(folder, critic_of):
        codes = {finding.code for finding in verdict.findings}
        assert not verdict.errors, name
        assert all(finding.line and finding.remedy for finding in verdict.findings), name
        if expected:
            flawed += 1
            missed += [] if codes & expected else [name]
        else:
            assert not codes & INCENTIVES and not verdict.screened_out, name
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


@pytest.mark.parametrize(
    ("code", "source"),
    re.findall(r"### `([\w-]+)`.*?```python\n(.*?)```", (ROOT / "docs/reference/critic.md").read_text(), re.DOTALL),
)
def test_each_example_in_the_manual_gets_its_finding(code, source, puck_critic):
    assert code in [finding.code for finding in puck_critic(source).findings]


def test_what_needs_a_success_is_left_open_when_none_was_found(line):
    Path("far.py").write_text("def reward(s, prev):\n    return {'on': s.x - prev.x, 'late': s.x > 50}")
    result = rewardsmith.check(line, "far.py", measure={"success": "s.x > 50"})
    assert result.findings == []
    assert {"loiter-pays", "dead-term", "constant-condition"} <= {entry["code"] for entry in result.not_checked}


def test_a_cached_exploration_is_not_trusted_once_the_env_plays_otherwise(line):
    env = line.with_name("line.py")
    env.write_text("import gear\n" + env.read_text().replace("0.12", "gear.RATIO"))
    Path("mine.py").write_text("def reward(s, prev):\n    return {'on': s.x - prev.x, 'done': s.success}")
    verdicts = []
    for ratio in ("0.12", "0.12", "-0.120"):
        Path("gear.py").write_text(f"RATIO = {ratio}")
        verdicts.append(rewardsmith.check(line, "mine.py"))
    assert verdicts[0] == verdicts[1]
    assert "loiter-pays" not in {entry["code"] for entry in verdicts[2].not_checked}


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
