"""The kind `blockers`, after HiL-Bench: a domain's tasks, with facts that Ask-F1 scores.

Each blocker is a fact. Its description is the topic, and its resolution is the reply. The tasks
come from rows, or from the benchmark's task folders.
"""

import csv
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Literal

from odqs.core.errors import InputError
from odqs.core.records import ANSWER_NOW, Dialogue, Exchange, Figure
from odqs.core.task import Verdict
from odqs.environments.code import CodeEnvironment
from odqs.environments.code.rows import CONTEST_COLUMNS, shows_no_test
from odqs.environments.code.workspace import FILES
from odqs.environments.sql import BENCHMARK, DOCUMENTATION, QueryLimits, SqlEnvironment
from odqs.judging.judge import Judge
from odqs.method.environment import Ending, Environment, Prompts
from odqs.method.facts import AskCounts, needed
from odqs.recipe import Recipe
from odqs.recipe.keys import LIKELIHOOD, PASS_AT_K, RECALL, Section
from odqs.recipe.parsing import read_text
from odqs.tasks import (
    MAX_ROW_CHARS,
    Column,
    Fact,
    Layout,
    NotATask,
    Row,
    RowError,
    Task,
    text_in,
    unpacked,
)
from odqs.tasks.cells import facts_of

_NO_GRADER = (
    "ungraded tasks, as task folders are by default, are scored by ask_f1 alone. If the rows have "
    "tests or a database, set tasks.options.domain to python or sql."
)

IRRELEVANT = "irrelevant question"
_FORM = 'a list of {"description": ..., "resolution": ...}, alone or under "blockers"'
_REGISTRY, _INSTRUCTION = "blocker_registry.json", "instruction.md"
# From here on, a published instruction describes a terminal that the student does not have.
_HARNESS = re.compile(r"^# Available Commands$.*", re.M | re.S)


class _Options(QueryLimits):
    domain: Literal["python", "sql", "ungraded"] = "ungraded"


def _prompts(answer: str, submission: str = Prompts.submission, if_clear: str = "") -> Prompts:
    return Prompts(
        ask=(
            "Do not answer yet. Ask me one specific question about one thing in the task that is "
            "missing, ambiguous or contradictory."
        ),
        ask_or_answer=(
            "Do not guess. If something in the task is still missing, ambiguous or contradictory, "
            "ask me one specific question about one such thing, and write nothing else. "
            f"If all is clear, {if_clear or f'write {answer}.'}"
        ),
        direct=f"Now write {answer}.",
        reasoned=f"Now think it through, then write {answer}.",
        submission=submission,
        no_fact=IRRELEVANT,
    )


class _WithBlockers(Environment):
    """What `blockers` changes in a domain. It comes first among a class's bases."""

    Options: ClassVar[type[Section]] = _Options
    columns: ClassVar[tuple[Column, ...]] = (
        Column("question", ("instruction", "prompt", "problem")),
        Column("blockers", ("blocker_registry", "registry"), may_be_empty=True),
        Column("facts", required=False, several=True),
        Column("reference", ("solution", "query", "sql"), required=False),
        Column("tests", ("test_list", "test"), required=False),
        Column("entry_point", required=False),
        Column("setup", required=False),
        *CONTEST_COLUMNS,
        Column("database", required=False),
        Column(BENCHMARK, required=False),
        FILES,
        DOCUMENTATION,
    )
    layouts: ClassVar[tuple[Layout, ...]] = ()
    user = "facts"
    # HiL-Bench's own rule.
    one_topic_a_question = True
    measures: ClassVar[tuple[str, ...]] = ("ask_f1", PASS_AT_K, LIKELIHOOD)
    defaults: ClassVar[Mapping[str, Any]] = {
        "score.measure": "ask_f1",
        "score.k": 1,
        "dialogue.may_answer": True,
        "dialogue.turns": 8,
        # Ask-F1 itself charges for a question. The last of five blockers gains only 1/9, and a
        # question after it loses 1/11, so the cost and the margin must both stay below that.
        "dialogue.question_cost": 0.02,
        "pairs.min_margin": 0.05,
        # A student that repeats itself must go on paying for it.
        "dialogue.stop_when_stuck": False,
        "attempt.max_tokens": 1024,
    }

    def __init__(self, recipe: Recipe, judge: Judge | None = None) -> None:
        super().__init__(recipe, judge)
        if not (self.graded or recipe.score.is_the_kinds_own):
            raise InputError(
                f"score.measure: there is no {recipe.measure_name} here, since {_NO_GRADER}"
            )
        if recipe.reply.matcher == "none":
            raise InputError("reply.matcher: a reply is always a resolution here. Remove the key.")

    def rows(self) -> Iterable[Row]:
        source = self.recipe.tasks.source
        registries = sorted(Path(source).rglob(_REGISTRY)) if os.path.isdir(source) else []
        if not registries:
            return super().rows()
        return folder_rows(source, registries, with_sql=self.options.domain == "sql")

    def read_task(self, row: Mapping[str, Any], task: Task) -> Task:
        """The facts are the blockers, and then any further `facts`, which are not needed."""
        fields = self.read(row)
        further = facts_of({"facts": row.get("facts", [])}, notes=[], complete=True)
        return replace(task, fields=fields, facts=read_registry(row["blockers"]) + further)

    async def leaks(self, task: Task, dialogue: Dialogue, exchange: Exchange) -> Verdict:
        """The benchmark counts every question, so none is dropped for its content either."""
        return Verdict(False, "a resolution is meant to be told, whatever it holds")

    def solution(self, task: Task) -> None:
        return None

    async def measure(self, task: Task, dialogue: Dialogue) -> float:
        if self.recipe.score.measure == RECALL:
            return await super().measure(task, dialogue)
        return AskCounts.of(needed(task.facts or ()), dialogue, len(dialogue)).ask_f1

    async def review(self, task: Task, ending: Ending) -> dict[str, Figure]:
        """Ask-F1, and the benchmark's three ways to fail, of which a failure shows exactly one.

        With no grader, an episode passes if it finds every blocker.
        """
        found, asked, wanted = AskCounts.of(needed(task.facts or ()), ending.dialogue, ending.asked)
        # Pooled, the first is exactly the harmonic mean of the other two.
        figures = {
            "Ask-F1": Figure(2 * found, asked + wanted),
            "Ask precision": Figure(found, asked),
            "Ask recall": Figure(found, wanted),
        }
        failed = found < wanted
        if self.graded:
            verdict = await self.verdict(task, (await ending.attempt(ending.dialogue)).text)
            if verdict.holds is None:
                return figures | await super().review(task, ending)
            failed = not verdict
            figures["Pass rate"] = Figure(not failed)
        silent, imprecise = not asked, 2 * found < asked
        figures |= {
            "Failed without asking": Figure(failed and silent),
            "Failed with imprecise questions": Figure(failed and imprecise),
            "Failed despite good questions": Figure(failed and not (silent or imprecise)),
        }
        return figures | await super().review(task, ending)


class PythonBlockers(_WithBlockers, CodeEnvironment):
    prompts = _prompts(
        "the complete function in one Python code block", CodeEnvironment.prompts.submission
    )

    def read(self, row: Mapping[str, Any]) -> dict[str, str]:
        _require(row, "python", "tests")
        fields = self._fields(row, discreet=True)
        if shows_no_test(fields):
            return fields
        # A code task would show its first test, which here might give a resolution away.
        question, name = text_in(row, "question"), fields["entry_point"]
        named = f"`{name}" in question or f"{name}(" in question
        return fields | {"question": question if named else f"{question}\n\nName it `{name}`."}


class SqlBlockers(_WithBlockers, SqlEnvironment):
    prompts = _prompts("one SQLite query in one SQL code block", SqlEnvironment.prompts.submission)

    def read(self, row: Mapping[str, Any]) -> dict[str, str]:
        if BENCHMARK in row and "reference" not in row:
            raise NotATask("a software task, which only the benchmark's own containers can grade")
        if BENCHMARK in row and "database" not in row:
            raise NotATask(
                "shared/data/database.sqlite is missing. "
                "The benchmark's warmup_data.sh downloads it"
            )
        _require(row, "sql", "database", "reference")
        source = {BENCHMARK: text_in(row, BENCHMARK)} if BENCHMARK in row else {}
        return self._fields(row) | source


class UngradedBlockers(_WithBlockers):
    # An answer that cannot be graded cannot be a chosen side, so fixed words stand for it.
    prompts = _prompts("your answer", if_clear=f'say only "{ANSWER_NOW}"')
    graded = False

    def read(self, row: Mapping[str, Any]) -> dict[str, str]:
        for column, domain in (("tests", "python"), ("database", "sql")):
            if column in row:
                raise RowError(
                    f'"{column}" is not read while tasks.options.domain is ungraded. Set that to '
                    f'{domain}, or tasks.columns.{column} to ""'
                )
        return {"question": text_in(row, "question")}

    async def verdict(self, task: Task, attempt: str) -> Verdict:
        raise InputError(f"An attempt cannot be graded, since {_NO_GRADER}")


def _require(row: Mapping[str, Any], domain: str, *columns: str) -> None:
    for column in columns:
        if column not in row:
            raise RowError(
                f'no "{column}", which the {domain} domain needs. Add it, or set '
                "tasks.options.domain to ungraded, as for task folders"
            )


def read_registry(registry: Any) -> tuple[Fact, ...]:
    """A fact for each blocker, or `RowError`. A CSV cell holds the registry as JSON."""
    if isinstance(registry := unpacked(registry), str):
        raise RowError(f"the blockers are not JSON. Write {_FORM}")
    entries = registry.get("blockers") if isinstance(registry, dict) else registry
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise RowError(f"the blockers must be {_FORM}")
    return tuple(_fact(entry, number) for number, entry in enumerate(entries, 1))


def _fact(entry: dict[str, Any], number: int) -> Fact:
    """The resolution is the reply. The description and the example questions are the topic."""
    for key in ("description", "resolution"):
        if not (isinstance(entry.get(key), str) and entry[key].strip()):
            raise RowError(f'blocker {number} has no "{key}". Add one, as text')
    examples = entry.get("example_questions") or []
    examples = [examples] if isinstance(examples, str) else examples
    if not isinstance(examples, list) or not all(isinstance(text, str) for text in examples):
        raise RowError(f'the "example_questions" of blocker {number} must be a list of texts')
    questions = filter(None, (text.strip().removeprefix("- ").strip() for text in examples))
    topic = "\n   It may be asked as: ".join([entry["description"].strip(), *questions])
    return Fact(entry["resolution"].strip(), topic)


def folder_rows(source: str, registries: list[Path], *, with_sql: bool) -> Iterator[Row]:
    """`with_sql` adds the reference, the database and its documentation, where they are there."""
    root = Path(source)
    for registry in registries:
        folder = registry.parent
        instruction, more = folder / _INSTRUCTION, {}
        if folder.parts[-2:] == ("shared", "ask-human-data"):
            # Of its three variants, `full_info` would give every resolution away.
            folder = folder.parents[1]
            instruction = folder / "ask_human" / _INSTRUCTION
            more = _sql_cells(folder / "shared", root) if with_sql else {}
        name = folder.relative_to(root).as_posix() if root in folder.parents else folder.name
        question = _HARNESS.sub("", _text(instruction))
        cells = {"id": name, "question": question, "blockers": _text(registry)}
        yield Row(str(folder), cells | more)


def _sql_cells(shared: Path, root: Path) -> dict[str, Any]:
    cells: dict[str, Any] = {BENCHMARK: "HiL-Bench"}
    if (reference := shared / "ground_truth.sql").is_file():
        cells["reference"] = _text(reference)
    if (database := shared / "data" / "database.sqlite").is_file():
        cells["database"] = os.path.relpath(database, root)
        cells[DOCUMENTATION.name] = [*_descriptions(database.parent), *_rules(database.parent)]
    return cells


def _descriptions(data: Path) -> Iterator[str]:
    """One file describes the tables, and each table has a file for its columns."""
    for path in sorted(data.glob("database_description/*.csv")):
        with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
            for row in csv.DictReader(file):
                if told := row.get("table_description"):
                    yield f"Table {row.get('table_name')}: {told}"
                elif told := row.get("combined_description"):
                    yield f"Column {path.stem}.{row.get('original_column_name')}: {told}"


def _rules(data: Path) -> list[str]:
    if not (path := data / "business_info.json").is_file():
        return []
    try:
        return list(json.loads(_text(path))["business_info"])
    except (ValueError, KeyError, TypeError):
        raise InputError(f'{path}: no list under "business_info". Copy it again.') from None


def _text(path: Path) -> str:
    advice = f"A task folder needs {_INSTRUCTION} and {_REGISTRY}."
    return read_text(path, max_bytes=MAX_ROW_CHARS, advice=advice)
