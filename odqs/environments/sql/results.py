"""Compare two results. The sandbox is sent this file's text, so it imports nothing of ours."""

import itertools
from collections import Counter
from typing import Any

# Only columns that hold the same values can stand for each other, so few results come near this.
_MAX_COLUMN_ORDERS = 5_000
EMPTY = "any empty filter would match the reference"


def require_telling(rows: list[tuple[Any, ...]], on_empty_tables: list[tuple[Any, ...]]) -> None:
    """Raise `ValueError` if a query that finds nothing would return the reference's rows."""
    is_lone_nothing = len(rows) == 1 and all(value in (0, None) for value in rows[0])
    if not rows or rows == on_empty_tables or is_lone_nothing:
        raise ValueError(EMPTY)


def require_same(
    found: list[tuple[Any, ...]], expected: list[tuple[Any, ...]], ordered: bool
) -> None:
    """Raise `ValueError` unless the rows agree. Columns may have any names, and any order."""
    if not expected:
        raise ValueError("the reference returns no rows, which any empty query would match")
    if len(found) != len(expected):
        raise ValueError(f"the query returns {len(found)} row(s), not {len(expected)}")
    if len(found[0]) != len(expected[0]):
        raise ValueError(f"the query returns {len(found[0])} column(s), not {len(expected[0])}")

    ours, theirs = _columns(found), _columns(expected)
    values = [Counter(column) for column in ours]
    fitting = [[i for i, held in enumerate(values) if held == Counter(c)] for c in theirs]
    orders = itertools.islice(itertools.product(*fitting), _MAX_COLUMN_ORDERS)
    wanted, reason = list(zip(*theirs, strict=True)), "the query returns other rows"
    for order in itertools.chain([tuple(range(len(ours)))], orders):
        if len(set(order)) < len(order):
            continue
        rows = list(zip(*(ours[i] for i in order), strict=True))
        if Counter(rows) == Counter(wanted):
            if rows == wanted or not ordered:
                return
            reason = "the query returns the right rows in another order"
    raise ValueError(reason)


def _columns(rows: list[tuple[Any, ...]]) -> list[list[Any]]:
    return [[_rounded(value) for value in column] for column in zip(*rows, strict=True)]


def _rounded(value: Any) -> Any:
    """A sum's last digits depend on the order in which it was added up."""
    return float(f"{value:.12g}") if isinstance(value, float) and value % 1 else value
