"""What the episode loop asks of a kind of task. docs/environments.md shows how to write one."""

from abc import ABC
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Any, ClassVar

from odqs.core.errors import InputError
from odqs.core.imports import import_function
from odqs.core.records import Dialogue, Exchange, Figure, Flag, Message
from odqs.core.short_answer import ShortAnswer
from odqs.core.verdict import Verdict
from odqs.method.facts import COMPLETE, Fact, recall
from odqs.method.judge import Judge
from odqs.method.parts import Ending, Grader, Parts, Prompter, Replier, User, Write
from odqs.method.prompts import Prompts, chat, spoken
from odqs.method.tools import Tool, ToolState
from odqs.recipe import Recipe
from odqs.recipe.keys import PASS_AT_K, RECALL, Section
from odqs.recipe.parsing import validated
from odqs.tasks import Column, Layout, Row, Task, read_rows


class Environment(ABC):
    """Both roles see a task's `question` field. Only the teacher sees its `notes`, if any.

    Override a method, or replace the one of `_parts` that it hands its job to.
    """

    columns: ClassVar[tuple[Column, ...]]
    # Public sets whose rows are rewritten into those columns.
    layouts: ClassVar[tuple[Layout, ...]] = ()
    prompts: ClassVar[Prompts]
    # Dotted recipe keys whose defaults differ for this kind.
    defaults: ClassVar[Mapping[str, Any]] = {}
    # The keys of `tasks.options`.
    Options: ClassVar[type[Section]] = Section
    # What `score.measure` may be. Any but Pass@k and likelihood is given by `measure`.
    measures: ClassVar[tuple[str, ...]] = (PASS_AT_K,)
    # How a direct attempt starts, if it is a single line.
    lead: ClassVar[str] = ""
    # Where the sampling of a question ends.
    ask_stop: ClassVar[tuple[str, ...]] = ()

    # Whether a text that asks nothing is a statement. In a game it may be a move.
    questions_only: ClassVar[bool] = False
    # The reply to a question that gets no fact.
    no_fact_reply: ClassVar[str] = "I have nothing to tell you about that."
    # A worker may not have the user's files, so it is given a subclass that holds these.
    sent_functions: ClassVar[Mapping[str, Callable[..., Any]]] = {}
    # It is there while the episode is played, if `roles` names it.
    judge: Judge

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.options: Any = validated(
            self.Options, recipe.tasks.options, "recipe", "tasks.options."
        )
        self._parts = Parts(Prompter(recipe), Replier(recipe))

    def roles(self) -> Collection[str]:
        """Which of "teacher" and "judge" it needs. With no teacher, `reply` must give the reply."""
        return ("teacher",)

    def check(self) -> None:
        """Raise `OdqsError` if this machine cannot grade."""
        self._parts.grader.check()

    def user_functions(self) -> Mapping[str, Callable[..., Any]]:
        """The user's own functions that it calls, by import path."""
        if self.sent_functions or not (path := self.recipe.reply.function):
            return self.sent_functions
        return {path: import_function(path, "reply.matcher", "match(question, facts)")}

    # Tasks

    def rows(self) -> Iterable[Row]:
        """The rows of `tasks.source`. Override it for another format, or to make tasks up."""
        tasks = self.recipe.tasks
        return read_rows(tasks.source, subset=tasks.subset, split=tasks.split)

    def read(self, row: Mapping[str, Any]) -> dict[str, str]:
        """Turn a row, keyed by `columns`, into a task's fields, or raise `RowError`."""
        return self._parts.reader.read(row)

    def read_with_facts(self, row: Mapping[str, Any]) -> dict[str, str]:
        """As `read`, for a row with facts, which nothing that the student sees may give away."""
        return self.read(row)

    def would_misread(self, task: Task, answer: str) -> bool:
        """Whether the grader needs a form that this logged answer was never asked for."""
        return False

    def last_reply(self, row: Mapping[str, Any]) -> str:
        """The assistant's message that ends the row's conversation, and is no part of the task."""
        return ""

    def forms(self, fields: dict[str, str]) -> Mapping[str, dict[str, str]]:
        """The tasks that one row gives, by name. They stay on one side of a split."""
        return {"": fields}

    async def defect(self, task: Task) -> str | None:
        """The reason to skip a task that cannot be graded."""
        return await self._parts.grader.defect(task)

    def screener(self) -> Grader | None:
        """The grader, if it can find defects in a dry run."""
        return self._parts.grader if self._parts.grader.screens else None

    # The dialogue

    def known_facts(self, task: Task) -> tuple[Fact, ...] | None:
        """The facts that replies come from, or None where `reply` gives the reply."""
        return self._parts.replier.facts(task)

    def has_user(self) -> bool:
        """Whether the teacher plays a user, whose notes are facts."""
        return isinstance(self._parts.replier, User)

    def takes_facts(self) -> bool:
        return self.has_user() or "teacher" in self.roles()

    def writes_replies(self) -> bool:
        """Whether a model may write a reply in its own words."""
        return "teacher" in self.roles() and not (self.has_user() and self.recipe.reply.matches)

    def wants_questions(self, task: Task) -> bool:
        return self.questions_only or self.known_facts(task) is not None

    async def lead_in(self, task: Task, dialogue: Dialogue, write: Write) -> str | None:
        """The student's reasoning, at whose end its candidates branch. None if it asks no more."""
        return await self._parts.prompter.lead_in(task, dialogue, write)

    def question_in(self, said: str) -> str:
        """The part of a candidate that is put to the teacher. Empty if it has none."""
        return self._parts.prompter.question_in(said)

    async def question_flag(self, task: Task, dialogue: Dialogue, question: str) -> Flag | None:
        """The flag for a question that states the answer, or only asks for it."""
        return await self._parts.grader.question_flag(task, dialogue, question)

    async def reply(self, task: Task, dialogue: Dialogue, question: str, said: str) -> str:
        """The reply to a question. `said` is the teacher model's, or empty if there is none."""
        return self._parts.replier.reply(said)

    async def leaks(self, task: Task, dialogue: Dialogue, exchange: Exchange) -> Verdict:
        """Whether the reply of the exchange that follows `dialogue` gives the answer away."""
        return await self._parts.grader.leaks(task, dialogue, exchange)

    def is_over(self, task: Task, dialogue: Dialogue) -> bool:
        """Whether the game's own rules end the episode here."""
        return False

    # Tools

    def tools(self, task: Task, state: ToolState) -> Sequence[Tool]:
        """The kind's own tools: typed async functions with docstrings, which return text.

        All that they write goes into `state`, which starts empty and belongs to one branch.
        """
        return self._parts.workbench.tools(task, state)

    def submitted(self, task: Task, answer: str, state: ToolState) -> str:
        """The attempt to grade, when the student submits `answer` with its tools in `state`."""
        return self._parts.workbench.submitted(task, answer, state)

    def what_to_submit(self) -> str:
        """How the instructions name an answer, as in "call submit with your answer"."""
        return self._parts.workbench.answer

    # Scores

    def can_grade(self) -> bool:
        return True

    async def verdict(self, task: Task, attempt: str) -> Verdict:
        """Whether an attempt is correct. A fault of the grader's own must raise."""
        return await self._parts.grader.verdict(task, attempt)

    async def grade(self, task: Task, attempt: str) -> float:
        """A grade in [0, 1], where 1 is correct. Override it to give partial credit."""
        credit = await self._parts.grader.credit(task, attempt)
        return float((await self.verdict(task, attempt)).holds) if credit is None else credit

    def short_answer(self, task: Task) -> ShortAnswer | None:
        """The answer, if it is one that token probabilities can score."""
        return self._parts.grader.short_answer(task)

    def reference(self, task: Task) -> str | None:
        """A right attempt, as it would follow `lead`, for `score.measure: likelihood`."""
        return self._parts.grader.reference(task)

    async def measure(self, task: Task, dialogue: Dialogue) -> float:
        """Where a dialogue stands under `score.measure`, in [0, 1]."""
        if self.recipe.score.measure == RECALL and RECALL not in self.measures:
            return recall(task, self.known_facts(task) or (), dialogue)
        return await self._parts.reviewer.measure(task, dialogue)

    async def worth(self, task: Task, dialogue: Dialogue) -> float:
        """The score of the dialogue's last question. Override it to average out a reply's luck."""
        return await self.measure(task, dialogue)

    def needs_asking(self, task: Task) -> bool:
        return bool(task.fields.get("notes")) and task.fields.get(COMPLETE) != "true"

    async def review(self, task: Task, ending: Ending) -> dict[str, Figure]:
        """Figures for reports and evaluations, by their labels."""
        figures = await self._parts.reviewer.figures(task, ending)
        if not self.recipe.dialogue.may_answer:
            return figures
        if self.needs_asking(task):
            return figures | {"Missed asks": Figure(not ending.asked)}
        return figures | {"Needless asks": Figure(bool(ending.asked))}

    # Prompts

    def wording(self) -> dict[str, str]:
        """The recipe's prompt keys, where it does not set them."""
        return {
            "ask.instruction": self.prompts.asking(self.recipe),
            "reply.system": self.prompts.teacher,
            "attempt.instruction": getattr(self.prompts, self.recipe.attempt.style),
        }

    def ask_prompt(self, task: Task, dialogue: Dialogue) -> list[Message]:
        return self._parts.prompter.ask_prompt(task, dialogue)

    def attempt_prompt(self, task: Task, dialogue: Dialogue) -> list[Message]:
        return self._parts.prompter.attempt_prompt(task, dialogue)

    def reply_prompt(
        self, task: Task, dialogue: Dialogue, question: str, *, again: bool = False
    ) -> list[Message]:
        said, reminder = [*spoken(dialogue), question], self.prompts.reminder if again else None
        return self._parts.replier.prompt(self.briefing(task), said, reminder)

    def solve_prompt(self, task: Task) -> list[Message]:
        """The teacher's own attempt, for `select.teacher_solves`."""
        return chat(None, [self.briefing(task)], self.prompts.reasoned)

    def briefing(self, task: Task) -> str:
        """What the teacher knows of the task."""
        return self._parts.replier.briefing(task)

    def _read_with_tools(self, *columns: Column) -> None:
        """Add columns that only tools show. A run without tools keeps the tasks that it has."""
        if self.recipe.dialogue.tools:
            self.columns = (*self.columns, *columns)  # type: ignore[misc]

    def _refuse(self, *keys: str, because: str) -> None:
        """Raise if the recipe sets one of these keys, which mean nothing to this kind."""
        for key in keys:
            if (value := attrgetter(key)(self.recipe)) is not None and value is not False:
                raise InputError(f"{key}: {because}. Remove the key.")
