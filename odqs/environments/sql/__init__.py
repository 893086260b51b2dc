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
from odqs.core.records import Dialogue, Exchange, Flag
from odqs.core.tools import BadCall, Tool, ToolState
from odqs.core.verdict import Verdict
from odqs.core.words import topics_of
from odqs.environments.code import Limits
from odqs.environments.grading import AnswerForm, unanimous
from odqs.environments.sql.databases import Databases
from odqs.environments.sql.statements import fenced, ordering_of, queries_in, reads_no_table
from odqs.judging.judge import Judge
from odqs.method.environment import USER_PROMPTS, Environment
from odqs.recipe import Recipe
from odqs.recipe.keys import LIKELIHOOD, PASS_AT_K, Count, Section
from odqs.sandbox import Job, Sandbox, source_of
from odqs.tasks import (
    NOTES,
    Cells,
    Column,
    Layout,
    RowError,
    Task,
    is_empty,
    sharded,
    text_in,
    unpacked,
)

DOCUMENTATION = Column("documentation", required=False)
_PASSAGES_SHOWN = 5

# It bounds the search for the query, which is done outside the sandbox.
MAX_CHARACTERS = 100_000
# The field of a task that came from this benchmark's folders, and is graded by its rule.
BENCHMARK = "source_benchmark"
# The most queries that are run for one text.
_MAX_QUERIES = 16
_FORM = AnswerForm("Write only its SQL query, word for word, in one code block.", is_code=True)
_QUERY = source_of(querying)


def _bird(row: Cells) -> Cells:
    """`evidence` is what the user knows, with a semicolon after each thing."""
    evidence = "" if is_empty(row["evidence"]) else str(row["evidence"])
    own_id = {"id": row["question_id"]} if "question_id" in row and "id" not in row else {}
    lines = evidence.replace("; ", "\n").split("\n")
    return {"facts": [line.strip().removesuffix(";") for line in lines], **own_id}


class QueryLimits(Limits):
    max_rows: Count = 10_000


class SqlEnvironment(Environment):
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
    measures: ClassVar[tuple[str, ...]] = (PASS_AT_K, LIKELIHOOD)
    user = "facts"
    questions_only = True
    screens = True
    defaults: ClassVar[Mapping[str, Any]] = {
        "dialogue.may_answer": True,
        "dialogue.turns": 3,
        "attempt.max_tokens": 1024,
    }

    def __init__(self, recipe: Recipe, judge: Judge | None = None) -> None:
        super().__init__(recipe, judge)
        self._databases = Databases(recipe.tasks.source)
        limits = self.options.model_dump(include=set(QueryLimits.model_fields))
        self._grader = SqlGrader(self._databases, **limits)

    def check(self) -> None:
        self._grader.check()

    def close(self) -> None:
        self._grader.close()

    def read(self, row: Mapping[str, Any]) -> dict[str, str]:
        """`question` is the request and the schema, and `request` the first alone."""
        fields = self._fields(row) | {"request": text_in(row, "question")}
        return fields | ({"notes": text_in(row, "notes")} if "notes" in row else {})

    def _fields(self, row: Mapping[str, Any]) -> dict[str, str]:
        """Documentation is read only for an agent, since nobody else can search it."""
        schema, database = self._databases.read(text_in(row, "database"))
        question = f"{text_in(row, 'question')}\n\nThe SQLite database:\n{schema}"
        fields = {"question": question, **database, "reference": text_in(row, "reference")}
        return fields | (read_documentation(row) if self.recipe.dialogue.tools else {})

    async def defect(self, task: Task) -> str | None:
        return await self._grader.defect(task)

    def tools(self, task: Task, state: ToolState) -> Sequence[Tool]:
        return Explorer(self._grader).tools(task, state)

    def submitted(self, task: Task, answer: str, state: ToolState) -> str:
        return fenced(answer)

    async def verdict(self, task: Task, attempt: str) -> Verdict:
        return await self._grader.grade(task.fields, attempt, self._judge)

    def reference(self, task: Task) -> str | None:
        return f"```sql\n{task.fields['reference']}\n```"

    async def leaks(self, task: Task, dialogue: Dialogue, exchange: Exchange) -> Verdict:
        return await self._grader.leaks(task.fields, exchange.reply)

    async def question_flag(self, task: Task, dialogue: Dialogue, question: str) -> Flag | None:
        return Flag.STATES_ANSWER if await self._grader.leaks(task.fields, question) else None


def read_documentation(row: Mapping[str, Any]) -> dict[str, str]:
    """The field for a row's passages, if it has any: a list, or a text with one on each line."""
    passages = unpacked(row.get(DOCUMENTATION.name, []))
    if isinstance(passages, str):
        passages = passages.splitlines()
    if not isinstance(passages, list) or not all(isinstance(text, str) for text in passages):
        raise RowError('"documentation" is not a list of texts. Write it as ["one", "another"]')
    passages = [text.strip() for text in passages if text.strip()]
    return {DOCUMENTATION.name: json.dumps(passages, ensure_ascii=False)} if passages else {}


class SqlGrader:
    """`fields` hold `reference`, a query, and what `databases` read. A fault raises."""

    def __init__(
        self,
        databases: Databases | None = None,
        *,
        sandbox: bool = True,
        seconds: float = 15.0,
        memory_mb: int = 1024,
        max_rows: int = 10_000,
    ) -> None:
        self._databases = databases or Databases("")
        self._max_rows = max_rows
        self._sandbox = Sandbox(isolate=sandbox, seconds=seconds, memory_mb=memory_mb)

    def check(self) -> None:
        """Raise `OdqsError` unless queries can run here as configured. Blocks briefly."""
        job = Job((_QUERY,), ("rows_of",), "rows_of(('script', ''), 'SELECT 1', 1)")
        self._sandbox.check(job, "SQLite query")

    async def defect(self, task: Task) -> str | None:
        checked = await self._compare(
            task.fields,
            "rows = attempt(database, reference, max_rows)",
            "require_telling(rows, rows_of(database, reference, max_rows, emptied=True))",
        )
        if results.EMPTY in checked.reason:
            return "empty_reference"
        return None if await self.reference_passes(task.fields) else "reference_fails"

    async def grade(
        self, fields: Mapping[str, str], response: str, judge: Judge | None = None
    ) -> Verdict:
        """With no `judge`, a response whose query is not fenced or alone stays unread."""
        if not (sound := await self.reference_passes(fields)):
            raise ValueError(
                f"The reference {fields['reference']!r:.80} cannot grade anything: "
                f"{sound.reason}. Correct it or its database."
            )
        rules = functools.partial(self._by_rule, fields)
        return await _FORM.graded(judge, response, rules)

    async def leaks(self, fields: Mapping[str, str], text: str) -> Verdict:
        """True if the text has the reference, or a marked query that returns its rows.

        It is None if the text may give the query away in another way.
        """
        if not text.strip():
            return Verdict(False, "it is empty")
        if len(text) > MAX_CHARACTERS:
            return Verdict(True, "is too long to check")
        if _squeezed(fields["reference"]).rstrip(";") in _squeezed(text):
            return Verdict(True, "holds the reference")
        queries = await asyncio.to_thread(
            lambda: [query for piece in (text, *code_spans(text)) for query in queries_in(piece)]
        )
        for query in queries[-_MAX_QUERIES:]:
            if await self._graded(fields, query):
                return Verdict(True, "holds a query that returns the reference's rows")
        return Verdict(None, "holds no marked query that returns the reference's rows")

    async def reference_passes(self, fields: Mapping[str, str]) -> Verdict:
        return await self._run(fields, fields["reference"])

    async def preview(self, fields: Mapping[str, str], query: str) -> Verdict:
        """Whether a query runs, with its first rows or its error. The job holds no reference."""
        steps = f"result = preview(database, {query!a})"
        job = Job((_QUERY,), ("preview",), steps, returns=True)
        ran = await self._run_on_database(fields, job)
        return Verdict(*json.loads(ran.reason)) if ran else ran

    def close(self) -> None:
        self._sandbox.close()

    async def _by_rule(self, fields: Mapping[str, str], text: str) -> Verdict:
        if len(text) > MAX_CHARACTERS:
            return Verdict(False, f"the response is longer than {MAX_CHARACTERS:,} characters")
        queries = list(dict.fromkeys(await asyncio.to_thread(queries_in, text)))
        if not queries and "select" not in text.lower():
            return Verdict(False, "the response has no query")
        if not 0 < len(queries) <= _MAX_QUERIES:
            return Verdict(None, "its query is not in one code block")
        return unanimous([await self._graded(fields, query) for query in queries])

    async def _graded(self, fields: Mapping[str, str], query: str) -> Verdict:
        verdict = await self._run(fields, query)
        if verdict.holds and await asyncio.to_thread(_makes_rows_up, query, fields["reference"]):
            return Verdict(False, "the query reads no table")
        return verdict

    async def _run(self, fields: Mapping[str, str], query: str) -> Verdict:
        verdict = await self._compare(
            fields,
            f"query = {query!a}",
            "expected = rows_of(database, reference, max_rows)",
            "found = attempt(database, query, max_rows)",
            "require_covered(found, expected)"
            if BENCHMARK in fields
            else _comparison(fields["reference"]),
        )
        if verdict:
            return Verdict(True, "the query returns the reference's rows")
        # An error is described as "Class: message, in: line", where only the message is of use.
        raised, place, _ = verdict.reason.partition(", in: ")
        return Verdict(False, raised.partition(": ")[2] if place else verdict.reason)

    async def _compare(self, fields: Mapping[str, str], *steps: str) -> Verdict:
        """Run `steps` as the tests, in which `attempt` runs a query in the program's process."""
        given = f"reference, max_rows = {(fields['reference'], self._max_rows)!a}"
        tests = "\n".join([_QUERY, source_of(results), given, *steps])
        job = Job((_QUERY, "attempt = rows_of"), ("attempt",), tests)
        return await self._run_on_database(fields, job)

    async def _run_on_database(self, fields: Mapping[str, str], job: Job) -> Verdict:
        """Run a job whose tests read the variable `database`. Raise if its file changes."""
        # In a thread, since the first use of a file reads all of it for its hash.
        location = await asyncio.to_thread(self._databases.locate, fields)
        # The version keeps the sandbox from reusing what it read while the file was changing.
        given = f"database = {(location.form, location.source)!a}  # {location.version}"
        job = job._replace(tests=f"{given}\n{job.tests}", files=location.files)
        verdict = await self._sandbox.run(job)
        if location.files and await asyncio.to_thread(self._databases.locate, fields) != location:
            raise InputError(
                f"{location.files[0]}: the database was written to while a query ran. Use a copy."
            )
        return verdict


class Explorer:
    """Nothing can be written, so every branch reads the one database."""

    def __init__(self, grader: SqlGrader) -> None:
        self._grader = grader

    def tools(self, task: Task, state: ToolState) -> Sequence[Tool]:
        async def run_sql(query: str) -> str:
            """Run one read-only SQLite query, and see its first rows.

            Args:
                query: The query.
            """
            if not (shown := await self._grader.preview(task.fields, query)):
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


def _search(passages: list[str], words: str) -> list[str]:
    """The passages that share most with the words. A rare word counts for more."""
    wanted = topics_of(words)
    shared = {passage: sorted(wanted & topics_of(passage)) for passage in passages}
    spread = Counter(word for held in shared.values() for word in held)
    found = [passage for passage, held in shared.items() if held]
    found.sort(key=lambda passage: -sum(1 / spread[word] for word in shared[passage]))
    return found


def _makes_rows_up(query: str, reference: str) -> bool:
    return reads_no_table(query) and not reads_no_table(reference)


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
