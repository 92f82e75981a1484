"""What `check` says, and how soon: refusals, verdicts, and warnings about the env."""

import json
import re
import tomllib
from dataclasses import asdict, replace
from pathlib import Path

import pytest

import rewardsmith
from rewardsmith.api.check import _verdict
from rewardsmith.api.inputs import resolve
from rewardsmith.cli.check import reward_check
from rewardsmith.critic.dead_code import constant_conditions
from rewardsmith.critic.dry_run import DryRun
from rewardsmith.errors import Finding
from rewardsmith.files import from_json
from rewardsmith.reward.spec import RewardSpec
from rewardsmith.reward.static_checks import text_errors
from rewardsmith.search.jobs import JobClient, temporary_jobs

SOUND = "def reward(s):\n    return s.x\n"
EUREKA = "def compute_reward(a, b):\n    r = torch.exp(-torch.norm(a - b))\n    return r, {'r': r}\n"
WRAPPER = (
    "import gymnasium as gym\nclass Shaped(gym.Wrapper):\n    def __init__(self, env):\n        super().__init__(env)\n"
)


@pytest.mark.parametrize(
    ("source", "codes", "first"),
    [
        ("import os\ndef other(s:\n", ["syntax"], "never closed"),
        (EUREKA, ["contract", "contract", "forbidden"], "only `compute_reward`"),
        ("import torch\n" + EUREKA, ["contract", "contract", "forbidden"], "only `compute_reward`"),
        (WRAPPER, ["contract", "forbidden", "forbidden"], "only the class `Shaped`"),
        ("# to do\n", ["contract"], "no code"),
        (json.dumps({"cells": [{"execution_count": None}]}), ["syntax"], "notebook"),
        (json.dumps({"cells": [{"outputs": "x" * 200_000}]}), ["syntax"], "notebook"),
        (f"Here's the reward you asked for:\n\n```python\n{SOUND}```\n", ["syntax"], "Markdown"),
        (f"```python\n{SOUND}```\n", ["syntax"], "Markdown"),
        ("Reward the car for driving east.\n", ["syntax"], "prose"),
        (f"%%writefile reward.py\n{SOUND}", ["syntax"], "notebook or a console"),
        ('"""Use:\n```\nreward(s)\n```\n"""\ndef reward(s)\n    return 0', ["syntax"], "expected ':'"),
        ("def reward(s):\n    a = dsit\n    return open(a)", ["forbidden", "crash"], "`open`"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_the_most_basic_fault_in_the_text_comes_first(source, codes, first):
    findings = text_errors(source)
    assert [finding.code for finding in findings] == codes and first in findings[0].message


@pytest.mark.parametrize(
    "source",
    [
        "def weight(state):\n    return state.load\ndef reward(s):\n    return weight(s)",
        "def reward(s):\n    if s.dt.max() < 9:\n        return s.x\n    return never",
        "def reward(s):\n    parts = [(last := x) for x in (s.x, s.y)]\n    return last + sum(parts) + LATE\nLATE = 1",
        "def pair(s):\n    return s.x, s.y\nreward = lambda s: pair(s)[0]",
    ],
)
def test_code_that_may_run_in_some_env_is_not_refused_on_sight(source):
    assert text_errors(source) == []


def test_a_fault_in_the_text_is_reported_without_making_the_env(line):
    line.with_name("line.py").write_text("raise RuntimeError('The env was made.')")
    Path("bad.py").write_text(EUREKA)
    Path("sound.py").write_text(SOUND)
    result = rewardsmith.check(line, "bad.py")
    assert (result.ok, result.fields, result.sim, result.baselines["random"].success) == (False, [], None, None)
    assert reward_check(result).endswith("The reward is refused.") and "compute_reward" in result._repr_html_()
    with pytest.raises(rewardsmith.RewardError, match=r"bad\.py cannot be compared\. contract"):
        rewardsmith.check(line, "sound.py", against="bad.py")


def test_unknown_fields_are_reported_by_line_without_a_probe(line, monkeypatch):
    monkeypatch.delattr(JobClient, "probe")
    Path("bad.py").write_text("def reward(s):\n    z = s.zed\n    return s.actoin + s.x")
    first, second = rewardsmith.check(line, "bad.py").findings
    assert (first.code, first.line, second.remedy) == ("unknown-field", 2, "Did you mean `action`?")


def test_nothing_found_is_said_only_when_every_check_decided():
    warning = Finding("farmable", "It pays.", severity="warning")
    undecided = [{"code": code, "reason": "No success."} for code in ("idle-pays", "farmable", "farmable")]
    assert (_verdict([], []), _verdict([warning], [])) == ("Nothing found.", "No errors.")
    assert _verdict([], undecided) == "No fault was found, but these checks could not decide: idle-pays, farmable."
    assert _verdict([warning], undecided[:1]) == "No errors, but this check could not decide: idle-pays."


def test_the_envs_own_reward_gets_a_verdict_that_names_what_is_open_and_each_reason_once(line):
    result = rewardsmith.check(line, "native", critic={"explore_steps": 0})
    for shown in (reward_check(result), result._repr_html_()):
        assert "Nothing found" not in shown and "could not decide" in shown
    reasons = [entry["reason"] for entry in result.not_checked]
    assert reward_check(result).count("Not checked:") == len(set(reasons)) < len(reasons)


def test_a_trace_is_shown_and_stored_but_is_no_part_of_a_findings_text_or_identity(line):
    plain = Finding("farmable", "It pays.", "Charge it.", severity="warning")
    traced = replace(plain, trace=["step 1: left", "step 2: <right>"])
    assert {plain, traced} == {plain} and str(traced) == str(plain)
    assert from_json(Finding, json.loads(json.dumps(asdict(traced)))).trace == traced.trace
    Path("bad.py").write_text("")
    result = replace(rewardsmith.check(line, "bad.py"), findings=[traced])
    assert "  It pays.\n    step 1: left\n    step 2: <right>\n  Charge it." in reward_check(result)
    assert "step 2: &lt;right&gt;" in result._repr_html_()


QUICK = {"critic": {"explore_steps": 1000}, "eval_episodes": 26, "workers": 1}


def test_a_constant_comparison_is_found_on_an_indexed_field_as_on_a_named_one(project):
    project("indexed-condition")
    with resolve("task.toml", QUICK) as resolved, temporary_jobs(resolved.task) as jobs:
        env = jobs.probe(resolved.task)
        for name, lines in {"reward.py": [2], "named.py": [2], "compound.py": [5, 6, 7, 8]}.items():
            found = constant_conditions(DryRun(env, RewardSpec(Path(name).read_text()), jobs.bank.values()))
            assert [finding.line for finding in found] == lines


def test_seeds_that_change_only_what_the_policy_sees_are_not_warned_of(project):
    project("fees-ignored")
    assert rewardsmith.check("task.toml", horizon=20, **QUICK).warnings == []


def test_a_crash_that_truncates_is_named_with_a_rule_that_makes_it_a_true_end(project):
    project("crash-truncates")
    result = rewardsmith.check("task.toml", "reward.py", **QUICK)
    (warning,) = result.warnings
    assert "truncates on a crash" in warning and result.baselines["idle"].endings == {"truncated": 1.0}
    assert not re.search(r"timed out after \d\d? steps", reward_check(result))
    rule = tomllib.loads(re.search(r"`(episode\.end_on = .*?)`", warning)[1])
    mended = rewardsmith.check("task.toml", **rule, **QUICK)
    assert mended.warnings == [] and mended.baselines["idle"].endings == {"terminated": 1.0}
