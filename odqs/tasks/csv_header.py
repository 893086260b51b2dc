"""Where the header of a CSV file is, if a title or comments stand above it."""

import csv
import re
from collections.abc import Iterable

DELIMITERS = ",;\t|"
MAX_LINES_ABOVE = 30

_USUAL_NAME = re.compile(
    r"(?:task.?)?id|question|problem|prompt|request|messages|(?:final.?)?answer|solution"
    r"|reference|tests?|notes|facts",
    re.I,
)
_LABEL = re.compile(r"[^\W\d][\w .()'/-]{0,40}")
_COMMENT = re.compile(rf'"?(?:#+|//)(?![{DELIMITERS}"])')
# No title or header is longer, and the csv module has a limit of its own.
_MAX_CHARS = 10_000


def delimiter_of(line: str) -> str:
    return max(DELIMITERS, key=re.sub('"[^"]*"', "", line).count)


def lines_above_header(lines: Iterable[str]) -> int:
    """How many lines to read past. It is 0 unless the header is plain to find.

    A header is plain if it has two of the usual names. So is a line of nothing but names, where
    each line above it is a comment or a single cell.
    """
    below_title = None
    is_title, is_below_text = True, False
    for index, line in enumerate(lines):
        if _COMMENT.match(line):
            continue
        cells = next(csv.reader([line[:_MAX_CHARS].rstrip()], delimiter=delimiter_of(line)), [])
        filled = [cell.strip().strip('"') for cell in cells if cell.strip()]
        usual = sum(bool(_USUAL_NAME.fullmatch(cell)) for cell in filled)
        if usual > 1 or (usual and is_title and (len(filled) > 1 or not is_below_text)):
            return index
        is_below_text |= bool(filled)
        if is_title and len(filled) > 1:
            is_title = False
            below_title = index if all(map(_LABEL.fullmatch, filled)) else None
    return below_title or 0
