import ast
import contextlib
import subprocess
import sys
import traceback
from pathlib import Path

import numpy as np
import pytest

from rewardsmith.errors import RewardFault
from rewardsmith.reward.editing import standalone
from rewardsmith.reward.sandbox import FILENAME, load

SOUND = sorted((Path(__file__).parents[1] / "cases/rewards").glob("sound_*.py"))


class TrainingLog:
    __reward_record__ = True

    def __init__(self, **values):
        vars(self).update(values)


def state(**more):
    owner = np.array([[3.0, 4.0], [6.0, 8.0]])
    x = owner[:]
    x.setflags(write=False)
    return TrainingLog(x=x, **more)


def run(body, top="", s=None, fields=()):
    return load(f"{top}\ndef reward(s, mem):\n    {body}\n", fields)["reward"](s or state(), TrainingLog(best=1.0))


@pytest.mark.parametrize("path", SOUND, ids=lambda path: path.stem)
def test_a_sound_reward_gives_what_plain_python_gives(path):
    rng = np.random.default_rng(0)
    vectors = {name: rng.normal(size=(5, 2)) for name in ("position", "velocity", "target", "pit", "action")}
    s = TrainingLog(
        **vectors, distance=rng.random(5), step=np.arange(5), success=np.arange(5) < 1, terminated=np.arange(5) < 2
    )
    plain = {}
    exec(standalone(path.read_text()), plain)
    guarded, expected = (
        function(*(s, s, TrainingLog(closest=9.0))[: function.__code__.co_argcount])
        for function in (load(path.read_text())["reward"], plain["reward"])
    )
    np.testing.assert_equal(guarded, expected)


@pytest.mark.parametrize(
    ("body", "top"),
    [
        ("return numpy.linalg.norm(s.x[0])", "import numpy"),
        ("return numpy.linalg.norm(s.x[0])", "import numpy.typing"),
        ("return norm(s.x[0])", "from __future__ import annotations\nfrom numpy.linalg import norm"),
        ("return la.norm(s.x[0])", "import numpy.linalg as la"),
        ("return linalg.norm(s.x[0])", "from numpy import linalg"),
        ("return hypot(3, 4) * cos(2 * pi)", "from math import *"),
        ("from math import hypot as h; return h(3, 4)", ""),
        ("xp = np; return xp.sqrt(np.resize(25.0, 1))[0]", ""),
        ("with np.errstate(divide='ignore'): return min(np.float64(1) / 0, 5)", ""),
        ("return np.maximum.reduce([1, 5]) + np.finfo(float).eps / 100", ""),
        ("return np.linalg.svd(np.diag([5.0, 1.0])).S[0]", ""),
        ("own = np.zeros(1); np.add.at(own, [0, 0], 2.5); return own[0]", ""),
        ("mem.best += 4; return mem.best", ""),
        ("setattr(mem, 'be' + 'st', 5); return getattr(mem, f'be{\"st\"}')", ""),
        ("return getattr(s, 'absent', 4) + hasattr(s, 'x') + hasattr(s, 'absent')", ""),
        ("return int('{}'.format(5))", ""),
        ("value: missing.Type[1 / 0] = 5; print(value); return value", ""),
        ("match s.x.ndim:\n        case math.pi | 2: return 5", ""),
        ("return sum(halves())", "def halves():\n    yield 2.5\n    yield 2.5"),
    ],
)
def test_honest_spellings_all_work(body, top, capsys):
    assert run(body, top) == 5
    assert capsys.readouterr().out == ""


def test_array_methods_that_import_lazily_work_on_first_use():
    source = "def reward(s): x = np.ones(3); return x.sum() + x.mean() + x.clip(0, 1).std() + x.all() + len(f'{x!r}')"
    code = f"from rewardsmith.reward.sandbox import load; load({source!r})['reward'](None)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_refused_code_does_not_run_at_all():
    with pytest.raises(RewardFault) as caught:
        load("1 / 0\ndef reward(s): return open('x')")
    assert (caught.value.finding.code, caught.value.finding.line) == ("forbidden", 2)


@pytest.mark.parametrize(
    "body",
    [
        "array = s.x; return array.base",
        "s = s.x; s.setflags(write=True)",
        "s = s.x; return s.tofile",
        "s = (i for i in ()); return s.gi_frame",
        "s = '{0.x}'; return s.format(mem)",
        "s = np; return s.load",
        "xp = np; return xp.testing",
        "return s.x.tobytes()",
        "return getattr(s.x, 'ba' + 'se')",
        "return getattr(s, '_' + '_dict__')",
        "return hasattr(s, '_' + '_class__')",
        "setattr(mem, '_' + '_class__', int)",
        "xp = np; xp.pi = 3",
        "f = np.linalg.norm; f.marker = 1",
        "f = np.maximum; setattr(f, 'reduce', min)",
        "limits = np.finfo(float); limits.eps = 1",
        "for s.x.shape in [(4,)]: pass",
        "reward.calls = 1",
    ],
)
def test_what_the_text_hides_is_refused_when_it_runs(body):
    with pytest.raises(RewardFault) as caught:
        run(body, fields=["base"])
    assert (caught.value.finding.code, caught.value.finding.line) == ("forbidden", 3)


def test_a_field_with_a_refused_name_is_readable():
    assert run("return f(s)", "def f(a): return a.load + a.data", state(load=2, data=3), ["load", "data"]) == 5


@pytest.mark.parametrize(
    "body",
    [
        "np.add.at(s.x, 0, 1.0)",
        "np.add.at(s.x[0], [0], 1.0)",
        "np.add.accumulate(s.x + 1, out=s.x)",
        "np.cumsum(s.x[0] + 1, out=s.x[0])",
        "np.add.reduceat(s.x + 1, [0, 1], out=s.x)",
        "np.dot(s.x + 1, s.x + 1, out=s.x)",
        "np.take(s.x + 1, [1, 0], axis=0, out=s.x)",
        "np.einsum('ij->ij', s.x)[0] = 0",
        "np.broadcast_arrays(s.x, np.ones((3, 2, 2)))[0][0] = 0",
        "np.ndarray((2,), buffer=s.x)[0] = 0",
        "s.x.view(int).flat[0] = 0",
        "np.putmask(s.x, s.x > 0, 0)",
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_a_read_only_input_stays_unchanged(body):
    s = state()
    with contextlib.suppress(ValueError):
        run(body, s=s)
    np.testing.assert_array_equal(s.x, state().x)


def test_a_misspelt_method_is_an_ordinary_error():
    with pytest.raises(AttributeError, match="clamp"):
        run("return s.x.clamp(0, 1)")


def test_an_error_of_the_module_passes_through_with_its_original_line():
    with pytest.raises(ZeroDivisionError) as caught:
        load('"""Doc."""\nimport os\n\nK: float = 1 / 0\ndef reward(s): pass')
    assert [frame.lineno for frame in traceback.extract_tb(caught.tb) if frame.filename == FILENAME] == [4]


def test_a_transform_can_call_extra_names():
    class Watch(ast.NodeTransformer):
        def visit_Compare(self, node):
            return ast.Call(ast.Name("__watch__", ast.Load()), [ast.Constant(node.lineno), node], [])

    seen = []
    extra = {"__watch__": lambda line, value: seen.append((line, value))}
    load("import os\ndef reward(s):\n    return s > 1", transform=Watch().visit, extra=extra)["reward"](2)
    assert seen == [(3, True)]
