"""The reward of a method that designs none: the task's own measure, or no term at all beside those that it learns."""

from ..data.description import Description
from ..errors import InputError
from ..reward.static_checks import vet
from .protocol import Brief, Designer, Draft


class FixedDesigner(Designer):
    def __init__(self, env: Description) -> None:
        self._idea, terms = "The method learns the whole reward.", ""
        if env.task.parts.proposer == "sparse":
            self._idea = "The task's own measure. The method adds the terms that it learns."
            terms = f'"outcome": {"1.0 * s.success" if env.task.measure.success else _score(env)}'
        self._code = f'"""{self._idea}"""\n\n\ndef reward(s, prev):\n    return {{{terms}}}\n'

    def propose(self, brief: Brief) -> Draft:
        return Draft(self._code, self._idea, final=True)


def _score(env: Description) -> str:
    code = env.measures.get("score")
    if not code or "def " in code or vet(f"def reward(s, prev):\n    return ({code}\n)", env.names):
        problem = "The proposer `sparse` pays success, or else a score that is an expression over the visible fields"
        raise InputError("bad-task", f"{problem}, and this task has neither. Give `train` a reward of your own.")
    return f"({code}\n    )" if "\n" in code or "#" in code else code
