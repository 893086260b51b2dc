"""Kept columns: the cells of a row that pass through to the datasets, and that no model sees.

A cell is held as JSON text. That keeps its type, and a number's spelling too, for a column that
turns out to be text: the 1.10 beside a 1.2.3.
"""

import json
import math
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

from odqs.tasks.cells import is_empty
from odqs.tasks.columns import match_columns
from odqs.tasks.csv_rows import CsvCell, RegionalNumber
from odqs.tasks.json_rows import JsonFloat
from odqs.tasks.literals import unpacked
from odqs.tasks.paths import cells_at
from odqs.tasks.row import Row
from odqs.tasks.task import Column, RowError

# No leading zero, plus sign or exponent: 007, +4420 and 12E3 are codes.
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")


def kept_cells(row: Row, names: Sequence[str], renamed: Mapping[str, str]) -> dict[str, str]:
    """The JSON of each of these columns that the row has. An empty cell is null."""
    if not names:
        return {}
    columns = tuple(Column(name, required=False) for name in names)
    renames = tuple((name, renamed[name]) for name in names if name in renamed)
    headers = match_columns(tuple(row.values), columns, renames)
    return {
        name: _json(cell, path)
        for name, header in headers.items()
        for path, cell in cells_at(row.values, header).items()
        if path == header
    }


def _json(value: Any, header: str) -> str:
    if isinstance(value, CsvCell) and not isinstance(value, RegionalNumber):
        if _NUMBER.fullmatch(text := value.strip().lower()) or text in ("true", "false"):
            return text
        value = unpacked(value)
    if is_empty(value) and value != []:
        return "null"
    match value:
        case bytes():
            raise RowError(f'"{header}" holds bytes. Save it as text, or do not keep it.')
        case float() if math.isinf(value):
            raise RowError(f'"{header}" is an infinite number. Write it as text.')
        case JsonFloat():
            return value.spelling
        case Decimal():
            return format(value, "f")
        case str():
            value = value.replace("\r\n", "\n").strip()
    return json.dumps(value, ensure_ascii=False, default=str)
