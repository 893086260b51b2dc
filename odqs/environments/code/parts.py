"""Code's reader and grader, which `blockers` and `pir` use too."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pydantic import Field, PositiveFloat

from odqs.core.records import Dialogue, Exchange, Flag, Message
from odqs.core.verdict import Verdict
from odqs.environments.code.answer_requests import asks_for_solution
from odqs.environments.code.blocks import lines_of
from odqs.environments.code.grader import CodeGrader
from odqs.environments.code.harness import SUPPLIED, reads_stdin
from odqs.environments.code.layouts import COLUMNS, read_problem
from odqs.environments.code.starters import naming_all
from odqs.environments.code.workspace import read_files
from odqs.method.parts import Grader, Prompter, Reader
from odqs.recipe import Step
from odqs.recipe.keys import Section
from odqs.tasks import NOTES, Task, text_in


class Limits(Section):
    """What the sandbox allows a program."""

    sandbox: bool = True
    seconds: PositiveFloat = 15.0
    memory_mb: int = Field(default=1024, ge=64)


def read_code(row: Mapping[str, Any], *, discreet: bool = False) -> dict[str, str]:
    notes = {"notes": text_in(row, "notes")} if "notes" in row else {}
    return read_problem(row, discreet=discreet) | notes | read_files(row)


CODE_READER = Reader((*COLUMNS, NOTES), read_code)


def fitted(instruction: str, task: Task) -> str:
    """An instruction that asks for a function, reworded if the task is to write a program."""
    if not reads_stdin(task.fields):
        return instruction
    return instruction.replace("the complete function", "the complete program")


class CodePrompter(Prompter):
    """Asks for what the tests need: a whole program, or names that the question leaves out."""

    def _chat(self, task: Task, dialogue: Dialogue, step: Step) -> list[Message]:
        if step.instruction:
            step = step.model_copy(update={"instruction": fitted(step.instruction, task)})
        # Not in the task's own question, since stored runs hold the hash of that.
        used = f"{task.fields.get('names', '')} {task.fields.get('imported', '')}".split()
        names = [name for name in used if name not in SUPPLIED]
        fields = {**task.fields, "question": naming_all(task.fields["question"], names)}
        return super()._chat(replace(task, fields=fields), dialogue, step)


class TestsGrader(Grader):
    """Grades by a task's hidden tests. With `guard`, code that passes them is also a leak."""

    screens = True

    def __init__(self, limits: Limits, *, guard: bool = True) -> None:
        self._grader = CodeGrader(**limits.model_dump(include=set(Limits.model_fields)))
        self._guard, self.sandbox = guard, self._grader.sandbox

    def check(self) -> None:
        self._grader.check()

    def close(self) -> None:
        self._grader.close()

    async def defect(self, task: Task) -> str | None:
        if not await self._grader.reference_passes(task.fields):
            return "reference_fails"
        return "empty_program_passes" if await self._grader.idle_passes(task.fields) else None

    async def verdict(self, task: Task, attempt: str) -> Verdict:
        verdict = await self._grader.grade(task.fields, attempt)
        if verdict and await self._grader.idle_passes(task.fields):
            raise ValueError("The tests cannot grade anything: a program that does nothing passes.")
        return verdict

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
