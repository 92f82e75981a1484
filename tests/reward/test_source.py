import math
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rewardsmith.errors import InputError
from rewardsmith.reward.constants import constants, with_constants
from rewardsmith.reward.editing import standalone
from rewardsmith.reward.source import fingerprint, names_read
from rewardsmith.reward.static_checks import vet

SOUND = sorted((Path(__file__).parents[1] / "cases/rewards").glob("sound_*.py"))
PLAIN = "K = 0.001\ndef reward(s):\n    return {'near': -K * np.abs(s.x) + 1}\n"
TUNABLE = """\
GAIN: float = 2.5  # é, per metre
LABEL = "é"; PENALTY = -3
LOW, HIGH = 0.1, +1e3
FLAG = True
DERIVED = 2 * GAIN
TWICE = 1.0
TWICE += 1.0
lower = 4.0
def reward(s):
    INNER = 1.0
    return GAIN
"""


def imported(source):
    namespace = {}
    exec(compile(source, "reward.py", "exec", dont_inherit=True), namespace)
    return namespace


def test_presentation_does_not_change_the_fingerprint():
    dressed = '''"""Stay near."""
from __future__ import annotations
import os, math
import numpy as np
from typing import Any
K: float = 1e-3  # weight

def reward(s: Any) -> dict:
    """Terms."""
    return {
        "near": (-K * np.abs(s.x)) + 1,
    }
if __name__ == "__main__":
    print(os.getcwd())
'''
    assert fingerprint(dressed) == fingerprint(PLAIN)


@pytest.mark.parametrize(("old", "new"), [("0.001", "0.002"), ("near", "far"), ("+ 1", "+ 1.0"), ("+ 1", "+ True")])
def test_whatever_can_change_behaviour_changes_the_fingerprint(old, new):
    assert fingerprint(PLAIN.replace(old, new)) != fingerprint(PLAIN)


def test_broken_code_still_has_a_fingerprint_and_no_constants():
    broken = ["def (", "def [", "K = 0x" + "f" * 5000, "'\ud800'"]
    assert len({fingerprint(source) for source in broken}) == len(broken)
    assert [constants(source) for source in broken] == [{}] * len(broken)


@pytest.mark.parametrize("path", SOUND, ids=lambda path: path.stem)
def test_a_standalone_reward_imports_and_is_the_same_reward(path):
    source = path.read_text()
    exported = standalone(source)
    assert callable(imported(exported)["reward"])
    assert fingerprint(exported) == fingerprint(source)
    assert standalone(exported) == exported


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_standalone_reward_keeps_comments_and_loses_what_it_cannot_import(newline, capsys):
    source = '''"""Doc."""
import not_installed, numpy.linalg as la
from also_missing import (
    A,
    B,
)
from typing import Dict
Terms = Dict[str, not_installed.Tensor]
# Keep me.
LABEL = "é"; import gone; K = 2

def helper():
    import gone

def reward(s: A, prev: Undefined = None) -> Terms:
    import gone
    print("noise")
    return la.norm(np.array([3, 4])) * math.sqrt(K * K)  # And me.

if __name__ == "__main__":
    not_installed.run()
'''
    exported = standalone(source.replace("\n", newline))
    namespace = imported(exported)
    assert namespace["reward"](None) == 10
    assert namespace["__doc__"] == "Doc."
    assert "# Keep me." in exported and "# And me." in exported
    assert "not_installed" not in exported
    assert capsys.readouterr().out == ""


def test_a_reward_that_needs_nothing_is_exported_unchanged():
    source = "import numpy as np  # arrays\n\n\n" + PLAIN
    assert standalone(source) == source


def test_constants_are_the_upper_case_numbers_that_the_top_level_sets_once():
    assert constants(TUNABLE) == {"GAIN": 2.5, "PENALTY": -3.0, "LOW": 0.1, "HIGH": 1000.0}


def test_changing_constants_touches_nothing_else_and_keeps_whole_numbers_whole():
    changed = with_constants(TUNABLE, {"GAIN": -4, "PENALTY": 7.0, "HIGH": 1000.0})
    assert changed == TUNABLE.replace("2.5", "-4.0").replace("-3", "7")


@pytest.mark.parametrize(("values", "hint"), [({"GAINS": 1.0}, "`GAIN`"), ({"GAIN": math.nan}, "finite")])
def test_an_unknown_or_non_finite_constant_is_refused(values, hint):
    with pytest.raises(InputError, match=hint):
        with_constants(TUNABLE, values)


@settings(derandomize=True, database=None, deadline=None, max_examples=50)
@given(st.dictionaries(st.sampled_from(["GAIN", "PENALTY", "LOW", "HIGH"]), st.floats(-1e300, 1e300)))
def test_constants_that_are_written_are_read_back(values):
    changed = with_constants(TUNABLE, values)
    assert constants(changed) == constants(TUNABLE) | values
    assert vet(changed) == []


@pytest.mark.parametrize(
    ("source", "names"),
    [
        (PLAIN, {"abs", "x"}),
        ("  (s.a < 1)\n & prev.b  # both", {"a", "b"}),
        ("getattr(s, 'a', 0) + hasattr(s, 'b')", {"a", "b"}),
        ("getattr(s, f'{leg}_qpos')", None),
        ("list(map(getattr, [s], ['a']))", None),
        ("s.a +", None),
    ],
)
def test_the_names_read_are_known_unless_one_is_computed(source, names):
    assert names_read(source) == names
