"""Grade a query by its rows. It runs as the sandbox's program, and the reference as its tests."""

import asyncio
import functools
import json
import re
from collections.abc import Mapping
from importlib.resources import files

from odqs.core.thinking import split_reasoning
from odqs.core.verdict import Verdict
from odqs.environments.sql.databases import Databases
from odqs.environments.sql.results import EMPTY
from odqs.environments.sql.statements import is_ordered, query_in
from odqs.method.parts import Grader
from odqs.sandbox import Job, Sandbox
from odqs.tasks import Task

# It bounds the search for the query, which is done outside the sandbox.
MAX_CHARACTERS = 100_000
# The field of a task that came from this benchmark's folders, and is graded by its rule.
BENCHMARK = "source_benchmark"
_RAISED = re.compile(r"\w+: (.*?), in: .*", re.S)


class SqlGrader(Grader):
    """`fields` hold `reference`, a query, and what `databases` read. A fault raises."""

    screens = True

    def __init__(
        self,
        databases: Databases | None = None,
        *,
        skip_empty: bool = True,
        sandbox: bool = True,
        seconds: float = 15.0,
        memory_mb: int = 1024,
        max_rows: int = 10_000,
    ) -> None:
        self._databases = databases or Databases("")
        self._skip_empty, self._max_rows = skip_empty, max_rows
        self._sandbox = Sandbox(isolate=sandbox, seconds=seconds, memory_mb=memory_mb)

    def check(self) -> None:
        """Raise `OdqsError` unless queries can run here as configured. Blocks briefly."""
        job = self._job({"database": "", "reference": "SELECT 1"}, "SELECT 1")
        self._sandbox.check(job, "SQLite query")

    async def defect(self, task: Task) -> str | None:
        if self._skip_empty:
            job = await asyncio.to_thread(self._emptiness_job, task.fields)
            if EMPTY in (await self._sandbox.run(job)).reason:
                return "empty_reference"
        return None if await self.reference_passes(task.fields) else "reference_fails"

    async def verdict(self, task: Task, attempt: str) -> Verdict:
        return await self.grade(task.fields, attempt)

    async def grade(self, fields: Mapping[str, str], response: str) -> Verdict:
        if not (sound := await self.reference_passes(fields)):
            raise ValueError(
                f"The reference {fields['reference']!r:.80} cannot grade anything: "
                f"{sound.reason}. Correct it or its database."
            )
        _, text = split_reasoning(response)
        if len(text) > MAX_CHARACTERS:
            return Verdict(False, f"the response is longer than {MAX_CHARACTERS:,} characters")
        if (query := await asyncio.to_thread(query_in, text)) is None:
            return Verdict(False, "the response has no query")
        return await self._run(fields, query)

    def reference(self, task: Task) -> str:
        return f"```sql\n{task.fields['reference']}\n```"

    async def reference_passes(self, fields: Mapping[str, str]) -> Verdict:
        return await self._run(fields, fields["reference"])

    async def preview(self, fields: Mapping[str, str], query: str) -> Verdict:
        """Whether a query runs, with its first rows or its error. The job holds no reference."""
        database, paths = await asyncio.to_thread(self._databases.locate, fields)
        steps = f"result = preview(*{(database, query)!a})"
        job = Job((_source("query"),), ("preview",), steps, paths, returns=True)
        return Verdict(*json.loads(ran.reason)) if (ran := await self._sandbox.run(job)) else ran

    def close(self) -> None:
        self._sandbox.close()

    async def _run(self, fields: Mapping[str, str], query: str) -> Verdict:
        # In a thread, since the first use of a file reads all of it for its hash.
        job = await asyncio.to_thread(self._job, fields, query)
        if verdict := await self._sandbox.run(job):
            return Verdict(True, "the query returns the reference's rows")
        raised = _RAISED.fullmatch(verdict.reason)
        return Verdict(False, raised[1] if raised else verdict.reason)

    def _job(self, fields: Mapping[str, str], query: str) -> Job:
        return self._job_of(
            fields,
            f"query = {query!a}",
            "expected = rows_of(database, reference, max_rows)",
            "found = attempt(database, query, max_rows)",
            "require_covered(found, expected)"
            if BENCHMARK in fields
            else f"require_same(found, expected, {is_ordered(fields['reference'])})",
        )

    def _emptiness_job(self, fields: Mapping[str, str]) -> Job:
        return self._job_of(
            fields,
            "rows = attempt(database, reference, max_rows)",
            "require_telling(rows, rows_of(database, reference, max_rows, emptied=True))",
        )

    def _job_of(self, fields: Mapping[str, str], *steps: str) -> Job:
        database, paths = self._databases.locate(fields)
        given = (
            f"database, reference, max_rows = {(database, fields['reference'], self._max_rows)!a}"
        )
        tests = "\n".join([_source("query"), _source("results"), given, *steps])
        return Job((_source("query"), "attempt = rows_of"), ("attempt",), tests, paths)


@functools.cache
def _source(module: str) -> str:
    return (files(__package__) / f"{module}.py").read_text(encoding="utf-8")
