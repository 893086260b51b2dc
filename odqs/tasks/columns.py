"""Find an environment's columns among the headers of a row.

`tasks.columns` may name a column by a header, by a dotted path into a cell, or by several of
those joined with " + ". A header that is spelt just so is never taken apart. A layout
recognises the rows of a public set, and gives them a kind's columns.
"""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from odqs.tasks.cells import Cells, NotATask, RowError, is_empty, plain, unpacked
from odqs.tasks.formats import quoted

PLUS = " + "


@dataclass(frozen=True)
class Column:
    """A column that an environment reads, and the other names that it goes by, best first.

    An empty list counts as no value, unless `may_be_empty`. Where `tasks.columns` names several
    columns for it, they come as one text or, if `several`, as a list.
    """

    name: str
    aliases: tuple[str, ...] = ()
    required: bool = True
    may_be_empty: bool = False
    several: bool = False


# What only the teacher knows.
NOTES = Column(
    "notes",
    ("teacher_notes", "teachers_notes", "teacher_note", "tutor_notes", "private_notes", "note"),
    required=False,
)


class ColumnMapper:
    """Picks the cells of some columns from rows.

    `renamed` maps a column's name to the file's name for it, or to "" to leave it unread.
    """

    def __init__(self, columns: Iterable[Column], renamed: Mapping[str, str] = {}) -> None:
        self.columns = tuple(columns)
        self.renamed = {c.name: renamed[c.name] for c in self.columns if c.name in renamed}
        # Nearly every row of a source has the same headers.
        self._matched = lru_cache(maxsize=64)(self._match)

    def headers(self, row: Cells) -> Mapping[str, str]:
        """The row's name for each of the columns that it has."""
        return self._matched(tuple(row))

    def cells(self, row: Cells) -> dict[str, Any]:
        """The row's cells by column, as they were saved. A column whose path is absent has none."""
        headers, cells = self.headers(row), {}
        for column in self.columns:
            if (header := headers.get(column.name)) is None:
                continue
            paths = [header] if header in row else header.split(PLUS)
            if not (found := cells_at(row, paths)):
                continue
            if len(paths) == 1:
                cells[column.name] = found[header]
            elif column.several:
                cells[column.name] = [found.get(path) for path in paths]
            else:
                cells[column.name] = joined(found)
        return cells

    def pick(self, row: Cells) -> dict[str, Any]:
        """The row's cells by column, with scalars as text. Empty optional ones are left out."""
        headers, cells, picked = self.headers(row), self.cells(row), {}
        for name in (c.name for c in self.columns if c.required and c.name not in headers):
            raise RowError(
                f'no "{self.renamed.get(name, name)}" column (found {quoted(list(row))}). '
                f"Check tasks.kind, or set tasks.columns.{name}."
            )
        for column in self.columns:
            name, value = column.name, cells.get(column.name)
            try:
                if not is_empty(value) or (column.may_be_empty and value == []):
                    picked[name] = plain(value)
                elif column.required and name not in cells:
                    raise RowError(f"is not in the row. Check the path in tasks.columns.{name}.")
                elif column.required:
                    shown = f" ({value})" if value and str(value).strip() else ""
                    raise RowError(f"has no value{shown}. Fill it in or remove the row.")
            except RowError as error:
                raise RowError(f'"{headers[name]}" {error}') from None
        return picked

    def absent_paths(self, row: Cells) -> set[tuple[str, str]]:
        """Each path in `renamed` that the row lacks, with its column."""
        return {
            (name, path)
            for name, wanted in self.renamed.items()
            if wanted and self.headers(row).get(name) not in row
            for path in wanted.split(PLUS)
            if not cells_at(row, [_find([path], list(row)) or path])
        }

    def unread(self, row: Cells) -> list[str]:
        """The row's headers that no column is read from."""
        paths = [path for name in self.headers(row).values() for path in (name, *name.split(PLUS))]
        read = {*paths, *(path.partition(".")[0] for path in paths)}
        return [header for header in row if header not in read]

    def _match(self, headers: tuple[str, ...]) -> dict[str, str]:
        taken = {fold(p) for wanted in self.renamed.values() for p in (wanted, *wanted.split(PLUS))}
        matched = {}
        for column in self.columns:
            if (wanted := self.renamed.get(column.name)) is None:
                aliases = [alias for alias in column.aliases if fold(alias) not in taken]
                if header := _find([column.name, *aliases], headers):
                    matched[column.name] = header
                continue
            paths = [wanted] if fold(wanted) in map(fold, headers) else wanted.split(PLUS)
            found = {path: path if path in headers else _find([path], headers) for path in paths}
            if any(found.values()):
                matched[column.name] = PLUS.join(found[path] or path for path in paths)
        return matched


def cells_at(row: Cells, paths: Iterable[str]) -> dict[str, Any]:
    """The cells at those of the paths that the row has. A number picks from a list."""
    cells = {}
    for path in paths:
        cell: Any = row
        with suppress(LookupError, ValueError, TypeError):
            for step in [path] if path in row else path.split("."):
                cell = unpacked(cell)
                cell = cell[int(step) if isinstance(cell, list) else step]
            cells[path] = cell
    return cells


def joined(cells: Cells) -> str:
    """Several cells as one text: sentences run on, and anything else is a paragraph."""
    text = ""
    for path, cell in cells.items():
        if is_empty(cell):
            continue
        if not isinstance(part := plain(cell), str):
            raise RowError(f'"{path}" is a list or a mapping. Name a text inside it.')
        if text.endswith((".", "?", "!", ",")) and "\n" not in text + part.strip():
            text += f" {part.strip()}"
        else:
            text += ("\n\n" if text else "") + part.strip("\n").rstrip()
    return text


@lru_cache(maxsize=1024)
def fold(name: str) -> str:
    """Normalise a header: `Task ID`, `taskId` and `task_id` are one name. `_id` is not `id`."""
    return re.sub(r"(?<=\S)[\s_'’-]+", "", name.strip()).casefold()


def _find(names: Iterable[str], headers: Collection[str]) -> str | None:
    """The row's own spelling of the first of these names or paths that it has."""
    for name in names:
        found = [header for header in headers if fold(header) == fold(name)]
        if len(found) > 1:
            raise RowError(
                f'{quoted(found)} could each be the "{name}" column. Keep one, or name it '
                "exactly in tasks.columns."
            )
        if found:
            return found[0]
        root, dot, rest = name.partition(".")
        if dot and (header := _find([root], headers)):
            return f"{header}.{rest}"
    return None


class Layout(NamedTuple):
    """The adapter of one public set. A row is in the set if it has all of `headers`.

    `rewrite` gives the cells to lay over the row's own, or the reason to pass the row over.
    `request` names the column that becomes the question, if that is not the row's `question`.
    A layout that gives no `facts` applies unless `tasks.columns` names its `column`.
    A benchmark is `evaluation_only`, so nothing that makes training data accepts its rows.
    """

    name: str
    headers: tuple[str, ...]
    rewrite: Callable[[Cells], Cells | str]
    request: str = ""
    facts: bool = True
    column: str = "question"
    evaluation_only: bool = False

    def is_overruled(self, row: Cells, renamed: Mapping[str, str]) -> bool:
        """Whether the row or `tasks.columns` already says what this layout would."""
        if self.facts:
            return "facts" in row or bool(self.request and "question" in renamed)
        return self.column in renamed

    def spellings(self, row: Cells) -> dict[str, str]:
        """The row's own spelling of each of `headers`."""
        folded = {fold(header): header for header in row}
        return {name: name if name in row else folded[fold(name)] for name in self.headers}

    def applied(self, row: Cells) -> Cells:
        spelt = self.spellings(row)
        cells = self.rewrite({**row, **{name: row[own] for name, own in spelt.items()}})
        if isinstance(cells, str):
            raise NotATask(f"it is a row {cells}")
        return {**row, **{spelt.get(name, name): cell for name, cell in cells.items()}}


def layout_of(row: Cells, layouts: Sequence[Layout]) -> Layout | None:
    """The first layout whose headers the row has."""
    folded = set(map(fold, row))
    return next((one for one in layouts if folded.issuperset(map(fold, one.headers))), None)


def in_parts(name: str, *parts: str, beside: str, optional: bool = False) -> Layout:
    """The layout of a set whose question is in several columns, and that has one more.

    All but the last part may be empty only if they are `optional`.
    """

    def rewrite(row: Cells) -> Cells:
        for part in parts[-1:] if optional or "facts" in row else parts:
            if is_empty(row[part]):
                raise RowError(f'"{part}" has no value. Fill it in or remove the row.')
        # The other parts are emptied, so that a row that is written out with facts reads the same.
        return dict.fromkeys(parts, "") | {parts[-1]: joined({part: row[part] for part in parts})}

    return Layout(name, (*parts, beside), rewrite, PLUS.join(parts), facts=False)


def sharded(task: str, more: Callable[[Cells], Cells | str] = lambda row: {}) -> Layout:
    """Lost in Conversation's rows of one `task`. `more` gives their further cells.

    The first shard is the request, and the others are the facts.
    """

    def rewrite(row: Cells) -> Cells | str:
        if (found := str(row.get("task") or task).strip().lower()) != task:
            return f'of the task "{found[:40]}"'
        request, *facts = _shard_texts(row["shards"])
        cells = more(row)
        return cells if isinstance(cells, str) else {"question": request, "facts": facts, **cells}

    return Layout("Lost in Conversation", ("shards",), rewrite, "shards")


def _shard_texts(cell: object) -> list[str]:
    shards = listed if isinstance(listed := unpacked(cell), list) else []
    if all(isinstance(s, Mapping) and isinstance(s.get("shard_id"), int) for s in shards):
        shards = sorted(shards, key=lambda shard: shard["shard_id"])
    # The set's code reads "shard", and its README says "shard_text".
    texts = [s.get("shard") or s.get("shard_text") if isinstance(s, Mapping) else s for s in shards]
    if not texts or not all(isinstance(text, str) for text in texts):
        raise RowError('"shards" is not a list of shards. Write it as [{"shard": "..."}, ...]')
    return list(map(str, texts))
