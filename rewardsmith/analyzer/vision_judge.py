"""Asking a vision model to rank policies by their contact sheets."""

import hashlib
import io
import re
import string
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from ..errors import InputError
from ..llm.calls import Calls
from ..llm.extract import without_thinking
from ..llm.provider import PICTURE_SIDE, Message, Picture
from ..prompts import Templates

MOST_JUDGED = 12
_BANNER = 36
_AGAIN = "That held no whole ranking. Reply with only the line `Ranking: ...`, which names each of {} once, best first."
_HEADING = re.compile(r"\b(?:ranking|rank order)\b[^\w:\n]*(?:\([^)\n]*\)\W*?)?(?::|$)", re.IGNORECASE | re.MULTILINE)
_NOISE = re.compile(r"[*_`\"'$\[\]{}]|\\text|\([^)\n]*\)|\b(?i:policy|image)\b")
_CHAIN = re.compile(r"\b[A-Z](?:[ \t]*(?:>+|=+|~|≈|≻|,|->|→)[ \t]*[A-Z])+\b")
_LISTED = re.compile(r"^[ \t]*(\d{1,2})[.):][ \t]*([A-Z])\b", re.MULTILINE)


@dataclass(frozen=True)
class Question:
    """`ids` gives the candidate behind each label."""

    message: Message
    ids: dict[str, str]

    def key(self, model: str) -> str:
        """The same for the same question to the same model, which is then not bought twice."""
        digest = hashlib.sha256(f"{model}\n{self.message.text}\n{self.ids}".encode(errors="replace"))
        for image in self.message.images:
            digest.update(image.jpeg)
        return f"judge-{digest.hexdigest()[:10]}"


def pose(goal: str, remarks: Sequence[str], sheets: Mapping[str, Path], templates: Templates) -> Question:
    """Ids and figures stay out of it, and the order says nothing of the candidates' age or rank."""
    shuffled = sorted(sheets, key=lambda id: hashlib.sha256(id.encode() + sheets[id].read_bytes()).digest())
    ids = dict(zip(string.ascii_uppercase, shuffled, strict=False))
    images = tuple(_picture(f"Policy {label}", sheets[id]) for label, id in ids.items())
    text = templates.render("judge.md.j2", goal=goal, remarks=remarks, labels=list(ids))
    return Question(Message("user", text, images), ids)


def ask_for_ranking(calls: Calls, key: str, question: Question, repairs: int) -> tuple[list[list[str]], str]:
    """Candidates in tiers, best first, and the model's reasons."""
    messages, said = [question.message], []
    for attempt in range(repairs + 1):
        reply = calls.reply(f"{key}-a{attempt}", *messages)
        text = (without_thinking(reply.text) or "") if reply else ""
        said.append(text.strip())
        if reply and reply.complete and (tiers := read_ranking(text, list(question.ids))):
            return [[question.ids[label] for label in tier] for tier in tiers], "\n\n".join(filter(None, said))
        messages += [Message("assistant", text), Message("user", _AGAIN.format(", ".join(question.ids)))]
    raise InputError(
        "no-ranking",
        f"The model gave no ranking; its replies are in the run's calls/{key}-a*.reply.md. "
        "Check that it can see images, or name another --model.",
    )


def read_ranking(reply: str, labels: Sequence[str]) -> list[list[str]] | None:
    """The last ranking that names each label once, as tiers of equals."""
    text = _NOISE.sub("", reply.replace("&gt;", ">"))
    headings = list(_HEADING.finditer(text))
    tail = text[headings[-1].end() :] if headings else text
    # Without the heading, "A, B, C" is more likely a mention than an order, and a numbered list a description.
    chains = [chain for chain in _CHAIN.findall(tail) if headings or "," not in chain]
    found = [_tiers(chain) for chain in reversed(chains) if "," not in chain]
    found += [_numbered(tail)] if headings else []
    found += [_tiers(chain) for chain in chains if "," in chain and tail.lstrip().startswith(chain)]
    return next((tiers for tiers in found if sorted(label for tier in tiers for label in tier) == sorted(labels)), None)


def _tiers(chain: str) -> list[list[str]]:
    return [re.findall("[A-Z]", tier) for tier in re.split(">+|≻|→" if ">" in chain else "[,≻→]", chain)]


def _numbered(text: str) -> list[list[str]]:
    places: dict[int, list[str]] = {}
    for place, label in _LISTED.findall(text):
        places.setdefault(int(place), []).append(label)
    return [places[place] for place in sorted(places)]


def _picture(caption: str, sheet: Path) -> Picture:
    """The caption is drawn in as well, since a chat window keeps neither the names nor the order of files."""
    try:
        with Image.open(sheet, formats=["JPEG"]) as frames:
            frames.thumbnail((PICTURE_SIDE, PICTURE_SIDE - _BANNER))
            whole = Image.new("RGB", (max(frames.width, 4 * _BANNER), frames.height + _BANNER), "white")
            whole.paste(frames, (0, _BANNER))
    except (OSError, Image.DecompressionBombError):
        raise InputError("corrupt", f"{sheet} is damaged. Delete it to redo it.") from None
    ImageDraw.Draw(whole).text((8, 3), caption, "black", ImageFont.load_default(24))
    whole.save(jpeg := io.BytesIO(), "JPEG", quality=85)
    return Picture(caption, jpeg.getvalue())
