"""SQL tasks: a request, a database, and a query whose rows are the answer."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

from odqs.environments.code.parts import Limits
from odqs.environments.sql.databases import Databases
from odqs.environments.sql.explorer import DOCUMENTATION, Explorer
from odqs.environments.sql.layouts import LAYOUTS
from odqs.environments.sql.parts import GuardedGrader, read_request
from odqs.method.environment import Environment
from odqs.method.parts import User
from odqs.method.prompts import USER_PROMPTS
from odqs.recipe import Recipe
from odqs.recipe.keys import LIKELIHOOD, PASS_AT_K, Count
from odqs.tasks import NOTES, Column, text_in


class SqlEnvironment(Environment):
    class Options(Limits):
        max_rows: Count = 10_000

    columns = (
        Column("question", ("instruction", "prompt", "problem", "request")),
        Column("database", ("db_id", "db", "db_path")),
        # "query" comes before "sql", where Spider has the parsed query.
        Column("reference", ("reference_sql", "gold_sql", "query", "sql", "solution")),
        NOTES,
    )
    layouts = LAYOUTS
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
    )
    measures = (PASS_AT_K, LIKELIHOOD)
    questions_only = True
    defaults: ClassVar[Mapping[str, Any]] = {
        "dialogue.may_answer": True,
        "dialogue.turns": 3,
        "attempt.max_tokens": 1024,
    }

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self._databases = Databases(recipe.tasks.source)
        self._parts.replier = User(recipe)
        grader = GuardedGrader(self._databases, **self.options.model_dump())
        self._parts.grader, self._parts.workbench = grader, Explorer(grader)
        self._read_with_tools(DOCUMENTATION)

    def read(self, row: Mapping[str, Any]) -> dict[str, str]:
        """`question` is the request and the schema, and `request` the first alone."""
        fields = read_request(row, self._databases) | {"request": text_in(row, "question")}
        return fields | ({"notes": text_in(row, "notes")} if "notes" in row else {})
