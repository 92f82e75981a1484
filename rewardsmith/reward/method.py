"""The code that a method puts round a reward's own: the same text runs in training and ends an export's reward.py."""

import ast
import inspect
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from . import method_terms
from .editing import standalone
from .program import MAX_TERMS
from .source import parse_python

LEARNED_ARRAYS = "learned.npz"
# The reward models that weigh the designed terms, each with the weight that a term starts from.
START_WEIGHTS = {"redistribution": 0.0, "alignment": 1.0}


class _Step(NamedTuple):
    """An expression, and the entries of MEMORY that it needs."""

    code: str
    memory: str = ""


_DONE = "(s.terminated | s.truncated)"
# A term that is paid for being in a state. `{stay}` lets a success that ends the episode earn as if it had stayed.
_LABELLED_STATE = _Step("state_value(features(s), LEARNED){stay}")
# By `parts.reward_model`, `parts.imitation`, `parts.combiner` and `parts.novelty`.
_REWARD_MODELS = {
    "relatedness": _Step(
        "relatedness_gain(s.action, s.step, {gamma}, LEARNED, mem)",
        '"action_sums": np.zeros(len(LEARNED["model_0"]) - 1)',
    ),
    "events": _Step(
        "event_bonus(events(features(s), features(prev), LEARNED), LEARNED, mem)",
        '"event_counts": np.zeros(len(LEARNED["event_labels"]))',
    ),
    "verdicts": _Step(f"{_DONE} * state_value(episode_end(features(s), s.step / {{horizon}}, LEARNED), LEARNED)"),
    "preferences": _LABELLED_STATE,
    "frames": _LABELLED_STATE,
}
_IMITATIONS = {
    "transport": _Step(
        f"transport(features(s), s.step, {_DONE}, LEARNED, mem)",
        '"transport_path": np.zeros(LEARNED["demonstrations"].shape[1:]), '
        '"transport_nearest": np.zeros(LEARNED["demonstrations"].shape[:2])',
    ),
    "stages": _Step("stage_likeness(features(s), LEARNED){stay}"),
    "likelihood": _Step("likelihood(features(s), features(prev), LEARNED){stay}"),
}
BLENDS = {
    "gate": _Step("gate(terms, mem)", f'"gate_earned": np.zeros({MAX_TERMS})'),
    "product": _Step("product(terms)"),
    "potential": _Step(
        "potential(terms, {gamma}, s.step == 1, s.terminated, mem)", f'"potentials": np.zeros({MAX_TERMS})'
    ),
}
_NOVELTIES = {
    "rnd": _Step("rnd(features(s), LEARNED)"),
    "re3": _Step("re3(features(s), LEARNED)"),
    "e3b": _Step("e3b(features(s), LEARNED, mem)", '"e3b_inverse": 10 * np.eye(LEARNED["encoder"].shape[1])'),
}


@dataclass(frozen=True)
class Method:
    """The keys of `[parts]` that change what is paid, and what they need to know of the task.

    `features` are the fields that learned terms read. The `weights` are those of the reward model's term, imitation's
    and novelty's.
    """

    gamma: float
    horizon: int
    has_success: bool
    blend: str = "none"
    reward_model: str = "none"
    imitation: str = "none"
    novelty: str = "none"
    features: tuple[str, ...] = ()
    weights: tuple[float, ...] = (1.0, 1.0, 1.0)

    @property
    def learns(self) -> bool:
        return {self.reward_model, self.imitation, self.novelty} != {"none"}

    def code(self, arguments: str = "s, prev, mem", fitted: Mapping[str, float] | None = None) -> tuple[str, str]:
        """The entries that it adds to MEMORY, and its functions. Those call `designed_reward(arguments)`.

        `fitted` are the weights of the terms once they are frozen.
        """
        body, memory, head = (
            [f"terms = named_terms(designed_reward({arguments}), len(s.step))"],
            list[str](),
            list[str](),
        )
        if (start := START_WEIGHTS.get(self.reward_model)) is not None:
            body += ['terms["per_step"] = np.ones(len(s.step))'] * (self.reward_model == "redistribution")
            if fitted is None:
                body.append('WEIGHTS = dict(zip(LEARNED["term_names"], LEARNED["term_weights"]))')
            else:
                entries = "".join(f"    {name!r}: {weight!r},\n" for name, weight in fitted.items())
                head.append(f"# Fitted in training.\nWEIGHTS = {{\n{entries}}}")
            body.append(f"terms = {{name: WEIGHTS.get(name, {start}) * value for name, value in terms.items()}}")
        if self.has_success and (self.blend in ("gate", "potential") or self.reward_model == "alignment"):
            body.append("terms = with_outcome(terms, s.success)")
        steps = (
            ('terms["learned"] = {0} * ', _REWARD_MODELS.get(self.reward_model)),
            ('terms["imitation"] = {1} * ', _IMITATIONS.get(self.imitation)),
            ("terms = ", BLENDS.get(self.blend)),
            ('terms["novelty"] = {2} * ', _NOVELTIES.get(self.novelty)),
        )
        span = round(min(self.horizon, 1 / max(1 - self.gamma, 1e-9)))
        stay = f" * np.where(s.terminated & s.success, {span}, 1)" * self.has_success
        for target, step in steps:
            if step:
                line = (target + step.code).format(*self.weights, gamma=self.gamma, horizon=self.horizon, stay=stay)
                body, memory = [*body, line], [*memory, step.memory]
        if self.learns and (fitted is None or any("features(" in line for line in body)):
            fields = ", ".join(f"s.{name}" for name in self.features)
            head.append(f"def features(s):\n    return scaled([{fields}], LEARNED)")
        function = "\n    ".join(["def reward(s, prev, mem):", *body, "return terms"])
        return ", ".join(filter(None, memory)), "\n\n\n".join([*head, function])

    def exported(self, source: str, learned: Mapping[str, Any]) -> str:
        """The reward `source` with all that the method adds, as one module. It may read `LEARNED_ARRAYS` beside it."""
        designed = standalone(source)
        taken = _top_level_names(tree := parse_python(designed))
        fitted = dict(zip(learned.get("term_names", ()), learned.get("term_weights", ()), strict=True))
        memory, functions = self.code(_arguments(tree), fitted)
        head = ["designed_reward = reward"]
        if "LEARNED" in functions:
            loading = f'LEARNED = dict(np.load(Path(__file__).with_name("{LEARNED_ARRAYS}")))  # as training left them'
            head = ["from pathlib import Path\n", *head, loading]
        head += [f"MEMORY = {{{'**MEMORY, ' * ('MEMORY' in taken)}{memory}}}"] if memory else []
        head = ["import numpy as np\n"] * ("import numpy as np" not in designed) + head
        added = "\n\n\n".join(["\n".join(head), *_functions_used(functions), functions])
        for name in (_top_level_names(parse_python(added)) & taken) - {"reward", "MEMORY", "np", "Path"}:
            added = re.sub(rf'(?<![\w."`]){name}\b(?=[(\[.,)]| =)', f"{name}_of_method", added)
        return f"{designed.rstrip()}\n\n\n# What the method adds to the reward above.\n{added}\n"


def _functions_used(code: str) -> list[str]:
    """The text of those of `method_terms` that `code` calls, and that they call, without their annotations."""
    texts = {name: inspect.getsource(each) for name, each in inspect.getmembers(method_terms, inspect.isfunction)}
    used: list[str] = []
    for text in (queue := [code]):
        found = [name for name in texts if name not in used and re.search(rf"\b{name}\(", text)]
        used += found
        queue += [texts[name] for name in found]

    def plain(header: re.Match[str]) -> str:
        return f"def {header[1]}({', '.join(re.findall(r'(?:^|, )([a-z_]+):', header[2]))}):"

    return [re.sub(r"def (\w+)\((.*)\) -> .*:", plain, texts[name]).rstrip() for name in reversed(used)]


def _top_level_names(tree: ast.Module) -> set[str]:
    names = {node.name for node in tree.body if isinstance(node, ast.FunctionDef)}
    others = (each for node in tree.body if not isinstance(node, ast.FunctionDef) for each in ast.walk(node))
    return names | {node.id for node in others if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}


def _arguments(tree: ast.Module) -> str:
    """Those that the module's `reward` takes, as `Program` counts them."""
    usual = ["s", "prev", "mem"]
    for node in reversed(tree.body):
        match node:
            case ast.FunctionDef("reward", given) | ast.Assign([ast.Name("reward")], ast.Lambda(given)):
                names = [each.arg for each in (*given.posonlyargs, *given.args)]
                needed = len(names) - len(given.defaults)
                count = needed + sum(own == name for own, name in zip(names[needed:], usual[needed:], strict=False))
                return ", ".join(usual if given.vararg else usual[:count])
    return ", ".join(usual)
