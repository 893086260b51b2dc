"""What a task is about, and so which columns it needs beside its blockers."""

from collections.abc import Mapping
from typing import Any

from odqs.environments.code.layouts import read_problem, shows_no_test
from odqs.environments.code.workspace import read_files
from odqs.environments.sql.databases import Databases
from odqs.environments.sql.grader import BENCHMARK
from odqs.environments.sql.parts import read_request
from odqs.tasks import RowError, text_in
from odqs.tasks.task import NotATask


def read_python(row: Mapping[str, Any]) -> dict[str, str]:
    _require(row, "python", "tests")
    fields = read_problem(row, discreet=True) | read_files(row)
    if shows_no_test(fields):
        return fields
    # A code task would show its first test, which here might give a resolution away.
    question, name = text_in(row, "question"), fields["entry_point"]
    named = f"`{name}" in question or f"{name}(" in question
    return fields | {"question": question if named else f"{question}\n\nName it `{name}`."}


def read_sql(row: Mapping[str, Any], databases: Databases) -> dict[str, str]:
    if BENCHMARK in row and "reference" not in row:
        raise NotATask("a software task, which only the benchmark's own containers can grade")
    if BENCHMARK in row and "database" not in row:
        raise NotATask(
            "shared/data/database.sqlite is missing. The benchmark's warmup_data.sh downloads it"
        )
    _require(row, "sql", "database", "reference")
    source = {BENCHMARK: text_in(row, BENCHMARK)} if BENCHMARK in row else {}
    return read_request(row, databases) | source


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
