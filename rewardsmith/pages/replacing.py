"""Telling an earlier report, which a new one may replace, from any other file."""

import os
import re
from pathlib import Path

from ..core.errors import InputError, writing_to

# How `frame.html.j2` has opened every report since the first release.
_OPENING = re.compile(
    r'<!doctype html>\s*<html lang="en">\s*<head>\s*<meta charset="utf-8">\s*'
    r'<meta http-equiv="Content-Security-Policy" content="default-src [^"]*; style-src &#39;sha256-[^"]*">\s*'
    r'<meta name="viewport"[^>]*>\s*<link rel="icon" href="data:,">\s*<title>[^<]* \N{MIDDLE DOT} rewardsmith</title>'
)
_OPENING_BYTES = 4096


def require_replaceable(path: Path) -> None:
    with writing_to(path):
        if os.path.lexists(path) and not _is_report(path):
            fault = f"{path} exists and is not a report of ours, so nothing was written"
            raise InputError("not-a-report", f"{fault}. Choose another --out, or move it away.")


def _is_report(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(_OPENING.match(file.read(_OPENING_BYTES).decode(errors="replace")))
