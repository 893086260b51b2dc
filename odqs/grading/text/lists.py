"""A list that was saved in a text cell."""

import ast
import json
from contextlib import suppress
from typing import Any


def list_in(cell: str) -> list[Any] | None:
    """From JSON, or from Python's spelling, which pandas and `datasets` write to CSV files."""
    with suppress(ValueError, RecursionError):
        return listed if isinstance(listed := json.loads(cell), list) else None
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        listed = ast.literal_eval(cell.strip())
        # NumPy writes no commas, and Python would read its ['a' 'b'] as ['ab'].
        if isinstance(listed, list) and repr(listed) == cell.strip():
            return listed
    return None
