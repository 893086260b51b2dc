"""Run one query, read-only. The sandbox is sent this file's text, so it imports nothing of ours."""

import contextlib
import sqlite3
from typing import Any

_READING = (
    sqlite3.SQLITE_SELECT,
    sqlite3.SQLITE_READ,
    sqlite3.SQLITE_FUNCTION,
    sqlite3.SQLITE_RECURSIVE,
)
_MAX_VALUE_BYTES = 1_000_000


def rows_of(
    database: tuple[str, str], query: str, max_rows: int, emptied: bool = False
) -> list[tuple[Any, ...]]:
    """`database` is ("script", its text), ("script_file", a path) or ("sqlite", a URI).

    With `emptied`, the query runs on the same tables with no rows.
    """
    opened = _opened(*database)
    with contextlib.closing(_emptied(opened) if emptied else opened) as connection:
        # The first use of these declares a table, which the authorizer would take for a write.
        with contextlib.suppress(sqlite3.OperationalError):
            connection.execute("SELECT 1 FROM json_each('[]'), json_tree('[]')").fetchall()
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _MAX_VALUE_BYTES)
        connection.set_authorizer(_authorize)
        try:
            rows = connection.execute(query).fetchmany(max_rows + 1)
        except MemoryError:
            raise ValueError("the query ran out of memory") from None
    if len(rows) > max_rows:
        raise ValueError(f"the query returns more than {max_rows:,} rows")
    return rows


def _opened(form: str, source: str) -> sqlite3.Connection:
    """A script is run afresh, in memory. A SQLite file is read where it lies."""
    target = source if form == "sqlite" else ":memory:"
    connection = sqlite3.connect(target, isolation_level=None, uri=True)
    # Some of Spider's databases hold text that is not UTF-8.
    connection.text_factory = lambda data: data.decode(errors="backslashreplace")
    connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
    connection.execute("PRAGMA temp_store = MEMORY")
    if form == "script_file":
        with open(source, encoding="utf-8-sig") as file:
            source = file.read()
    if form != "sqlite":
        connection.executescript(source)
    return connection


def _emptied(full: sqlite3.Connection) -> sqlite3.Connection:
    empty = _opened("script", "")
    with contextlib.closing(full):
        for (statement,) in full.execute("SELECT sql FROM sqlite_master WHERE sql NOT NULL"):
            # SQLite makes its own tables, and those behind a virtual one, by itself.
            with contextlib.suppress(sqlite3.OperationalError):
                empty.execute(statement)
    return empty


def _authorize(action: int, _: str | None, name: str | None, *__: str | None) -> int:
    loads = action == sqlite3.SQLITE_FUNCTION and name in ("load_extension", "fts3_tokenizer")
    return sqlite3.SQLITE_OK if action in _READING and not loads else sqlite3.SQLITE_DENY
