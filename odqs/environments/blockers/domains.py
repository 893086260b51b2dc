"""What a task is about, and so which columns it needs beside its blockers."""

from collections.abc import Mapping
from typing import Any

from odqs.environments.blockers.sql import schema_of
from odqs.environments.code.layouts import read_problem
from odqs.tasks import RowError, text_in


def read_python(row: Mapping[str, Any]) -> dict[str, str]:
    _require(row, "python", "tests")
    fields = read_problem(row)
    if fields["stub"]:
        return fields
    # A code task would show its first test, which here might give a resolution away.
    question, name = text_in(row, "question"), fields["entry_point"]
    named = f"`{name}" in question or f"{name}(" in question
    return fields | {"question": question if named else f"{question}\n\nName it `{name}`."}


def read_sql(row: Mapping[str, Any]) -> dict[str, str]:
    _require(row, "sql", "database", "reference")
    database = text_in(row, "database")
    if not (schema := schema_of(database)):
        raise RowError(
            '"database" creates no table. Give it as a script, not a path: '
            "`sqlite3 shop.db .dump` writes one"
        )
    return {
        "question": f"{text_in(row, 'question')}\n\nThe SQLite database:\n{schema}",
        "database": database,
        "reference": text_in(row, "reference"),
    }


def read_ungraded(row: Mapping[str, Any]) -> dict[str, str]:
    for column, domain in (("tests", "python"), ("database", "sql")):
        if column in row:
            raise RowError(
                f'"{column}" is not read while tasks.options.domain is ungraded. Set that to '
                f'{domain}, or tasks.columns.{column} to ""'
            )
    return {"question": text_in(row, "question")}


def _require(row: Mapping[str, Any], domain: str, *columns: str) -> None:
    for column in columns:
        if column not in row:
            raise RowError(
                f'no "{column}", which the {domain} domain needs. Add it, or set '
                "tasks.options.domain to ungraded, as for task folders"
            )
