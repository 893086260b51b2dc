"""A row as its source holds it, and the checks that every format shares."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from odqs.core.errors import InputError

# Far above the limit on a task, because rows often carry large columns that are never read.
MAX_ROW_CHARS = 4_000_000

# Files are decoded with "surrogateescape", so that a bad byte can be traced to its line.
_UNDECODED = re.compile("[\udc80-\udcff]")


class Row(NamedTuple):
    """A row of a source. `place` names it in errors, such as `tasks.jsonl, line 7`."""

    place: str
    values: Mapping[str, Any]


def too_large(place: str) -> InputError:
    return InputError(
        f"{place}: no row ends within {MAX_ROW_CHARS:,} characters, the limit for a row. "
        "Look for an unclosed quote, or remove the row or its large columns."
    )


def require_utf8(text: str, place: str) -> None:
    if _UNDECODED.search(text):
        raise InputError(
            f'{place}: not UTF-8 text. Save the file as UTF-8 ("CSV UTF-8" in Excel) or, if it is '
            "gzipped, end its name in .gz."
        )
    if "\0" in text:
        raise InputError(f"{place}: holds a NUL character. Remove it, and save the file as UTF-8.")


def require_distinct(names: Iterable[str], place: str) -> None:
    for name, count in Counter(names).items():
        if name and count > 1:
            raise InputError(f'{place}: {count} columns are named "{name}". Keep one of them.')
