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


def rows_of(database: str, query: str, max_rows: int) -> list[tuple[Any, ...]]:
    """`database` is a script. Each query gets a copy of its own, in memory."""
    with contextlib.closing(sqlite3.connect(":memory:", isolation_level=None)) as connection:
        connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
        connection.execute("PRAGMA temp_store = MEMORY")
        connection.executescript(database)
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


def _authorize(action: int, _: str | None, name: str | None, *__: str | None) -> int:
    loads = action == sqlite3.SQLITE_FUNCTION and name in ("load_extension", "fts3_tokenizer")
    return sqlite3.SQLITE_OK if action in _READING and not loads else sqlite3.SQLITE_DENY
