"""Normalise a cell's value, so that it reads alike whichever format or tool saved it."""

import math
import re
from decimal import Decimal
from typing import Any

from odqs.tasks.csv_rows import RegionalNumber
from odqs.tasks.json_rows import JsonFloat
from odqs.tasks.task import RowError

# What pandas and spreadsheets write where a value is missing or a formula failed.
_NO_VALUE = frozenset({"", "NaN", "nan", "#N/A", "#DIV/0!", "#NAME?", "#NUM!", "#REF!", "#VALUE!"})
# Not three zeros: in much of the world 1.000 is a thousand.
_WHOLE_NUMBER = re.compile(r"\s*(-?[0-9]+)\.00?\s*")


def is_empty(value: Any) -> bool:
    if isinstance(value, str):
        return value.strip() in _NO_VALUE
    if isinstance(value, float):
        return math.isnan(value)
    return value is None or value == [] or value == {}


def plain(value: Any) -> Any:
    """A scalar as text, and a list or a mapping as it is. Text keeps its indentation."""
    if isinstance(value, list | dict):
        return value
    text = _text(value)
    whole = _WHOLE_NUMBER.fullmatch(text)
    return whole[1] if whole else text.replace("\r\n", "\n")


def _text(value: Any) -> str:
    match value:
        case RegionalNumber():
            raise RowError(
                f'is "{value[:40]}", and in a file with semicolons either "," or "." may be the '
                "decimal mark. Write numbers as 1500 or 2.5, or save the file with commas."
            )
        case str():
            return str(value)
        case bool():
            return "true" if value else "false"
        case JsonFloat() if "e" not in value.spelling.lower():
            return value.spelling
        case float() if math.isinf(value):
            raise RowError("is an infinite number. Write it as text.")
        case float() | Decimal():
            return format(Decimal(str(value)), "f")
        case bytes():
            raise RowError("holds bytes. Save the column as text.")
        case _:
            return str(value)
