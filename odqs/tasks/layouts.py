"""Layouts: how the rows of a public set are recognised, and rewritten into a kind's columns."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

from odqs.core.log import log
from odqs.tasks.cells import is_empty
from odqs.tasks.columns import fold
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


def in_parts(name: str, *parts: str, beside: str, optional: bool = False) -> Layout:
    """The layout of a set whose question is in several columns, and that has one more.

    All but the last part may be empty only if they are `optional`.
    """

    def rewrite(row: Cells) -> Cells:
        # The other parts are emptied, so that a row that is written out with facts reads the same.
        for part in parts[-1:] if optional or "facts" in row else parts:
            if is_empty(row[part]):
                raise RowError(f'"{part}" has no value. Fill it in or remove the row.')
        return dict.fromkeys(parts, "") | {parts[-1]: joined([row[part] for part in parts])}

    return Layout(name, (*parts, beside), rewrite, PLUS.join(parts), facts=False)


def layout_of(row: Row, layouts: Sequence[Layout], renamed: Mapping[str, str]) -> Layout | None:
    """The first layout that fits, unless the row or `tasks.columns` already says what it would."""
    if not layouts or not (layout := _fitting(tuple(row.values), tuple(layouts))):
        return None
    if layout.facts:
        overruled = "facts" in row.values or (layout.request and "question" in renamed)
        return None if overruled else layout
    return None if layout.column in renamed else layout


# Nearly every row of a source has the same headers.
@lru_cache(maxsize=64)
def _fitting(headers: tuple[str, ...], layouts: tuple[Layout, ...]) -> Layout | None:
    for layout in layouts:
        found = headers if layout.facts else _spellings(headers, layout)
        if all(header in found for header in layout.headers):
            return layout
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
            cells = rewritten(row, layout)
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


def rewritten(row: Row, layout: Layout) -> Cells | str:
    """What the layout gives for the row, under the row's own spelling of its headers."""
    spelt = _spellings(row.values, layout)
    cells = layout.rewrite({**row.values, **{name: row.values[own] for name, own in spelt.items()}})
    return cells if isinstance(cells, str) else {spelt.get(k, k): v for k, v in cells.items()}


def _spellings(headers: Collection[str], layout: Layout) -> dict[str, str]:
    folded = {fold(header): header for header in headers}
    return {
        name: name if name in headers else folded[fold(name)]
        for name in layout.headers
        if fold(name) in folded
    }


def _announcement(layout: Layout) -> str:
    request = f' The request is from "{layout.request}", unless tasks.columns.question is set.'
    facts = " as tasks with facts" * layout.facts
    return f"Reading rows of {layout.name}{facts}.{request * bool(layout.request)}"
