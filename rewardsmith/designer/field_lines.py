"""The lines that tell a model of an env's fields: one for each if they are few, and else patterns for most of them."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import takewhile
from string import ascii_uppercase

from ..data.description import COMMON_FIELDS, Description, FieldRange
from ..data.metrics import number
from ..data.relevance import relevant_fields, root_fields
from ..errors import InputError
from ..prompts import is_visible
from ..task.settings import Task

# A field with more entries than this gets one range for all of them.
MOST_RANGES = 32
# In bytes. The code and feedback that a prompt quotes do not squeeze the list below `SHORT_LIST`.
SHORT_LIST, USUAL_ROOM = 5000, 8000
# Once there are patterns, lines of their own go to the most important fields, and then to others up to this size.
_LEAST_DETAIL, _MOST_DETAIL = 1000, 5000
# Names are left out of the patterns only if these are longer than this, and there is no room.
_LEAST_FOR_PATTERNS = 7000
_MOST_POSITIONS = 40
# So many of the fields that matter go before the root, and before those that fit no pattern.
_FIRST = 24
_LONGEST_LINE = 900
_LEAST_ALIKE = 4
_KEY = "The other fields go by patterns, with the range of them all. `a_{0..2}_{x,y}` is `a_0_x`, `a_0_y` ... `a_2_y`."


def field_lines(env: Description, codes: Sequence[str] = (), room: int = USUAL_ROOM) -> list[str]:
    """In about `room` bytes. The fields that the rewards `codes` read are among those with a line of their own."""
    entries = {entry.field.name: entry for entry in env.fields}
    lines = {name: _bounded_line(entry, env.task) for name, entry in entries.items()}
    room = max(room, SHORT_LIST)
    if size_of(lines.values()) <= room:
        return list(lines.values())
    kinds = _kinds([entry for name, entry in entries.items() if name not in COMMON_FIELDS])
    in_patterns = {entry.field.name for kind in kinds for entry in kind}
    single = [name for name in entries if name not in in_patterns and name not in COMMON_FIELDS]
    # Thresholds are set on positions, so their ranges are of the most use.
    positions = [name for name in entries if name.endswith("pos")]
    relevant = relevant_fields(env, codes)
    wanted = [*relevant[:_FIRST], *root_fields(env), *single, *relevant]
    wanted += positions if len(positions) <= _MOST_POSITIONS else []
    chosen = COMMON_FIELDS & entries.keys()
    room -= size_of([*(lines[name] for name in chosen), _KEY, _also([entries[name] for name in single])])
    for_patterns = max(room - _LEAST_DETAIL, _LEAST_FOR_PATTERNS)
    in_use = size_of(_patterns(kinds, for_patterns))
    # What the user says of a few fields is worth more than the last kilobyte.
    least = max(min(size_of(lines[name] for name in relevant), SHORT_LIST - in_use), _LEAST_DETAIL)
    left = min(max(room - in_use, least), _MOST_DETAIL)
    for name in dict.fromkeys(wanted):
        if size_of([lines[name]]) <= left:
            chosen.add(name)
            left -= size_of([lines[name]])
    rest = _patterns([kind for kind in kinds if any(entry.field.name not in chosen for entry in kind)], for_patterns)
    if unlisted := [entries[name] for name in single if name not in chosen]:
        rest.append(_also(unlisted))
    return [line for name, line in lines.items() if name in chosen] + ([_KEY, *rest] if rest else [])


def _also(entries: Sequence[FieldRange]) -> str:
    return _cut("Also " + ", ".join(f"`{entry.field.name}` {_shape(entry)}" for entry in entries), _MOST_DETAIL)


def size_of(lines: Iterable[str]) -> int:
    """In bytes, as the items of a list."""
    return sum(len(line.encode(errors="replace")) + 3 for line in lines)


def _cut(text: str, most: int) -> str:
    return text if len(text) <= most else text[:most].rpartition(" ")[0] + " ... (there is no room for more)"


def _bounded_line(entry: FieldRange, task: Task) -> str:
    """A vector with hundreds of labels has them in order, and one range."""
    line, field = describe_field(entry, task), entry.field
    if len(line) <= _LONGEST_LINE or field.shape[-1:] != (len(field.labels),) or len(field.labels) <= MOST_RANGES:
        return line
    unlabelled = describe_field(replace(entry, field=replace(field, labels=())), task)
    return _cut(f"{unlabelled}; its entries in order: {', '.join(_runs(field.labels))}", 3 * _LONGEST_LINE)


def _kinds(entries: Sequence[FieldRange]) -> list[list[FieldRange]]:
    """Fields that can share a line: those alike in their last word, meaning and type, or failing that in less."""
    kinds = []
    for loosened in range(3):
        alike: dict[object, list[FieldRange]] = {}
        for entry in entries:
            field = entry.field
            last = field.name.rpartition("_")[2] if "_" in field.name else ""
            likeness = "" if last.isdigit() else last, " ".join(field.about.split()[:4])
            alike.setdefault((likeness[loosened:], field.shape, field.dtype, field.unit, field.labels), []).append(
                entry
            )
        kinds += [kind for kind in alike.values() if len(kind) >= _LEAST_ALIKE]
        entries = [entry for kind in alike.values() if len(kind) < _LEAST_ALIKE for entry in kind]
    return kinds


def _patterns(kinds: Sequence[Sequence[FieldRange]], room: int) -> list[str]:
    """A long list of names, as of a robot's bodies, is given once under a letter."""
    families: dict[str, list[str]] = {}
    lines = []
    for kind in sorted(kinds, key=len, reverse=True):
        before, stems, after = _split([entry.field.name for entry in kind])
        choice, but = _choice(_braced(stems)), ""
        if len(choice) > 80:
            letter = next((key for key, known in families.items() if len({*known} ^ {*stems}) < len(stems) / 2), None)
            letter = letter or ascii_uppercase[len(families) % 26] * (len(families) // 26 + 1)
            known, choice = families.setdefault(letter, stems), f"{{{letter}}}"
            lacking, extra = [s for s in known if s not in stems], [s for s in stems if s not in known]
            but += f". Not for {', '.join(_braced(lacking))}" if lacking else ""
            but += f". Also for {', '.join(_braced(extra))}" if extra else ""
        lines.append(_pooled_line(f"{before}{choice}{after}", kind) + but)
    lists: list[str] = []
    for letter, stems in families.items():
        left = max(room - size_of([*lists, *lines]) - 40, 120)
        lists.append(_cut(f"{{{letter}}} is any of: {' '.join(_braced(stems))}", left))
    return lists + lines


def _pooled_line(pattern: str, kind: Sequence[FieldRange]) -> str:
    field, abouts = kind[0].field, [entry.field.about for entry in kind]
    about = ", ".join(_shared([text.split(", ") for text in abouts])) or " ".join(_shared([t.split() for t in abouts]))
    lows = [min(ends, default=None) for ends in _known(entry.lows for entry in kind)]
    highs = [max(ends, default=None) for ends in _known(entry.highs for entry in kind)]
    return describe_field(FieldRange(replace(field, name=pattern, about=about), lows, highs), Task("", ""))


def _known(rows: Iterable[list[float | None]]) -> Iterator[list[float]]:
    return ([end for end in column if end is not None] for column in zip(*rows, strict=True))


def _split(names: Sequence[str]) -> tuple[str, list[str], str]:
    """The words that all the names begin with, what differs, and the words that they end with."""
    before = "".join(f"{word}_" for word in _shared([name.split("_")[:-1] for name in names]))
    rests = [name.removeprefix(before) for name in names]
    after = "".join(f"_{word}" for word in _shared([rest.split("_")[:0:-1] for rest in rests])[::-1])
    return before, [rest.removesuffix(after) for rest in rests], after


def _shared(lists: Sequence[Sequence[str]]) -> list[str]:
    """What they all begin with."""
    return [column[0] for column in takewhile(lambda column: len(set(column)) == 1, zip(*lists, strict=False))]


def _choice(options: Sequence[str]) -> str:
    return options[0] if len(options) == 1 else f"{{{','.join(options)}}}"


def _braced(names: Sequence[str]) -> list[str]:
    """The same names in fewer letters, as a shell would expand them."""
    for place in range(1, 4):
        names = _runs(sorted(names, key=lambda name: _numbered(name, place)), place)
    return _by_first_word(names)


def _by_first_word(names: Sequence[str]) -> list[str]:
    groups: dict[str, list[str]] = {}
    for name in names:
        word, cut, rest = name.partition("_")
        groups.setdefault(word + cut, []).append(rest)
    return [word + (_choice(_by_first_word(rests)) if len(rests) > 1 else rests[0]) for word, rests in groups.items()]


def _numbered(name: str, place: int) -> tuple[str, str, int, str]:
    """What stands before and after its number at `place` from the end, and that number's value and digits."""
    found = list(re.finditer(r"\{\d+\.\.\d+\}|\d{1,9}", name))[-place:]
    if len(found) < place or not found[0][0].isdigit():
        return name, "", -1, ""
    return name[: found[0].start()], name[found[0].end() :], int(found[0][0]), found[0][0]


def _runs(names: Sequence[str], place: int = 1) -> list[str]:
    """In their order, with each run of numbers as a range, such as `link_{0..9}` or `link_{00..19}`."""
    runs: list[list[tuple[str, str, int, str]]] = []
    for name in names:
        before, after, _, digits = part = _numbered(name, place)
        last = runs[-1][-1] if runs else ("", "", -1, "")
        if digits and last[3] and last[:2] == (before, after) and digits == str(last[2] + 1).zfill(len(last[3])):
            runs[-1].append(part)
        else:
            runs.append([part])
    return [
        first[0] + (f"{{{first[3]}..{others[-1][3]}}}" if others else first[3]) + first[1] for first, *others in runs
    ]


def _shape(entry: FieldRange) -> str:
    shape, kind = entry.field.shape, {"bool": "bool", "int64": "int"}.get(entry.field.dtype, "float")
    return f"({', '.join(map(str, ('N', *shape)))}{'' if shape else ','}) {kind}"


def describe_field(entry: FieldRange, task: Task) -> str:
    field = entry.field
    spec = task.fields.get(field.name)
    parts = [", ".join(filter(None, (field.about, field.unit)))]
    if spec and spec.expr and is_visible(spec.expr, task):
        parts.append(f"equals `{' '.join(spec.expr.split())}`")
    of_entries = bool(field.shape) and len(field.labels) == field.shape[-1]
    if field.labels and not of_entries and (field.dtype != "float64" or not field.shape):
        parts.append("values " + ", ".join(f"{value} = {label}" for value, label in enumerate(field.labels)))
    elif field.labels and not of_entries:
        counts = f"{len(field.labels)} labels for {field.shape[-1]} entries"
        raise InputError("bad-task", f"`fields.{field.name}` has {counts}. Label each entry of its last axis.")
    return f"`{field.name}` {_shape(entry)}: " + "; ".join(filter(None, [*parts, _ranges(entry)]))


def _ranges(entry: FieldRange) -> str:
    field = entry.field
    if field.dtype == "bool":
        return "" if entry.low != entry.high else f"always {'true' if entry.low else 'false'} so far"
    labelled = bool(field.shape) and len(field.labels) == field.shape[-1]
    if not field.shape or (len(entry.lows) > MOST_RANGES and not labelled):
        return _span(entry.low, entry.high)
    names = field.labels if labelled else [""] * len(entry.lows)
    spans = zip(names, entry.lows, entry.highs, strict=True)
    return ", ".join(
        f"[{at}] {name + ' ' if name else ''}{_span(low, high)}" for at, (name, low, high) in enumerate(spans)
    )


def _span(low: float | None, high: float | None) -> str:
    # Rounding error around zero would read as a real, tiny range.
    ends = [number(None if end is None else round(end, 12)) for end in (low, high)]
    return f"always {ends[0]}" if ends[0] == ends[1] else f"{ends[0]} to {ends[1]}"
