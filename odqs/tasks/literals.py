"""Lists, mappings and booleans that were saved as text in a cell."""

import ast
import json
import re
from contextlib import suppress
from typing import Any

_TRUTHS = dict.fromkeys(("true", "yes", "y", "1"), True)
_TRUTHS |= dict.fromkeys(("false", "no", "n", "0"), False)
_ITEM = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|-?\d++(?:\.\d*+)?""")
_ARRAY = re.compile(rf"\[ *+(?:{_ITEM.pattern})(?:\s++(?:{_ITEM.pattern}))++ *+\]")


def unpacked(cell: Any) -> Any:
    """Parse a list or a mapping from JSON, or from the Python that pandas writes to CSV files.

    Any other cell comes back as it is.
    """
    if not (isinstance(cell, str) and (text := cell.strip()).startswith(("[", "{"))):
        return cell
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        # NumPy writes no commas, and Python would read its ['a' 'b'] as ['ab'].
        text = text.replace("}\n {", "}, {")
        value, tight = ast.literal_eval(text), text.replace(" ", "")
        if isinstance(value, list | dict) and repr(value).replace(" ", "") == tight:
            return value
    return cell


def array_items(cell: Any) -> list[Any]:
    """The items of a NumPy array as pandas and `datasets` write it to CSV, ['a' 'b'], or none."""
    if isinstance(cell, str) and _ARRAY.fullmatch(cell.strip()):
        with suppress(ValueError, SyntaxError):
            return [ast.literal_eval(item) for item in _ITEM.findall(cell)]
    return []


def truth_of(cell: object) -> bool | None:
    """Read a cell as a yes or a no, or None if it is neither."""
    return _TRUTHS.get(str(cell).strip().casefold())
