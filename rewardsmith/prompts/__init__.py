"""Filling in the prompt templates, or a user's own in their place."""

import difflib
from pathlib import Path
from typing import Any

import jinja2
from jinja2.sandbox import SandboxedEnvironment

from ..data.metrics import listed, measures, number
from ..errors import InputError, suggest
from ..files import read_text
from ..reward.source import may_read
from ..task.settings import Task

_OURS = Path(__file__).parent


class Templates:
    """A `.j2` file in `overrides` replaces ours of the same name, which stays at hand as `default/NAME`."""

    def __init__(self, overrides: Path | None = None) -> None:
        ours = {path.name: read_text(path, "template") for path in _OURS.glob("*.j2")}
        sources = {**ours, **{f"default/{name}": text for name, text in ours.items()}}
        if overrides is not None:
            theirs = {path.name: read_text(path, "template") for path in overrides.glob("*.j2")}
            if not theirs.keys() & ours.keys():
                hint = suggest(min(theirs, default=""), ours)
                raise InputError("bad-prompts", f"{overrides} holds no template that replaces one of ours. {hint}")
            sources.update(theirs)
        self._jinja = SandboxedEnvironment(
            loader=jinja2.DictLoader(sources), undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
        )
        self._jinja.filters.update(
            number=number, measures=measures, fenced=fenced, diff=diff, quoted=quoted, listed=listed
        )
        self._jinja.tests.update(visible=is_visible)
        for name in sources if overrides else ():
            self._template(name)

    def render(self, name: str, **values: Any) -> str:
        try:
            return self._template(name).render(values).strip()
        except jinja2.TemplateError as error:
            raise InputError("bad-prompts", f"The template {name} failed: {error}.") from None

    def _template(self, name: str) -> jinja2.Template:
        try:
            return self._jinja.get_template(name)
        except jinja2.TemplateSyntaxError as error:
            raise InputError("bad-prompts", f"The template {name}, line {error.lineno}: {error.message}") from None


def is_visible(expression: str, task: Task) -> bool:
    """Whether a prompt may show it, which it may not if that would give away a hidden field."""
    hidden = {name for name, spec in task.fields.items() if spec.hidden}
    return ".py:" in expression or not may_read(f"({expression}\n)", hidden)


def fenced(code: str, language: str = "python") -> str:
    """A Markdown code block that nothing in `code` can close."""
    fence = "```"
    while fence in code:
        fence += "`"
    return f"{fence}{language}\n{code.strip()}\n{fence}"


def diff(old: str, new: str) -> str:
    return "\n".join(list(difflib.unified_diff(old.splitlines(), new.splitlines(), lineterm="", n=1))[2:])


def quoted(text: str) -> str:
    """A Markdown quotation, so that no line of `text` reads as a heading of ours."""
    return "\n".join(f"> {line}".rstrip() for line in text.strip().splitlines())
