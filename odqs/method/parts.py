"""The parts that an environment hands its jobs to. Kinds of task share them.

Each class here is a default, and `Environment` says what each method is for.
"""

import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from odqs.core.engine import Completion
from odqs.core.records import Dialogue, Exchange, Figure, Flag, Message
from odqs.core.short_answer import ShortAnswer
from odqs.core.verdict import Verdict
from odqs.method.facts import SYSTEM, Fact, listed_facts, noted_facts
from odqs.method.prompts import chat, spoken
from odqs.method.tools import Tool, ToolState
from odqs.recipe import Recipe, Step
from odqs.tasks import Column, Task


class Write(Protocol):
    """Draws one sample from the student. `options` replace fields of the request."""

    async def __call__(self, messages: list[Message], **options: Any) -> Completion: ...


@dataclass(frozen=True)
class Ending:
    """A finished episode. `asked` counts dropped questions too, which `dialogue` lacks.

    `attempt` has the student try the task afresh, after any dialogue.
    """

    dialogue: Dialogue
    asked: int
    attempt: Callable[[Dialogue], Awaitable[Completion]]


def _as_text(row: Mapping[str, Any]) -> dict[str, str]:
    return {column: str(value).strip() for column, value in row.items()}


class Reader(NamedTuple):
    """The columns of a task file, and how a row becomes a task's fields."""

    columns: tuple[Column, ...] = ()
    read: Callable[[Mapping[str, Any]], dict[str, str]] = _as_text


@dataclass
class Prompter:
    """The student's prompts: the task, the dialogue, then the instruction of the moment.

    They grow only at the end, so a turn's ask and its attempts share a cached prefix.
    """

    recipe: Recipe

    def ask_prompt(self, task: Task, dialogue: Dialogue) -> list[Message]:
        return self._chat(task, dialogue, self.recipe.ask)

    def attempt_prompt(self, task: Task, dialogue: Dialogue) -> list[Message]:
        return self._chat(task, dialogue, self.recipe.attempt)

    async def lead_in(self, task: Task, dialogue: Dialogue, write: Write) -> str | None:
        return ""

    def question_in(self, said: str) -> str:
        if not self.recipe.ask.scaffold:
            return said
        labelled = re.findall(r"(?im)^[\W\d]*question\W*:\**(.*\n?.*?\?|.+)", said)
        return str((labelled or re.findall(r"[^.!?:\n]*\?", said) or [""])[-1]).strip(" *-\n")

    def _chat(self, task: Task, dialogue: Dialogue, step: Step) -> list[Message]:
        system = "\n\n".join(filter(None, (step.system, task.fields.get(SYSTEM))))
        return chat(system, [task.fields["question"], *spoken(dialogue)], step.instruction)


@dataclass
class Replier:
    """A tutor, who writes freely unless the task lists facts."""

    recipe: Recipe

    def facts(self, task: Task) -> tuple[Fact, ...] | None:
        if not self.recipe.reply.matches:
            return None
        # With no teacher to write a reply, a task that lists no facts has its notes.
        listed = listed_facts(task)
        return noted_facts(task) if listed is None and not self.recipe.teacher else listed

    def briefing(self, task: Task) -> str:
        notes = task.fields.get("notes")
        return f"Task: {task.fields['question']}" + (f"\n\nYour notes: {notes}" if notes else "")

    def prompt(self, briefing: str, said: list[str], reminder: str | None) -> list[Message]:
        step, opening = self.recipe.reply, f"{briefing}\n\n{said[0]}"
        return chat(step.system, [opening, *said[1:]], step.instruction, reminder)

    def reply(self, said: str) -> str:
        return said


class User(Replier):
    """A user, whose notes are facts too."""

    def facts(self, task: Task) -> tuple[Fact, ...] | None:
        if not self.recipe.reply.matches:
            return None
        return noted_facts(task) if (listed := listed_facts(task)) is None else listed


class Grader:
    """Grades attempts, and finds the answer in replies and questions."""

    # Whether a dry run asks it for each task's `defect`, which must then need no model.
    screens = False

    def check(self) -> None:
        pass

    def close(self) -> None:
        pass

    async def defect(self, task: Task) -> str | None:
        return None

    async def verdict(self, task: Task, attempt: str) -> Verdict:
        raise NotImplementedError

    async def credit(self, task: Task, attempt: str) -> float | None:
        """A partial grade, or None where the verdict is all there is."""
        return None

    def short_answer(self, task: Task) -> ShortAnswer | None:
        return None

    def reference(self, task: Task) -> str | None:
        return None

    async def leaks(self, task: Task, dialogue: Dialogue, exchange: Exchange) -> Verdict:
        return Verdict(False, "this kind of task has no leak check")

    async def question_flag(self, task: Task, dialogue: Dialogue, question: str) -> Flag | None:
        return None


class Reviewer:
    """A kind's own measure, and its figures of a finished episode."""

    async def measure(self, task: Task, dialogue: Dialogue) -> float:
        raise NotImplementedError

    async def figures(self, task: Task, ending: Ending) -> dict[str, Figure]:
        return {}


class Workbench:
    """A kind's own tools, and what a submitted answer stands for."""

    answer = "your answer"

    def tools(self, task: Task, state: ToolState) -> Sequence[Tool]:
        return ()

    def submitted(self, task: Task, answer: str, state: ToolState) -> str:
        return answer


@dataclass
class Parts:
    prompter: Prompter
    replier: Replier
    reader: Reader = field(default_factory=Reader)
    grader: Grader = field(default_factory=Grader)
    reviewer: Reviewer = field(default_factory=Reviewer)
    workbench: Workbench = field(default_factory=Workbench)
