"""Prompts for envs with hundreds of fields."""

import random
import re
from dataclasses import replace

import mujoco
import pytest

from rewardsmith.data.description import Description, FieldRange
from rewardsmith.data.metrics import Result
from rewardsmith.designer.drafting import measures_messages
from rewardsmith.designer.llm import first_messages
from rewardsmith.designer.protocol import Brief, Parent
from rewardsmith.envs.mujoco_fields import MujocoFields
from rewardsmith.llm.provider import render
from rewardsmith.prompts import Templates
from rewardsmith.search.parents import first_brief
from rewardsmith.task.field import Field
from rewardsmith.task.settings import FieldSpec, Measure, Task


def words(count, seed):
    rng, found = random.Random(seed), {}
    while len(found) < count:
        found["_".join("".join(rng.choices("abcdefghiklmnoprstuw", k=rng.randint(3, 7))) for _ in "ab")] = None
    return list(found)


def robot(bodies, joints):
    kinds = ["hinge"] * 5 + ["slide", "ball"]
    parts = [
        f'<body name="{body}"><joint name="{joint}" type="{kinds[at % 7]}"/><geom size="0.1"/></body>'
        for at, (body, joint) in enumerate(zip(bodies, joints, strict=True))
    ]
    model = mujoco.MjModel.from_xml_string(f"<mujoco><worldbody>{''.join(parts)}</worldbody></mujoco>")
    return list(MujocoFields(model).fields.values())


NAMES = words(200, 0)
STATES = {
    "numbered": lambda: robot([f"link_{n}" for n in range(200)], [f"j{n:03}" for n in range(200)]),
    "legs": lambda: robot(*[[f"leg{n // 10}_part_{n % 10}" for n in range(200)]] * 2),
    "irregular": lambda: robot(NAMES, [f"{name}_joint" for name in NAMES]),
    "unrelated": lambda: robot(NAMES, words(200, 1)),
    "observed": lambda: [Field(name, "observed", (at % 5 + 1,)) for at, name in enumerate(words(500, 2))],
}


def env_of(fields, goal="Go far.", read=None, /, **task):
    ranges = [FieldRange(f, [-0.123] * (f.shape or [1])[-1], [0.456] * (f.shape or [1])[-1]) for f in fields]
    test, poor = f"s.{read or fields[-1].name} > 1", Result(8, 0.0)
    task = Task(goal, "env.py:make", 100, **{"measure": Measure(test), **task})
    return Description(
        task, ranges, "Box", False, False, {"success": None if task.measure.hidden else test}, poor, poor, []
    )


def expanded(pattern):
    if not (inner := re.search(r"\{([^{}]*)\}", pattern)):
        return {pattern}
    low, dots, high = inner[1].partition("..")
    options = [str(n).zfill(len(low)) for n in range(int(low), int(high) + 1)] if dots else inner[1].split(",")
    return {name for option in options for name in expanded(pattern[: inner.start()] + option + pattern[inner.end() :])}


def names_in(prompt):
    """As a reader would work them out."""
    lists = {letter: names.split() for letter, names in re.findall(r"- (\{[A-Z]\}) is any of: (.*)", prompt)}
    found = set()
    for pattern, rest in re.findall(r"^- `(\S+)` \(N(.*)", prompt, re.MULTILINE):
        if letter := next((letter for letter in lists if letter in pattern), None):
            but, also = (
                set().union(*map(expanded, said[1].split(", ")))
                if (said := re.search(rf"{word} for (.*?)(\. |$)", rest))
                else set()
                for word in ("Not", "Also")
            )
            found |= {pattern.replace(letter, stem) for stem in set().union(*map(expanded, lists[letter])) - but | also}
        else:
            found |= expanded(pattern)
    return found


@pytest.mark.parametrize("state", STATES)
def test_a_first_prompt_names_every_field_and_no_other_in_15_kb(state):
    env = env_of(STATES[state]())
    prompt = render(first_messages(first_brief(env.task, "A success. " * 150), env, Templates()))
    assert len(prompt.encode()) < 15_000
    assert names_in(prompt) == set(env.names)
    unmeasured = replace(env, task=replace(env.task, measure=Measure()))
    assert len(render(measures_messages(unmeasured, Templates())).encode()) < 15_000


def test_the_fields_that_matter_have_lines_of_their_own():
    fields, parent = STATES["numbered"](), Parent("r1c1", "def reward(s):\n    return s.j150_qvel", "It fell.")

    def detailed(**task):
        env = env_of(fields, "Lift link 17 by 0.5 m.", "link_99_pos", fields={"link_40_quat": FieldSpec()}, **task)
        prompt = render(first_messages(Brief("r2c1", 2, 0, "retune", (parent,)), env, Templates()))
        return set(re.findall(r"^- `(\w+)` \(N", prompt, re.MULTILINE))

    assert {"link_0_pos", "link_17_pos", "link_40_quat", "link_99_pos", "j150_qvel"} <= detailed()
    assert "link_5_pos" not in detailed()
    assert "link_99_pos" not in detailed(measure=Measure("s.link_99_pos > 1", hidden=True))


def test_hundreds_of_described_fields_and_labels_fit_too():
    fields = [Field(name, f"how much {name} there is, as the sensor of that name has it") for name in words(400, 3)]
    labelled = Field("obs", shape=(400,), labels=tuple(f"angle_{n}" for n in range(400)))
    env = env_of([labelled, *fields], fields={field.name: FieldSpec(about=field.about) for field in fields})
    prompt = render(first_messages(first_brief(env.task), env, Templates()))
    assert len(prompt.encode()) < 15_000
    assert names_in(prompt) == set(env.names) and "in order: angle_{0..399}" in prompt


@pytest.mark.parametrize("state", STATES)
def test_a_prompt_with_two_parents_fits_by_giving_up_the_end_of_their_feedback(state):
    sections = {"Result": 100, "Diagnoses": 200, "Curves": 400, "Path": 500, "Best": 450, "Worst": 350}
    feedback = "\n\n".join(f"{title}:\n{'x ' * count}" for title, count in sections.items())
    parents = tuple(Parent(id, "def reward(s):\n" + "    x = 0\n" * 120, feedback) for id in ("r1c1", "r1c2"))

    def prompt(fields):
        return render(first_messages(Brief("r2c1", 2, 0, "cross", parents), env_of(fields), Templates()))

    fields = STATES[state]()
    assert len(prompt(fields).encode()) < 15_000 and prompt(fields).count("Diagnoses:") == 2
    assert names_in(prompt(fields)) == {field.name for field in fields}
    assert prompt(fields[:100]).count("Worst:") == 2


def test_a_users_template_may_pick_out_a_field(tmp_path):
    (tmp_path / "env.md.j2").write_text("First: {{ fields[1] }}")
    env = env_of([Field("x"), Field("y")])
    assert "First: `y`" in render(first_messages(first_brief(env.task), env, Templates(tmp_path)))
