"""Layouts: how the rows of a public set are recognised, and rewritten into a kind's columns."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from odqs.core.log import log
from odqs.tasks.paths import PLUS, joined
from odqs.tasks.row import Row
from odqs.tasks.skipping import BadRow, PassedRow, SkippedRows
from odqs.tasks.task import RowError

Cells: TypeAlias = Mapping[str, Any]


class Layout(NamedTuple):
    """A row is in this layout if it has all of `headers`.

    `rewrite` gives the cells to lay over the row's own, or the reason to pass the row over.
    `request` names the column that becomes the question, if that is not the row's `question`.
    A layout that gives no `facts` holds unless `tasks.columns` names its `column`.
    """

    name: str
    headers: tuple[str, ...]
    rewrite: Callable[[Cells], Cells | str]
    request: str = ""
    facts: bool = True
    column: str = "question"


def in_parts(name: str, *parts: str, beside: str) -> Layout:
    """The layout of a set whose question is in several columns, and that has one more."""

    def rewrite(row: Cells) -> Cells:
        # The other parts are emptied, so that a row that is written out reads the same again.
        return dict.fromkeys(parts, "") | {parts[-1]: joined([row[part] for part in parts])}

    return Layout(name, (*parts, beside), rewrite, PLUS.join(parts), facts=False)


def layout_of(row: Row, layouts: Sequence[Layout], renamed: Mapping[str, str]) -> Layout | None:
    """The first layout that fits, unless the row or `tasks.columns` already says what it would."""
    for layout in layouts:
        if all(header in row.values for header in layout.headers):
            if not layout.facts:
                return None if layout.column in renamed else layout
            overruled = "facts" in row.values or (layout.request and "question" in renamed)
            return None if overruled else layout
    return None


def laid_out(
    rows: Iterable[Row], layouts: Sequence[Layout], renamed: Mapping[str, str], skipped: SkippedRows
) -> Iterator[Row]:
    """The rows, rewritten where a layout fits. Logs each layout that changes one."""
    seen: set[str] = set()
    for row in rows:
        if not isinstance(row, Row) or not (layout := layout_of(row, layouts, renamed)):
            yield row
            continue
        try:
            cells = layout.rewrite(row.values)
        except RowError as error:
            skipped.add(row.place, BadRow(f"{row.place}: {error}"))
            continue
        if cells and layout.name not in seen:
            seen.add(layout.name)
            log.info("%s", _announcement(layout))
        if isinstance(cells, str):
            skipped.add(row.place, PassedRow(f"{row.place}: it is a row {cells}"))
        else:
            yield Row(row.place, {**row.values, **cells})


def _announcement(layout: Layout) -> str:
    request = f' The request is from "{layout.request}", unless tasks.columns.question is set.'
    facts = " as tasks with facts" * layout.facts
    return f"Reading rows of {layout.name}{facts}.{request * bool(layout.request)}"
