"""Seeded random expressions, as a task's own and as a model's drafts."""

import math
import warnings
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from hypothesis import example, given, settings
from hypothesis import strategies as st

from rewardsmith.envs.measures import Formula
from rewardsmith.errors import InputError
from rewardsmith.reward.program import State
from rewardsmith.task.taskfile import parse_task

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)
SHAPES = {"x": (4,), "y": (4,), "v": (4, 2), "step": (4,)}
RNG = np.random.default_rng(0)
S, PREV = ({name: RNG.normal(size=shape) for name, shape in SHAPES.items()} for _ in range(2))

FORMS = ["({} + {})", "{} * {}", "np.where({} > 0, {}, 0.5)", "np.maximum({},  # the larger\n {})", "abs({} - {})"]
SOUND = st.recursive(
    st.sampled_from(["s.x", "prev.y", "s.v[:, 1]", "np.linalg.norm(prev.v, axis=-1)", "math.pi", "-2"]),
    lambda inner: st.builds(str.format, st.sampled_from(FORMS), inner, inner),
    max_leaves=6,
)
TOKENS = "s prev s.x s.v s.z np .mean() [0] ( ) [ ] , + > and if else lambda: := * None 1 'a' yield # \n ( ) \\"


def evaluated(text, drafted):
    """As a task is read, and its score then computed for all envs. Only the fields that it asks for are given."""
    measure = parse_task({"goal": "Go.", "env": "any", "measure": {"score": text}}, Path(), "The task").measure
    formula = Formula("measure.score", measure.score, None, SHAPES, 4, drafted)
    return formula.scalar(*(State({name: rows[name] for name in {"step", *formula.reads}}) for rows in (S, PREV)))


@seeded
@given(SOUND, st.booleans())
def test_a_sound_expression_gives_each_env_what_it_would_get_alone(text, drafted):
    def alone(env):
        s, prev = (SimpleNamespace(**{name: rows[[env]] for name, rows in state.items()}) for state in (S, PREV))
        return np.ravel(eval(f"({text})", {"np": np, "math": math, "s": s, "prev": prev}))[0]

    np.testing.assert_allclose(evaluated(text, drafted), [alone(env) for env in range(4)])


@settings(seeded, max_examples=400)
@given(st.lists(st.sampled_from(TOKENS.split(" ")), min_size=1, max_size=5).map(" ".join), st.booleans())
@example("s.x ) , ( s.x", False)
@example("( x := 1 )", False)
@example("# only", True)
@example("1 , [ 1 ]", False)
def test_any_text_gives_a_number_for_each_env_or_an_input_error(text, drafted):
    with suppress(InputError), warnings.catch_warnings(action="ignore"):
        value = evaluated(text, drafted)
        assert value.shape == (4,) and value.dtype.kind in "biuf"
