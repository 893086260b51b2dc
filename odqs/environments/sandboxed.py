"""What code and SQL share: an attempt is a program, which is graded by running it in the sandbox.

A fault of the sandbox raises, and is never a verdict.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar, TypeAlias

from pydantic import Field, PositiveFloat

from odqs.core.records import Dialogue, Exchange
from odqs.core.task import Verdict
from odqs.environments.grading import AnswerForm
from odqs.judging.judge import Judge
from odqs.method.environment import Environment
from odqs.recipe import Recipe
from odqs.recipe.keys import LIKELIHOOD, PASS_AT_K, Section
from odqs.sandbox import Job, Sandbox
from odqs.tasks import Task

Fields: TypeAlias = Mapping[str, str]

# Far more than any answer takes. It bounds the parsing, which is done outside the sandbox.
MAX_CHARACTERS = 100_000
# The most programs that are run for one text.
MAX_PROGRAMS = 16


class Limits(Section):
    """What the sandbox allows a program. `seconds` covers all of a task's tests."""

    sandbox: bool = True
    seconds: PositiveFloat = 15.0
    memory_mb: int = Field(default=1024, ge=64)


class NoProgram(Exception):
    """The response plainly holds nothing to run, which is wrong. The message says why."""


class SandboxEnvironment(Environment, ABC):
    """An attempt is right if its program passes, and a text with such a program is a leak."""

    Options: ClassVar[type[Section]] = Limits
    measures: ClassVar[tuple[str, ...]] = (PASS_AT_K, LIKELIHOOD)
    questions_only = True
    screens = True
    copy_form: ClassVar[AnswerForm]
    # It passes wherever the kind's programs can run at all.
    trivial_job: ClassVar[Job]

    def __init__(self, recipe: Recipe, judge: Judge | None = None) -> None:
        super().__init__(recipe, judge)
        limits = self.options
        self.sandbox = Sandbox(
            isolate=limits.sandbox, seconds=limits.seconds, memory_mb=limits.memory_mb
        )

    @abstractmethod
    def programs(self, fields: Fields, response: str) -> list[Any]:
        """Each version that a response offers, or none if it is not in the form asked for."""

    @abstractmethod
    def marked_programs(self, fields: Fields, text: str) -> list[Any]:
        """Whatever a reply or a question marks as code, and might be a solution."""

    @abstractmethod
    def quotes_reference(self, fields: Fields, text: str) -> bool:
        """Whether a text has the reference's own code, marked or not."""

    @abstractmethod
    async def run(self, fields: Fields, program: Any) -> Verdict:
        """Whether one program passes."""

    def check(self) -> None:
        self.sandbox.check(self.trivial_job)

    def close(self) -> None:
        self.sandbox.close()

    async def passes(self, fields: Fields, response: str, judge: Judge | None = None) -> Verdict:
        """With no `judge`, a response whose code is not fenced or alone stays unread."""
        return await self.copy_form.graded(judge, response, partial(self._by_rule, fields))

    async def leaks(self, task: Task, dialogue: Dialogue, exchange: Exchange) -> Verdict:
        fields, text = task.fields, exchange.reply
        if not text.strip():
            return Verdict(False, "it is empty")
        if len(text) > MAX_CHARACTERS:
            return Verdict(True, "is too long to check")
        if self.quotes_reference(fields, text):
            return Verdict(True, "holds the reference's code")
        programs = await asyncio.to_thread(self.marked_programs, fields, text)
        for program in programs[-MAX_PROGRAMS:]:
            if await self.run(fields, program):
                return Verdict(True, "holds code that solves the task")
        return Verdict(None, "holds no marked code that solves the task")

    async def _by_rule(self, fields: Fields, text: str) -> Verdict:
        if len(text) > MAX_CHARACTERS:
            return Verdict(False, f"the response is longer than {MAX_CHARACTERS:,} characters")
        try:
            programs = dict.fromkeys(await asyncio.to_thread(self.programs, fields, text))
        except NoProgram as error:
            return Verdict(False, str(error))
        except RecursionError:
            return Verdict(False, "the program is nested too deeply")
        if not 0 < len(programs) <= MAX_PROGRAMS:
            return Verdict(None, "its code is not in one code block")
        verdicts = [await self.run(fields, program) for program in programs]
        if len({verdict.holds for verdict in verdicts}) > 1:
            return Verdict(None, "it holds several answers, and only some are right")
        return verdicts[-1]
