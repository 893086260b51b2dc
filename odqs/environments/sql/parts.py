"""SQL's reader, which `blockers` uses too, and its leak guard."""

import re
from collections.abc import Mapping
from typing import Any

from odqs.core.records import Dialogue, Exchange, Flag
from odqs.core.verdict import Verdict
from odqs.environments.code.answer_requests import asks_for_solution
from odqs.environments.sql.databases import Databases
from odqs.environments.sql.explorer import read_documentation
from odqs.environments.sql.grader import SqlGrader
from odqs.tasks import Task, text_in

_QUERY = re.compile(r"\b(?:sql(?:ite)? )?query\b|\bsql\b", re.I)


def read_request(row: Mapping[str, Any], databases: Databases) -> dict[str, str]:
    schema, database = databases.read(text_in(row, "database"))
    question = f"{text_in(row, 'question')}\n\nThe SQLite database:\n{schema}"
    fields = {"question": question, **database, "reference": text_in(row, "reference")}
    return fields | read_documentation(row)


class GuardedGrader(SqlGrader):
    """A reply or a question that holds a correct query gives the answer away."""

    async def leaks(self, task: Task, dialogue: Dialogue, exchange: Exchange) -> Verdict:
        if await self.verdict(task, exchange.reply):
            return Verdict(True, "the reply holds a query that returns the reference's rows")
        return Verdict(False, "the reply holds no correct query")

    async def question_flag(self, task: Task, dialogue: Dialogue, question: str) -> Flag | None:
        if await self.verdict(task, question):
            return Flag.STATES_ANSWER
        return Flag.ASKS_ANSWER if asks_for_solution(_QUERY.sub("code", question)) else None
