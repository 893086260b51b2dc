"""SQL tasks: a request, a database, and a query whose rows are the answer."""

import asyncio
import functools
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import odqs.environments.sql.query as querying
import odqs.environments.sql.results as results
from odqs.core.errors import InputError
from odqs.core.markdown import code_spans
from odqs.core.task import Verdict
from odqs.core.tools import BadCall, Tool, ToolState
from odqs.core.words import topics_of
from odqs.environments.grading import AnswerForm
from odqs.environments.sandboxed import Fields, Limits, NoProgram, SandboxEnvironment
from odqs.environments.sql.databases import Databases
from odqs.environments.sql.statements import fenced, ordering_of, queries_in, reads_no_table
from odqs.judging.judge import Judge
from odqs.method.environment import USER_PROMPTS
from odqs.recipe import Recipe
from odqs.recipe.keys import Count, Section
from odqs.sandbox import Job, source_of
from odqs.tasks import NOTES, Cells, Column, Layout, Task, is_empty, sharded, text_in, texts_in

DOCUMENTATION = Column("documentation", required=False)
_PASSAGES_SHOWN = 5

# The field of a task that came from this benchmark's folders, and is graded by its rule.
BENCHMARK = "source_benchmark"
_QUERY = source_of(querying)


def _bird(row: Cells) -> Cells:
    """`evidence` is what the user knows, with a semicolon after each thing."""
    evidence = "" if is_empty(row["evidence"]) else str(row["evidence"])
    own_id = {"id": row["question_id"]} if "question_id" in row and "id" not in row else {}
    lines = evidence.replace("; ", "\n").split("\n")
    return {"facts": [line.strip().removesuffix(";") for line in lines], **own_id}


class QueryLimits(Limits):
    max_rows: Count = 10_000


class SqlEnvironment(SandboxEnvironment):
    """A query is graded by its rows, and a text that holds a correct query is a leak."""

    Options: ClassVar[type[Section]] = QueryLimits
    columns: ClassVar[tuple[Column, ...]] = (
        Column("question", ("instruction", "prompt", "problem", "request")),
        Column("database", ("db_id", "db", "db_path")),
        # "query" comes before "sql", where Spider has the parsed query.
        Column("reference", ("reference_sql", "gold_sql", "query", "sql", "solution")),
        NOTES,
        DOCUMENTATION,
    )
    layouts: ClassVar[tuple[Layout, ...]] = (
        Layout("BIRD", ("db_id", "evidence"), _bird),
        sharded("database"),
    )
    prompts = replace(
        USER_PROMPTS,
        ask="Do not write the query yet. Ask me one short question that would help you write it.",
        ask_or_answer=(
            "If something that you need is missing, ask me one short question about it. "
            "If nothing is missing, write one SQLite query in one SQL code block."
        ),
        direct="Now write one SQLite query in one SQL code block, and nothing else.",
        reasoned="Now think it through, then write one SQLite query in one SQL code block.",
        reminder="Reply in words only. Write no SQL at all.",
        submission="the SQLite query itself, and not its result",
    )
    user = "facts"
    defaults: ClassVar[Mapping[str, Any]] = {
        "dialogue.may_answer": True,
        "dialogue.turns": 3,
        "attempt.max_tokens": 1024,
    }
    copy_form = AnswerForm(
        "Write only its SQL query, word for word, in one code block.", is_code=True
    )
    trivial_job = Job((_QUERY,), ("rows_of",), "rows_of(('script', ''), 'SELECT 1', 1)")

    def __init__(self, recipe: Recipe, judge: Judge | None = None) -> None:
        super().__init__(recipe, judge)
        self._databases = Databases(recipe.tasks.source)

    def read(self, row: Mapping[str, Any]) -> dict[str, str]:
        """`question` is the request and the schema, and `request` the first alone."""
        fields = self._fields(row) | {"request": text_in(row, "question")}
        return fields | ({"notes": text_in(row, "notes")} if "notes" in row else {})

    def _fields(self, row: Mapping[str, Any]) -> dict[str, str]:
        """Documentation is read only for an agent, since nobody else can search it."""
        schema, database = self._databases.read(text_in(row, "database"))
        question = f"{text_in(row, 'question')}\n\nThe SQLite database:\n{schema}"
        fields = {"question": question, **database, "reference": text_in(row, "reference")}
        if self.recipe.dialogue.tools and (passages := texts_in(row, DOCUMENTATION.name)):
            fields[DOCUMENTATION.name] = json.dumps(passages, ensure_ascii=False)
        return fields

    async def defect(self, task: Task) -> str | None:
        checked = await self._compare(
            task.fields,
            "rows = attempt(database, reference, max_rows)",
            "require_telling(rows, rows_of(database, reference, max_rows, emptied=True))",
        )
        if results.EMPTY in checked.reason:
            return "empty_reference"
        return None if await self.run(task.fields, task.fields["reference"]) else "reference_fails"

    def tools(self, task: Task, state: ToolState) -> Sequence[Tool]:
        """Nothing can be written, so every branch reads the one database."""

        async def run_sql(query: str) -> str:
            """Run one read-only SQLite query, and see its first rows.

            Args:
                query: The query.
            """
            # The job holds no reference.
            steps = f"result = preview(database, {query!a})"
            job = Job((_QUERY,), ("preview",), steps, returns=True)
            ran = await self._run_on_database(task.fields, job)
            if not (shown := Verdict(*json.loads(ran.reason)) if ran else ran):
                raise BadCall(shown.reason)
            return shown.reason

        async def search_docs(words: str) -> str:
            """Search the descriptions of tables and columns, and the business rules.

            Args:
                words: What to look for.
            """
            found = _search(json.loads(task.fields[DOCUMENTATION.name]), words)
            lines = [f"- {passage}" for passage in found[:_PASSAGES_SHOWN]]
            if len(found) > _PASSAGES_SHOWN:
                lines.append(f"(only the best {_PASSAGES_SHOWN} of {len(found)} passages)")
            return "\n".join(lines) or "Nothing was found."

        return (run_sql, search_docs) if DOCUMENTATION.name in task.fields else (run_sql,)

    def submitted(self, task: Task, answer: str, state: ToolState) -> str:
        return fenced(answer)

    async def verdict(self, task: Task, attempt: str) -> Verdict:
        reference = task.fields["reference"]
        if not (sound := await self.run(task.fields, reference)):
            raise ValueError(
                f"The reference {reference!r:.80} cannot grade anything: "
                f"{sound.reason}. Correct it or its database."
            )
        return await self.passes(task.fields, attempt, self._judge)

    def reference(self, task: Task) -> str | None:
        return f"```sql\n{task.fields['reference']}\n```"

    def programs(self, fields: Fields, response: str) -> list[str]:
        if not (queries := queries_in(response)) and "select" not in response.lower():
            raise NoProgram("the response has no query")
        return queries

    def marked_programs(self, fields: Fields, text: str) -> list[str]:
        return [query for piece in (text, *code_spans(text)) for query in queries_in(piece)]

    def quotes_reference(self, fields: Fields, text: str) -> bool:
        return _squeezed(fields["reference"]).rstrip(";") in _squeezed(text)

    async def run(self, fields: Fields, program: str) -> Verdict:
        """The query runs as the sandbox's program, and the reference as its tests."""
        verdict = await self._compare(
            fields,
            f"query = {program!a}",
            "expected = rows_of(database, reference, max_rows)",
            "found = attempt(database, query, max_rows)",
            "require_covered(found, expected)"
            if BENCHMARK in fields
            else _comparison(fields["reference"]),
        )
        if verdict.holds and await asyncio.to_thread(_makes_rows_up, program, fields["reference"]):
            return Verdict(False, "the query reads no table")
        if verdict:
            return Verdict(True, "the query returns the reference's rows")
        # An error is described as "Class: message, in: line", where only the message is of use.
        raised, place, _ = verdict.reason.partition(", in: ")
        return Verdict(False, raised.partition(": ")[2] if place else verdict.reason)

    async def _compare(self, fields: Fields, *steps: str) -> Verdict:
        """Run `steps` as the tests, in which `attempt` runs a query in the program's process."""
        given = f"reference, max_rows = {(fields['reference'], self.options.max_rows)!a}"
        tests = "\n".join([_QUERY, source_of(results), given, *steps])
        job = Job((_QUERY, "attempt = rows_of"), ("attempt",), tests)
        return await self._run_on_database(fields, job)

    async def _run_on_database(self, fields: Fields, job: Job) -> Verdict:
        """Run a job whose tests read the variable `database`. Raise if its file changes."""
        # In a thread, since the first use of a file reads all of it for its hash.
        location = await asyncio.to_thread(self._databases.locate, fields)
        # The version keeps the sandbox from reusing what it read while the file was changing.
        given = f"database = {(location.form, location.source)!a}  # {location.version}"
        job = job._replace(tests=f"{given}\n{job.tests}", files=location.files)
        verdict = await self.sandbox.run(job)
        if location.files and await asyncio.to_thread(self._databases.locate, fields) != location:
            raise InputError(
                f"{location.files[0]}: the database was written to while a query ran. Use a copy."
            )
        return verdict


def _search(passages: list[str], words: str) -> list[str]:
    """The passages that share most with the words. A rare word counts for more."""
    wanted = topics_of(words)
    shared = {passage: sorted(wanted & topics_of(passage)) for passage in passages}
    spread = Counter(word for held in shared.values() for word in held)
    found = [passage for passage, held in shared.items() if held]
    found.sort(key=lambda passage: -sum(1 / spread[word] for word in shared[passage]))
    return found


def _makes_rows_up(query: str, reference: str) -> bool:
    return query != reference and reads_no_table(query) and not reads_no_table(reference)


@functools.lru_cache(maxsize=1024)
def _comparison(reference: str) -> str:
    """The step that compares `found` with `expected`, in order if the reference has one."""
    if not (ordering := ordering_of(reference)):
        return "require_same(found, expected)"
    unlimited, offset = ordering
    # A tie may run on past the reference's LIMIT. A comment may end the line before the terms.
    query = f"{unlimited!a} + f'\\n, {{terms}} LIMIT {{max_rows}}'"
    tie_broken = f"rows_of(database, {query}, max_rows)" if unlimited else "[]"
    return f"require_in_order(found, expected, {offset}, lambda terms: {tie_broken})"


def _squeezed(sql: str) -> str:
    return "".join(sql.casefold().split())
