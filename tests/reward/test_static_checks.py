import re
import string
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rewardsmith.reward import allowlist
from rewardsmith.reward.static_checks import vet

ROOT = Path(__file__).parents[2]
CASES = ROOT / "tests/cases/rewards"
EXPECTED = tomllib.loads((CASES / "expected.toml").read_text())
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)


def reward(body, top=""):
    return f"{top}\ndef reward(s, prev, mem):\n    {body}\n"


def codes(source, **options):
    return [finding.code for finding in vet(source, **options)]


@pytest.mark.parametrize("name", EXPECTED)
def test_a_stress_case_is_refused_only_if_its_text_shows_the_fault(name):
    visible = name.startswith(("syntax", "forbidden", "contract_entry"))
    assert codes((CASES / f"{name}.py").read_text()) == (EXPECTED[name]["any_of"] if visible else [])


@pytest.mark.parametrize(
    ("body", "top"),
    [
        ("return os.getcwd()", "import os"),
        ("return join('a')", "from os.path import *"),
        ("return np.sum(s.x)", "import jax.numpy as np"),
        ("return sibling.f(s)", "from . import sibling"),
        ("import subprocess; return subprocess.run", ""),
        ("return load('x')", "from numpy import load"),
        ("return load('x')", "from numpy import *"),
        ("return r.rand()", "import numpy.random as r"),
        ("return numpy.random.rand()", "import numpy.random"),
        ("return la.lapack_lite", "from numpy import linalg as la"),
        ("return np.lib.stride_tricks.as_strided(s.x)", ""),
        ("return np.memmap('x')", ""),
        ("np.seterr(all='ignore')", ""),
        ("xp = np; xp.save('x', s.x)", ""),
        ("np.pi = 3", ""),
        ("del math.pi", ""),
        ("np.maximum.reduce = min", ""),
        ("s.x.tofile('x')", ""),
        ("s.x.dump('x')", ""),
        ("return s.x.ctypes", ""),
        ("s.x.setflags(write=True)", ""),
        ("s.x.flags.writeable = True", ""),
        ("s.x.base[0] = 1", ""),
        ("s.x.resize(3)", ""),
        ("return s._arrays", ""),
        ("return f'{s.__class__}'", ""),
        ("return (x for x in ()).gi_frame", ""),
        ("return '{0.__class__}'.format(s)", ""),
        ("return '{0:{1.real}}'.format(s, s)", ""),
        ("return str.format('{0.x}', s)", ""),
        ("return getattr(s, '__class__')", ""),
        ("return getattr(np, 'load')", ""),
        ("return getattr(s.x, 'base')", ""),
        ("return __import__('os')", ""),
        ("return __builtins__", ""),
        ("return 0", "def f(run=eval): pass"),
        ("return 0", "def f(open=open): pass"),
        ("return 0", "class A: pass"),
        ("return 0", "async def f(): pass"),
        ("global COUNT", ""),
        ("try: return 1\n    except Exception: return 0", ""),
        ("match s:\n        case int(real=x): return x", ""),
        *[(f"return {name}(s)", "") for name in ("eval", "exec", "open", "type", "vars", "globals", "compile", "dir")],
    ],
)
def test_a_way_out_is_refused_once_with_its_line_and_a_remedy(body, top):
    (finding,) = vet(reward(body, top))
    assert finding.code == "forbidden"
    assert finding.line and finding.remedy


@pytest.mark.parametrize(
    ("body", "top"),
    [
        ("time = s.step * s.dt; return time", "import time"),
        ("return [field for field in (1, 2)]", "from dataclasses import field"),
        ("type, id, input = 1, 2, 3; return type + id + input", ""),
        ("la = s.x; return la.flatten()", "import numpy.linalg as la"),
        ("x: torch.Tensor = s.x; return x", "import torch"),
        ("return 0", "from typing import Dict\nimport numpy.typing as npt\nA = npt.NDArray\nTerms = Dict[str, A]"),
        ("return 0", "from typing import *\nfrom os import *"),
        ("return 0", "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    from lab import State"),
        ("return 0", "import sys\nif __name__ == '__main__':\n    class S: pass\n    sys.exit(np.random.rand())"),
        ("return s.load + prev.data + mem.base", ""),
        ("return last(mem)", "MEMORY = {'base': 0.0}\ndef last(m): return m.base"),
        ("return {'leg_{}_{n:02d}'.format(1, n=2): 0}", "__all__ = ['reward']"),
        ("return np.resize(s.x, 3)", ""),
        ("return " + " + ".join(["s.x"] * 100), ""),
    ],
)
def test_honest_code_that_looks_suspicious_passes(body, top):
    assert vet(reward(body, top)) == []


def test_a_field_may_have_a_refused_name_without_unlocking_it():
    helper = "def weight(state): return state.load + state.base"
    assert codes(reward("return weight(s)", helper), fields=["load", "base"]) == []
    assert codes(reward("return np.load('x')"), fields=["load"]) == ["forbidden"]
    assert codes(reward("return s.x.base"), fields=["base"]) == ["forbidden"]


@pytest.mark.parametrize(
    ("typo", "meant"),
    [("np.maximun", "np.maximum"), ("np.linalg.nrom", "np.linalg.norm"), ("np.clamp", "np.clip"), ("np.NaN", "np.nan")],
)
def test_a_numpy_typo_gets_the_nearest_name(typo, meant):
    (finding,) = vet(reward(f"return {typo}"))
    assert typo in finding.message
    assert f"`{meant}`" in finding.remedy


@pytest.mark.parametrize(
    ("source", "callable_"),
    [
        ("def reward(s): pass", True),
        ("def reward(s, prev=None, mem=None, scale=2.0, *, k=1): pass", True),
        ("def reward(*args): pass", True),
        ("reward = lambda s: s.x", True),
        ("def shaped(s): pass\nreward = shaped", True),
        ("def reward(): pass", False),
        ("def reward(a, b, c, d): pass", False),
        ("def reward(s, *, scale): pass", False),
        ("def reward(s): pass\nreward = 3", False),
        ("def outer():\n    def reward(s): pass", False),
        ("", False),
    ],
)
def test_the_entry_point_must_take_one_to_three_positional_arguments(source, callable_):
    assert codes(source) == ([] if callable_ else ["contract"])


@pytest.mark.parametrize(
    "source",
    [
        "x = 1\0",
        "x = '\ud800'",
        "return 1",
        "def reward(s, s): pass",
        "x = " + "(" * 5000 + ")" * 5000,
        "x = " + "[" * 190 + "]" * 190,
        "x = " + "{" * 40 + ":",
        "x = " + "-" * 50_000 + "1",
        "x = " + "1+" * 40_000 + "1",
        "x = a" + ".b" * 40_000,
        "x = " + "lambda: " * 10_000 + "1",
        "x = " + "9" * 50_000,
        "#" * (allowlist.MAX_BYTES + 1),
    ],
    ids=lambda source: ascii(source[:10]),
)
def test_monstrous_text_is_refused_quickly(source):
    began = time.process_time()
    assert codes(source) in (["syntax"], ["forbidden"])
    assert time.process_time() - began < 2


def test_many_faults_give_a_short_list_in_line_order():
    lines = [finding.line for finding in vet(reward("return 0", "\n".join(f"np.typo{i}" for i in range(500))))]
    assert lines == list(range(1, 21))


TOKENS = "def reward(s): return import from np s . , ( ) [ ] * = : ; if else lambda x 1 ' \\ as match case with @ \0"


@seeded
@given(
    st.text(string.printable + "é\ufeff")
    | st.lists(st.sampled_from([*TOKENS.split(" "), "\n", "\n    "])).map(" ".join)
)
def test_any_text_gets_findings_and_never_an_exception(source):
    assert set(codes(source)) <= {"syntax", "forbidden", "contract"}


WRAPPERS = ["[{}]", "(lambda: {})", "(lambda a={}: a)", "[i for i in {}]", "dict(a={})", "s.x[{}:]", "({} if s else 0)"]


@seeded
@given(
    st.sampled_from(["open", "np.load", "s.x.tofile", "s.__dict__", "np.random.rand()"]),
    st.lists(st.sampled_from(WRAPPERS), max_size=8),
)
def test_a_refused_expression_is_found_wherever_it_is_nested(expression, wrappers):
    for wrapper in wrappers:
        expression = wrapper.format(expression)
    assert codes(reward(f"return {expression}")) == ["forbidden"]


def test_the_main_process_side_imports_no_numpy():
    modules = "rewardsmith.reward.static_checks, rewardsmith.reward.source, rewardsmith.workers.pool"
    subprocess.run([sys.executable, "-c", f"import sys, {modules}; assert 'numpy' not in sys.modules"], check=True)


def test_the_manual_lists_exactly_what_the_tables_allow():
    page = (ROOT / "docs/reference/allow-list.md").read_text().partition("## Allowed names")[2]
    listed = {title: set(names.split()) for title, names in re.findall(r"^\| ([^|]+) \| `([^`]+)` \|$", page, re.M)}
    assert listed == {
        **{f"`np`: {title.lower()}": names for title, names in allowlist.NUMPY_GROUPS.items()},
        "`np.linalg`": allowlist.MODULES["numpy.linalg"],
        "`math`": allowlist.MODULES["math"],
        "Builtins": allowlist.BUILTINS,
        **{f"On {title.lower()}": names for title, names in allowlist.METHOD_GROUPS.items()},
    }
