"""Code tasks: a Python function to write, graded by hidden tests in the sandbox."""

from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import Field, PositiveFloat

from odqs.core.records import Dialogue, Exchange, Flag
from odqs.core.verdict import Verdict
from odqs.environments.code.answer_requests import asks_for_solution
from odqs.environments.code.grader import CodeGrader
from odqs.environments.code.layouts import COLUMNS, read_problem
from odqs.method.environment import Environment
from odqs.method.prompts import Prompts
from odqs.recipe import Recipe
from odqs.recipe.keys import Section
from odqs.tasks import NOTES, RowError, Task


class CodeEnvironment(Environment):
    class Options(Section):
        sandbox: bool = True
        seconds: PositiveFloat = 15.0
        memory_mb: int = Field(default=1024, ge=64)

    columns = (*COLUMNS, NOTES)
    prompts = Prompts(
        ask="Do not write code yet. Ask me one short question that would help you write it.",
        direct="Now write the complete function in one Python code block, and nothing else.",
        reasoned="Now think it through, then write the complete function in one Python code block.",
        teacher=(
            "You are a programming tutor. Answer the student's question in a few sentences. "
            "Never write code, and never give or confirm a full solution."
        ),
        reminder="Reply in words only. Write no code at all.",
    )
    defaults: ClassVar[Mapping[str, Any]] = {"attempt.max_tokens": 1024}

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self._grader = CodeGrader(**self.options.model_dump())

    def check(self) -> None:
        self._grader.check()

    def read(self, row: Mapping[str, Any]) -> dict[str, str]:
        if not isinstance(notes := row.get("notes", ""), str):
            raise RowError(f'"notes" holds a {type(notes).__name__}. Make it text')
        return read_problem(row) | ({"notes": notes.strip()} if notes else {})

    async def defect(self, task: Task) -> str | None:
        return None if await self._grader.reference_passes(task.fields) else "reference_fails"

    async def verdict(self, task: Task, attempt: str) -> Verdict:
        return await self._grader.grade(task.fields, attempt)

    async def leaks(self, task: Task, dialogue: Dialogue, exchange: Exchange) -> Verdict:
        return await self._grader.leaks(task.fields, exchange.reply)

    async def question_flag(self, task: Task, dialogue: Dialogue, question: str) -> Flag | None:
        if await self._grader.leaks(task.fields, question):
            return Flag.STATES_ANSWER
        return Flag.ASKS_ANSWER if asks_for_solution(question) else None
