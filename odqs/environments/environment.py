"""What the episode loop asks of a kind of task, and the chat layout that kinds share.

Prompts grow at the end: the task, the dialogue, then the instruction of the moment. A turn's ask
and all its attempts therefore share a prefix that the engine has already computed.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from odqs.grading.verdict import Verdict
from odqs.recipe import Recipe, Step
from odqs.recipe.keys import Section
from odqs.recipe.text import validated
from odqs.records import Dialogue, Exchange, Flag, Message
from odqs.scoring.exact import ShortAnswer
from odqs.tasks import Column, Task


@dataclass(frozen=True)
class Prompts:
    """An environment's wording. A recipe's `system` and `instruction` keys replace it."""

    ask: str
    direct: str
    reasoned: str
    teacher: str
    # Added to the question when the first reply leaked.
    reminder: str


class Environment(ABC):
    """Both roles see a task's `question` field. Only the teacher sees its `notes`, if any."""

    columns: ClassVar[tuple[Column, ...]]
    prompts: ClassVar[Prompts]
    # Dotted recipe keys whose defaults differ for this kind.
    defaults: ClassVar[Mapping[str, Any]] = {}
    # The keys of `tasks.options`.
    Options: ClassVar[type[Section]] = Section
    # How a direct attempt starts, if it is a single line.
    lead: ClassVar[str] = ""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.options = validated(self.Options, recipe.tasks.options, "recipe", "tasks.options.")

    @abstractmethod
    def read(self, row: Mapping[str, Any]) -> dict[str, str]:
        """Turn a row, keyed by `columns`, into a task's fields, or raise `RowError`."""

    @abstractmethod
    async def verdict(self, task: Task, attempt: str) -> Verdict:
        """Whether an attempt is correct. A fault of the grader's own must raise."""

    async def grade(self, task: Task, attempt: str) -> float:
        """A grade in [0, 1], where 1 is correct. Override it to give partial credit."""
        return float((await self.verdict(task, attempt)).holds)

    @abstractmethod
    async def leaks(self, task: Task, dialogue: Dialogue, exchange: Exchange) -> Verdict:
        """Whether the reply of the exchange that follows `dialogue` gives the answer away."""

    async def question_flag(self, task: Task, dialogue: Dialogue, question: str) -> Flag | None:
        """The flag for a question that states the answer, or only asks for it."""
        return None

    async def defect(self, task: Task) -> str | None:
        """The reason to skip a task that cannot be graded."""
        return None

    def short_answer(self, task: Task) -> ShortAnswer | None:
        """The answer, if it is one that token probabilities can score."""
        return None

    def check(self) -> None:  # noqa: B027
        """Raise `OdqsError` if this machine cannot grade."""

    def ask_prompt(self, task: Task, dialogue: Dialogue) -> list[Message]:
        return self._student_prompt(task, dialogue, self.recipe.ask)

    def attempt_prompt(self, task: Task, dialogue: Dialogue) -> list[Message]:
        return self._student_prompt(task, dialogue, self.recipe.attempt)

    def reply_prompt(
        self, task: Task, dialogue: Dialogue, question: str, *, again: bool = False
    ) -> list[Message]:
        step = self.recipe.reply
        said = [text for exchange in dialogue for text in (exchange.question, exchange.reply)]
        said.append(question)
        said[0] = f"{self._briefing(task)}\n\n{said[0]}"
        return _chat(step.system, said, step.instruction, self.prompts.reminder if again else None)

    def solve_prompt(self, task: Task) -> list[Message]:
        """The teacher's own attempt, for `select.teacher_solves`."""
        return _chat(None, [self._briefing(task)], self.prompts.reasoned)

    def _student_prompt(self, task: Task, dialogue: Dialogue, step: Step) -> list[Message]:
        said = [text for exchange in dialogue for text in (exchange.question, exchange.reply)]
        return _chat(step.system, [task.fields["question"], *said], step.instruction)

    def _briefing(self, task: Task) -> str:
        notes = task.fields.get("notes")
        return f"Task: {task.fields['question']}" + (f"\n\nYour notes: {notes}" if notes else "")


def _chat(system: str | None, said: Sequence[str], *instructions: str | None) -> list[Message]:
    """User and assistant take turns, and the instructions close the user's last message."""
    *earlier, last = said
    texts = [*earlier, "\n\n".join(filter(None, (last, *instructions)))]
    chat = [Message(role=("user", "assistant")[i % 2], content=t) for i, t in enumerate(texts)]
    return [Message(role="system", content=system), *chat] if system else chat
