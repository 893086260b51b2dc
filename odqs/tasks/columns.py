"""Finding an environment's columns among a row's."""

import re
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

from odqs.core.errors import InputError
from odqs.tasks.cells import is_empty, plain
from odqs.tasks.paths import PLUS, cells_at, joined, parts_of, root_of
from odqs.tasks.row import Row
from odqs.tasks.skipping import BadRow
from odqs.tasks.task import Column, RowError

_QUESTION_PARTS = frozenset(
    {
        *("body", "context", "passage", "paragraph", "background", "premise", "stem", "scenario"),
        *("story", "table", "statement", "instruction", "input", "choice", "option"),
    }
)


class MissingColumn(BadRow):
    """A row lacks a required column. It holds the row, for a caller who knows other readers."""

    row: Row


class _Absent(RowError):
    pass


def pick_columns(
    row: Row, columns: Sequence[Column], renamed: Mapping[str, str] = {}
) -> dict[str, Any]:
    """The row's values by `Column.name`, without the optional ones that are absent or empty.

    `renamed` maps a column's name to the file's name for it, or to "" to leave it unread.
    """
    try:
        headers = match_columns(tuple(row.values), tuple(columns), tuple(renamed.items()))
    except _Absent as error:
        missing = MissingColumn(f"{row.place}: {error}")
        missing.row = row
        raise missing from None
    except RowError as error:
        raise BadRow(f"{row.place}: {error}") from None
    picked = {}
    for column in columns:
        if (header := headers.get(column.name)) is None:
            continue
        try:
            value = _cell(row.values, header, column)
            if not is_empty(value) or (column.may_be_empty and value == []):
                picked[column.name] = plain(value)
            elif column.required:
                shown = f" ({value})" if value and str(value).strip() else ""
                raise RowError(f"has no value{shown}. Fill it in or remove the row.")
        except RowError as error:
            raise BadRow(f'{row.place}: "{header}" {error}') from None
    return picked


def _cell(values: Mapping[str, Any], header: str, column: Column) -> Any:
    if header in values:
        return values[header]
    cells = cells_at(values, header)
    if column.required and not cells:
        raise RowError(f"is not in the row. Check the path in tasks.columns.{column.name}.")
    if PLUS not in header:
        return cells.get(header)
    return [cells.get(p) for p in header.split(PLUS)] if column.several else joined(cells.values())


# Nearly every row of a source has the same headers.
@lru_cache(maxsize=64)
def match_columns(
    headers: tuple[str, ...], columns: tuple[Column, ...], renames: tuple[tuple[str, str], ...]
) -> Mapping[str, str]:
    """The header that holds each column, by `Column.name`. It may be a name as in `paths`."""
    renamed = dict(renames)
    check_renamed(columns, renamed)
    taken = {fold(path) for name in renamed.values() for path in parts_of(name, headers)}
    matched = {}
    for column in columns:
        if column.name in renamed:
            wanted = renamed[column.name]
            is_whole = any(fold(header) == fold(wanted) for header in headers)
            paths = [wanted] if is_whole else wanted.split(PLUS)
            found = [path if path in headers else _find([path], headers) for path in paths]
            header = PLUS.join(f or p for f, p in zip(found, paths, strict=True)) * any(found)
        else:
            wanted = column.name
            aliases = [alias for alias in column.aliases if fold(alias) not in taken]
            header = _find([wanted, *aliases], headers) or ""
        if header:
            matched[column.name] = header
        elif column.required:
            title = ", or remove any title above the header" if len(headers) == 1 else ""
            raise _Absent(
                f'no "{wanted}" column (found {quoted(headers)}). '
                f"Set tasks.columns.{column.name}{title}."
            )
    return matched


@lru_cache(maxsize=64)
def overlooked(
    headers: tuple[str, ...], columns: tuple[Column, ...], renames: tuple[tuple[str, str], ...]
) -> Mapping[str, str]:
    """Each unread header that looks like an absent optional column, with that column's name."""
    matched = match_columns(headers, columns, renames)
    read = _roots(matched, headers)
    return {
        header: column.name
        for column in columns
        if column.name not in matched and column.name not in dict(renames)
        for header in headers
        if header not in read
        and (
            _resembles(header, (column.name, *column.aliases))
            or (column.several and header in tuple("ABCDEFGH") and {"A", "B"} <= {*headers})
        )
    }


@lru_cache(maxsize=64)
def question_like(
    headers: tuple[str, ...], columns: tuple[Column, ...], renames: tuple[tuple[str, str], ...]
) -> tuple[str, ...]:
    """The unread headers that are named as a part of a question would be."""
    matched = match_columns(headers, columns, renames)
    read = _roots(matched, headers)
    return tuple(
        header
        for header in headers
        if "question" in matched
        and header not in read
        and _words(header) & _QUESTION_PARTS
        and _words(header) <= _QUESTION_PARTS | {"question", "problem", "task", "text"}
    )


def _roots(matched: Mapping[str, str], headers: Sequence[str]) -> set[str]:
    paths = [path for name in matched.values() for path in (name, *name.split(PLUS))]
    return {root_of(path, headers) for path in paths}


def _resembles(header: str, names: Sequence[str]) -> bool:
    """Whether it is one of the names misspelt, or with more words."""
    is_misspelt = get_close_matches(fold(header), [fold(name) for name in names], cutoff=0.8)
    return bool(is_misspelt) or any(_words(name) <= _words(header) for name in names)


def _words(name: str) -> set[str]:
    return {word.lower().removesuffix("s") for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)}


def check_renamed(columns: Sequence[Column], renamed: Mapping[str, str]) -> None:
    known = [column.name for column in columns]
    for name in renamed:
        if name not in known:
            raise InputError(
                f"tasks.columns.{name}: these tasks have no such column. The key is one of "
                f"{quoted(known)}, and the value is the file's name for it."
            )


def _find(names: Iterable[str], headers: Sequence[str]) -> str | None:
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


@lru_cache(maxsize=1024)
def fold(name: str) -> str:
    """Normalise a header: `Task ID`, `taskId` and `task_id` are one name. `_id` is not `id`."""
    return re.sub(r"(?<=\S)[\s_'’-]+", "", name.strip()).casefold()


def quoted(names: Sequence[str]) -> str:
    return ", ".join(f'"{name[:60]}"' for name in names[:20]) + (", ..." if names[20:] else "")
