"""Which kinds of task a row would fit, for the message about a missing column."""

from collections.abc import Iterator
from contextlib import contextmanager

from odqs.core.errors import InputError
from odqs.environments import built_in_kinds, find_environment
from odqs.tasks import Row, RowError
from odqs.tasks.columns import MissingColumn, match_columns
from odqs.tasks.layouts import layout_of, rewritten


@contextmanager
def naming_other_kinds(kind: str) -> Iterator[None]:
    """Add to a missing column's message the kinds that the row has the columns for."""
    try:
        yield
    except MissingColumn as error:
        if not (kinds := [other for other in kinds_fitting(error.row) if other != kind]):
            raise
        raise InputError(f"{error} Or set tasks.kind: the file fits {', '.join(kinds)}.") from None


def kinds_fitting(row: Row) -> list[str]:
    """A kind that fits only by aliases counts if no other fits: to some, any answer is a secret."""
    fits = {kind: fit for kind in built_in_kinds() if (fit := _fit(kind, row))}
    return [kind for kind, fit in fits.items() if fit == max(fits.values())]


def _fit(kind: str, row: Row) -> int:
    """0 if the row lacks a column, 2 if it has a required one by its own name, and else 1."""
    environment, values = find_environment(kind), row.values
    # A kind whose columns depend on its options has none here.
    columns = tuple(getattr(environment, "columns", ()))
    try:
        if layout := layout_of(row, environment.layouts, {}):
            if isinstance(cells := rewritten(row, layout), str):
                return 0
            values = {**values, **cells}
        matched = match_columns(tuple(values), columns, ())
    except RowError:
        return 0
    # Some kinds require no more than a question, but can do nothing with that alone.
    if not matched or len(matched) < min(2, len(columns)):
        return 0
    return 1 + any(c.required and matched[c.name].lower() == c.name for c in columns)
