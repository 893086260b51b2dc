"""Compare two results. The sandbox is sent this file's text, so it imports nothing of ours."""

import itertools
import re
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


def require_covered(found: list[tuple[Any, ...]], expected: list[tuple[Any, ...]]) -> None:
    """HiL-Bench's looser rule: each row holds the values of one of the reference's.

    Order, further columns and repeated rows are overlooked, and numbers count to two decimals.
    """
    for ours, theirs in itertools.product(_with_and_without(found), _with_and_without(expected)):
        wanted, held = Counter(theirs), Counter(ours)
        left = list((held - wanted).elements())
        if len(ours) == len(theirs) and all(_take(left, row) for row in (wanted - held).elements()):
            return
    raise ValueError("the query returns other rows")


def _with_and_without(rows: list[tuple[Any, ...]]) -> list[list[frozenset[tuple[Any, int]]]]:
    """The rows with and without repeats. Each is a set of (value, its nth time in the row)."""

    def values_in(row: tuple[Any, ...]) -> frozenset[tuple[Any, int]]:
        counts = Counter(map(_to_hundredths, row))
        return frozenset((value, n) for value, count in counts.items() for n in range(count))

    return [list(map(values_in, some)) for some in (rows, dict.fromkeys(rows))]


def _take(rows: list[frozenset[Any]], wanted: frozenset[Any]) -> bool:
    if (index := next((i for i, row in enumerate(rows) if wanted <= row), None)) is not None:
        del rows[index]
    return index is not None


def _to_hundredths(value: Any) -> Any:
    """Text that is a number counts as one, unless it is a code such as 007."""
    if isinstance(value, str) and re.fullmatch(r"-?(?!0\d)\d{1,18}(\.\d+)?", value):
        value = float(value) if "." in value else int(value)
    return round(value, 2) if isinstance(value, float) else value


def _columns(rows: list[tuple[Any, ...]]) -> list[list[Any]]:
    return [[_rounded(value) for value in column] for column in zip(*rows, strict=True)]


def _rounded(value: Any) -> Any:
    """A sum's last digits depend on the order in which it was added up."""
    return float(f"{value:.12g}") if isinstance(value, float) and value % 1 else value
