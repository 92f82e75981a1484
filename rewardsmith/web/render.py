"""Rendering templates. Every page extends `base.html.j2`, and carries its styles and scripts within it."""

import base64
import difflib
import hashlib
import re
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path, PureWindowsPath
from typing import Any

import jinja2

from ..data.metrics import counted, measures
from ..runs import figures
from .charts import compact

# The time that a diff takes can grow with the square of its length.
MOST_DIFFED_LINES = 1_000

_TOKEN = re.compile(
    r"(?P<comment>#.*)"
    r'|(?P<string>"""[\s\S]*?(?:"""|\Z)|"[^"\n]*"?|\'[^\'\n]*\'?)'
    r"|(?P<keyword>\b(?:and|as|def|elif|else|for|from|if|import|in|is|lambda|not|or|return|while|None|True|False)\b)"
    r"|(?P<number>\b\d[\d_]*\.?\d*(?:e[-+]?\d+)?)"
)
_DIFF_KINDS = {"+": "added", "-": "removed", "@": "gap", " ": "same"}
UNKNOWN = "\N{EN DASH}"
_HERE = Path(__file__).parent


@dataclass(frozen=True)
class Assets:
    """A page's own CSS and JavaScript, which are all that its content security policy allows."""

    style: str
    script: str

    @classmethod
    def named(cls, *names: str) -> "Assets":
        """The common assets, and then the files `names` in `assets/`."""

        def joined(suffix: str) -> str:
            chosen = [name for name in ("page.css", "page.js", *names) if name.endswith(suffix)]
            return "\n".join((_HERE / "assets" / name).read_text(encoding="utf-8") for name in chosen)

        return cls(joined(".css"), joined(".js"))

    def policy(self, served: bool = False) -> str:
        """An offline page may load nothing at all, and a `served` one only from its own server."""
        sources = "media-src 'self'; connect-src 'self'; frame-ancestors 'none'" if served else "media-src data:"
        ours = f"style-src {_digest(self.style)}; script-src {_digest(self.script)}"
        return f"default-src 'none'; {ours}; img-src data:; {sources}; base-uri 'none'; form-action 'none'"


def render(template: str, **values: Any) -> str:
    return _encodable(_jinja().get_template(template).render(values))


def render_macro(template: str, macro: str, *arguments: Any) -> str:
    """A part of a page."""
    return _encodable(str(getattr(_jinja().get_template(template).module, macro)(*arguments)))


@cache
def _jinja() -> jinja2.Environment:
    jinja = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    jinja.filters.update(whole=_whole, compact=compact, measures=measures, highlight=highlight)
    jinja.filters.update(figure=partial(figures.figure, unknown=UNKNOWN), words=figures.title)
    jinja.filters.update(seeds=partial(counted, noun="seed"), peak=figures.peak_text, peak_note=figures.peak_note)
    jinja.filters.update(length_text=figures.length_text, difference_texts=figures.difference_texts)
    jinja.filters.update(columns=figures.run_columns, value_of=figures.value_of, variants_note=figures.variants_note)
    jinja.filters.update(heading=_heading, guided_note=figures.guided_note, shared_note=figures.shared_note)
    jinja.filters.update(reward_parts_note=figures.reward_parts_note)
    jinja.filters.update(style_names=figures.style_names, without_folders=_without_folders)
    jinja.globals.update(UNREAD=figures.UNREAD.replace("`", ""))
    jinja.tests.update(measured=figures.is_measured)
    return jinja


def _heading(column: str) -> str:
    """A rule's name stays as the user wrote it."""
    return figures.TITLES[column].capitalize() if column in figures.TITLES else column


def _without_folders(model: str) -> str:
    """A replay is stored by its whole path, which a page that is passed on should not tell."""
    return f"replay/{PureWindowsPath(model).name}" if model.startswith("replay/") else model


def _whole(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:,.0f}"


def _encodable(text: str) -> str:
    """A stored record can hold half a surrogate pair, which UTF-8 cannot."""
    return text.encode(errors="replace").decode()


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def highlight(code: str) -> list[tuple[str | None, str]]:
    """`code` cut into (kind, text). Plain text has no kind."""
    found: list[tuple[str | None, str]] = []
    end = 0
    for match in _TOKEN.finditer(code):
        found += [(None, code[end : match.start()]), (match.lastgroup, match[0])]
        end = match.end()
    return [*found, (None, code[end:])]


def diff_lines(parent: str, child: str) -> list[tuple[str, str]]:
    """The changed lines and their context, as (kind, line)."""
    before, after = parent.splitlines(), child.splitlines()
    if max(len(before), len(after)) > MOST_DIFFED_LINES:
        return [("gap", "Too long to compare.")]
    lines = list(difflib.unified_diff(before, after, lineterm="", n=2))[3:]
    return [(_DIFF_KINDS[line[0]], "\N{MIDLINE HORIZONTAL ELLIPSIS}" if line[0] == "@" else line) for line in lines]
