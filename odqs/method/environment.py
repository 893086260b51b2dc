"""What the episode loop asks of a kind of task. docs/environments.md shows how to write one."""

import re
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

from odqs.core.engine import Completion
from odqs.core.records import Dialogue, Exchange, Figure, Flag, Message
from odqs.core.short_answer import ShortAnswer
from odqs.core.verdict import Verdict
from odqs.method.judge import Judge
from odqs.method.prompts import Prompts, chat, spoken
from odqs.recipe import Recipe
from odqs.recipe.keys import PASS_AT_K, Section
from odqs.recipe.parsing import validated
from odqs.tasks import Column, Row, Task, read_rows


class Write(Protocol):
    """One sample from the student. `options` replace fields of the request, such as `stop`."""

    async def __call__(self, messages: list[Message], **options: Any) -> Completion: ...


@dataclass(frozen=True)
class Ending:
    """A finished episode. `asked` counts dropped questions too, which `dialogue` lacks.

    `attempt` has the student try the task afresh, after any dialogue.
    """

    dialogue: Dialogue
    asked: int
    attempt: Callable[[Dialogue], Awaitable[Completion]]


class Environment(ABC):
    """Both roles see a task's `question` field. Only the teacher sees its `notes`, if any."""

    columns: ClassVar[tuple[Column, ...]]
    prompts: ClassVar[Prompts]
    # Dotted recipe keys whose defaults differ for this kind.
    defaults: ClassVar[Mapping[str, Any]] = {}
    # The keys of `tasks.options`.
    Options: ClassVar[type[Section]] = Section
    # What `score.measure` may be. Any but Pass@k is given by `measure`.
    measures: ClassVar[tuple[str, ...]] = (PASS_AT_K,)
    # How a direct attempt starts, if it is a single line.
    lead: ClassVar[str] = ""
    # Where the sampling of a question ends.
    ask_stop: ClassVar[tuple[str, ...]] = ()

    # A worker may not have the user's files, so it is given a subclass that holds `functions`.
    carried: ClassVar[Mapping[str, Callable[..., Any]]] = {}
    # It is there while the episode is played, if `roles` names it.
    judge: Judge

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.options: Any = validated(
            self.Options, recipe.tasks.options, "recipe", "tasks.options."
        )

    def roles(self) -> Collection[str]:
        """Which of "teacher" and "judge" it needs. With no teacher, `reply` must give the reply."""
        return ("teacher",)

    def check(self) -> None:  # noqa: B027
        """Raise `OdqsError` if this machine cannot grade."""

    def functions(self) -> Mapping[str, Callable[..., Any]]:
        """The user's own functions that it calls, by import path."""
        return {}

    # Tasks

    def rows(self) -> Iterable[Row]:
        """The rows of `tasks.source`. Override it for another format, or to make tasks up."""
        tasks = self.recipe.tasks
        return read_rows(tasks.source, subset=tasks.subset, split=tasks.split)

    def read(self, row: Mapping[str, Any]) -> dict[str, str]:
        """Turn a row, keyed by `columns`, into a task's fields, or raise `RowError`."""
        return {column: str(value).strip() for column, value in row.items()}

    def forms(self, fields: dict[str, str]) -> Mapping[str, dict[str, str]]:
        """The tasks that one row gives, by name. They stay on one side of a split."""
        return {"": fields}

    async def defect(self, task: Task) -> str | None:
        """The reason to skip a task that cannot be graded."""
        return None

    # The dialogue

    async def lead_in(self, task: Task, dialogue: Dialogue, write: Write) -> str | None:
        """The student's reasoning, at whose end its candidates branch. None if it asks no more."""
        return ""

    def question_in(self, said: str) -> str:
        """The part of a candidate that is put to the teacher. Empty if it has none."""
        if not self.recipe.ask.scaffold:
            return said
        labelled = re.findall(r"(?im)^[\W\d]*question\W*:\**(.*\n?.*?\?|.+)", said)
        return str((labelled or re.findall(r"[^.!?:\n]*\?", said) or [""])[-1]).strip(" *-\n")

    async def question_flag(self, task: Task, dialogue: Dialogue, question: str) -> Flag | None:
        """The flag for a question that states the answer, or only asks for it."""
        return None

    async def reply(self, task: Task, dialogue: Dialogue, question: str, said: str) -> str:
        """The reply to a question. `said` is the teacher model's, or empty if there is none."""
        return said

    async def leaks(self, task: Task, dialogue: Dialogue, exchange: Exchange) -> Verdict:
        """Whether the reply of the exchange that follows `dialogue` gives the answer away."""
        return Verdict(False, "this kind of task has no leak check")

    def is_over(self, task: Task, dialogue: Dialogue) -> bool:
        """Whether the game's own rules end the episode here."""
        return False

    # Scores

    @abstractmethod
    async def verdict(self, task: Task, attempt: str) -> Verdict:
        """Whether an attempt is correct. A fault of the grader's own must raise."""

    async def grade(self, task: Task, attempt: str) -> float:
        """A grade in [0, 1], where 1 is correct. Override it to give partial credit."""
        return float((await self.verdict(task, attempt)).holds)

    def short_answer(self, task: Task) -> ShortAnswer | None:
        """The answer, if it is one that token probabilities can score."""
        return None

    async def measure(self, task: Task, dialogue: Dialogue) -> float:
        """Where a dialogue stands under `score.measure`, in [0, 1]."""
        raise NotImplementedError

    async def worth(self, task: Task, dialogue: Dialogue) -> float:
        """The score of the dialogue's last question. Override it to average out a reply's luck."""
        return await self.measure(task, dialogue)

    def needs_asking(self, task: Task) -> bool:
        return bool(task.fields.get("notes"))

    async def review(self, task: Task, ending: Ending) -> dict[str, Figure]:
        """Figures for reports and evaluations, by their labels."""
        if not self.recipe.dialogue.may_answer:
            return {}
        if self.needs_asking(task):
            return {"Missed asks": Figure(not ending.asked)}
        return {"Needless asks": Figure(bool(ending.asked))}

    # Prompts grow at the end: the task, the dialogue, then the instruction of the moment. A turn's
    # ask and all its attempts therefore share a prefix that the engine has already computed.

    def wording(self) -> dict[str, str]:
        """The recipe's prompt keys, where it does not set them."""
        return {
            "ask.instruction": self.prompts.asking(self.recipe),
            "reply.system": self.prompts.teacher,
            "attempt.instruction": getattr(self.prompts, self.recipe.attempt.style),
        }

    def ask_prompt(self, task: Task, dialogue: Dialogue) -> list[Message]:
        step = self.recipe.ask
        return chat(step.system, [task.fields["question"], *spoken(dialogue)], step.instruction)

    def attempt_prompt(self, task: Task, dialogue: Dialogue) -> list[Message]:
        step = self.recipe.attempt
        return chat(step.system, [task.fields["question"], *spoken(dialogue)], step.instruction)

    def reply_prompt(
        self, task: Task, dialogue: Dialogue, question: str, *, again: bool = False
    ) -> list[Message]:
        step, said = self.recipe.reply, [*spoken(dialogue), question]
        said[0] = f"{self.briefing(task)}\n\n{said[0]}"
        return chat(step.system, said, step.instruction, self.prompts.reminder if again else None)

    def solve_prompt(self, task: Task) -> list[Message]:
        """The teacher's own attempt, for `select.teacher_solves`."""
        return chat(None, [self.briefing(task)], self.prompts.reasoned)

    def briefing(self, task: Task) -> str:
        """What the teacher knows of the task."""
        notes = task.fields.get("notes")
        return f"Task: {task.fields['question']}" + (f"\n\nYour notes: {notes}" if notes else "")
