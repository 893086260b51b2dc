"""Code's reader and grader, which `blockers` and `pir` use too."""

import re
from collections.abc import Mapping
from typing import Any

from pydantic import Field, PositiveFloat

from odqs.core.records import Dialogue, Exchange, Flag
from odqs.core.verdict import Verdict
from odqs.environments.code.answer_requests import asks_for_solution
from odqs.environments.code.blocks import lines_of
from odqs.environments.code.grader import CodeGrader
from odqs.environments.code.layouts import COLUMNS, read_problem
from odqs.method.parts import Grader, Reader
from odqs.recipe.keys import Section
from odqs.tasks import NOTES, Task, text_in


class Limits(Section):
    """What the sandbox allows a program."""

    sandbox: bool = True
    seconds: PositiveFloat = 15.0
    memory_mb: int = Field(default=1024, ge=64)


def _read(row: Mapping[str, Any]) -> dict[str, str]:
    return read_problem(row) | ({"notes": text_in(row, "notes")} if "notes" in row else {})


CODE_READER = Reader((*COLUMNS, NOTES), _read)


class TestsGrader(Grader):
    """Grades by a task's hidden tests. With `guard`, code that passes them is also a leak."""

    def __init__(self, limits: Limits, *, guard: bool = True) -> None:
        self._grader = CodeGrader(**limits.model_dump(include=set(Limits.model_fields)))
        self._guard = guard

    def check(self) -> None:
        self._grader.check()

    async def defect(self, task: Task) -> str | None:
        return None if await self._grader.reference_passes(task.fields) else "reference_fails"

    async def verdict(self, task: Task, attempt: str) -> Verdict:
        return await self._grader.grade(task.fields, attempt)

    def reference(self, task: Task) -> str | None:
        code, stub = "\n".join(lines_of(task.fields["reference"])).rstrip(), task.fields["stub"]
        if "```" in code or not code:
            return code or None
        is_body = stub and not re.search(
            rf"(?m)^(async )?(def|class) {task.fields['entry_point']}\b", code
        )
        whole = f"{stub.rstrip()}\n{code}" if is_body else code.lstrip("\n")
        return f"```python\n{whole}\n```"

    async def leaks(self, task: Task, dialogue: Dialogue, exchange: Exchange) -> Verdict:
        if not self._guard:
            return await super().leaks(task, dialogue, exchange)
        return await self._grader.leaks(task.fields, exchange.reply)

    async def question_flag(self, task: Task, dialogue: Dialogue, question: str) -> Flag | None:
        if self._guard and await self._grader.leaks(task.fields, question):
            return Flag.STATES_ANSWER
        return Flag.ASKS_ANSWER if self._guard and asks_for_solution(question) else None
