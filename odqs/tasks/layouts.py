"""Layouts: how the rows of a public set are recognised, and rewritten as tasks with facts."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from odqs.core.errors import InputError
from odqs.core.log import log
from odqs.tasks.row import Row
from odqs.tasks.task import RowError

Cells: TypeAlias = Mapping[str, Any]


class Layout(NamedTuple):
    """A row is in this layout if it has all of `headers`.

    `rewrite` gives the cells to lay over the row's own, or the reason to pass the row over.
    `request` names the column that becomes the question, if that is not the row's `question`.
    """

    name: str
    headers: tuple[str, ...]
    rewrite: Callable[[Cells], Cells | str]
    request: str = ""


def layout_of(row: Row, layouts: Sequence[Layout], renamed: Mapping[str, str]) -> Layout | None:
    """The first layout that fits, unless the row or `tasks.columns` already says what it would."""
    for layout in layouts:
        if all(header in row.values for header in layout.headers):
            overruled = "facts" in row.values or (layout.request and "question" in renamed)
            return None if overruled else layout
    return None


def laid_out(
    rows: Iterable[Row], layouts: Sequence[Layout], renamed: Mapping[str, str]
) -> Iterator[Row]:
    """The rows, rewritten where a layout fits. Logs each layout, and the rows passed over."""
    seen: set[str] = set()
    passed: Counter[str] = Counter()
    try:
        for row in rows:
            if not isinstance(row, Row) or not (layout := layout_of(row, layouts, renamed)):
                yield row
                continue
            if layout.name not in seen:
                seen.add(layout.name)
                log.info("%s", _announcement(layout))
            try:
                cells = layout.rewrite(row.values)
            except RowError as error:
                raise InputError(f"{row.place}: {error}") from None
            if isinstance(cells, str):
                passed[cells] += 1
            else:
                yield Row(row.place, {**row.values, **cells})
    finally:  # `tasks.limit` ends the reading early.
        if passed:
            reasons = ", ".join(f"{count:,} {reason}" for reason, count in passed.most_common())
            log.warning("%s row(s) were passed over: %s.", f"{passed.total():,}", reasons)


def _announcement(layout: Layout) -> str:
    request = f' The request is from "{layout.request}", unless tasks.columns.question is set.'
    return f"Reading rows of {layout.name} as tasks with facts.{request * bool(layout.request)}"
