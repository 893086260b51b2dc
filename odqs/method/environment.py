"""What the episode loop asks of a kind of task. docs/environments.md shows how to write one."""

import re
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, Protocol

from odqs.core.engine import Completion
from odqs.core.errors import InputError
from odqs.core.imports import import_function
from odqs.core.messages import chat, spoken
from odqs.core.records import Dialogue, Exchange, Figure, Flag, Message, Reply, ToolSchema
from odqs.core.short_answer import ShortAnswer
from odqs.core.task import Verdict
from odqs.core.tools import Tool, ToolState
from odqs.judging.judge import Judge
from odqs.method.facts import noted_facts, recall
from odqs.recipe import Recipe, Step
from odqs.recipe.keys import PASS_AT_K, RECALL, Section
from odqs.recipe.parsing import validated
from odqs.tasks import Column, Fact, Layout, Row, Task, read_rows

_LABELLED_QUESTION = re.compile(r"(?im)^(?:[^\w\n]|\d)*+question[^\w:]*+:\**(.*+\n.*?\?|.*\?|.+)")
_QUESTION = re.compile(r"(?<![^.!?:\n])[^.!?:\n]*+\?")


@dataclass(frozen=True)
class Prompts:
    """An environment's wording. A recipe's `system` and `instruction` keys replace it."""

    ask: str = "Do not answer yet. Ask me one short question that would help you."
    direct: str = "Now give only your final answer."
    reasoned: str = "Now think it through, then give your final answer."
    teacher: str = (
        "Answer the question in one or two sentences, using your notes if you have any. "
        "Never give or confirm the task's final answer."
    )
    # Added to the question when the first reply leaked.
    reminder: str = "Reply with a hint only. Do not mention the task's final answer."
    # In place of `ask`, under `dialogue.may_answer`.
    ask_or_answer: str = (
        "If something that you need is missing, ask me one short question about it. "
        "If nothing is missing, give your answer."
    )
    # Added to either, under `ask.scaffold`.
    scaffold: str = (
        "First list briefly what is known and what is unknown. "
        'Then end with the line "Question: <your question>".'
    )
    # Closes the student's attempts, under `dialogue.assess_after`.
    feedback: str = "What should I do differently?"
    # What an agent is told to submit, under `dialogue.tools`.
    submission: str = "your answer"
    # The reply to a question that gets no fact.
    no_fact: str = "I have nothing to tell you about that."


# A user's prompts, under `reply.matcher: none`.
USER_PROMPTS = Prompts(
    teacher=(
        "You play a person who has asked an assistant for help. Reply to the assistant's "
        "question as that person, in one or two sentences. Say only what was asked for, and "
        "use only your own messages and your notes. If they do not hold it, say "
        '"I don\'t know." Never make up a fact, and never answer your own request.'
    ),
    reminder="Give only the fact that was asked for. Do not say what the outcome should be.",
)


class Write(Protocol):
    """Draws one sample from the student. `options` replace fields of the request."""

    async def __call__(self, messages: list[Message], **options: Any) -> Completion: ...


@dataclass(frozen=True)
class Ending:
    """A finished episode. `asked` counts dropped questions too, which `dialogue` lacks.

    `attempt` has the student try the task afresh, after any dialogue. `answer` is the attempt that
    a student with tools ended the episode with, if the choice was its own. `first_reply` is what
    the first turn got.
    """

    dialogue: Dialogue
    asked: int
    attempt: Callable[[Dialogue], Awaitable[Completion]]
    answer: Completion | None = None
    first_reply: Reply | None = None


class Environment:
    """A kind of task. A subclass sets the attributes and overrides the methods that it needs.

    Both roles see a task's `question` field. Only the teacher sees its `notes`, if it has any.
    """

    columns: ClassVar[tuple[Column, ...]]
    # Public sets whose rows are rewritten into those columns.
    layouts: ClassVar[tuple[Layout, ...]] = ()
    # Wording that depends on the recipe is set in `__init__`.
    prompts: Prompts
    # The keys of `tasks.options`.
    Options: ClassVar[type[Section]] = Section
    # Dotted recipe keys whose defaults differ for this kind.
    defaults: ClassVar[Mapping[str, Any]] = {}
    # An evaluation has at least this many turns, where a run needs fewer than the student does.
    turns_to_evaluate: ClassVar[int] = 1
    # Dotted recipe keys that mean nothing to this kind, each with the reason.
    refuses: ClassVar[Mapping[str, str]] = {}

    # Who replies. A tutor writes freely unless the task lists facts. For a user who tells facts,
    # the task's notes are facts too. Rules reply through `reply`, with no model.
    user: ClassVar[Literal["tutor", "facts", "rules"]] = "tutor"
    # Whether a text that asks nothing is a statement. In a game it may be a move.
    questions_only: ClassVar[bool] = False
    # Whether a question about several things gets no fact.
    one_topic_a_question: ClassVar[bool] = False
    # Where the sampling of a question ends, for a student that asks inside its reasoning.
    ask_stop: ClassVar[tuple[str, ...]] = ()

    # What `score.measure` may be. Any but Pass@k and likelihood is given by `measure`.
    measures: ClassVar[tuple[str, ...]] = (PASS_AT_K,)
    # How a direct attempt starts, if it is a single line.
    lead: ClassVar[str] = ""
    # Whether an attempt can be graded at all.
    graded: ClassVar[bool] = True
    # Whether a dry run asks for each task's `defect`, which must then need no model.
    screens: ClassVar[bool] = False
    # A worker may not have the user's files, so it is given a subclass that holds these.
    sent_functions: ClassVar[Mapping[str, Callable[..., Any]]] = {}

    def __init__(self, recipe: Recipe, judge: Judge | None = None) -> None:
        self.recipe, self._judge = recipe, judge
        self.options: Any = validated(
            self.Options, recipe.tasks.options, "recipe", "tasks.options."
        )

    @property
    def judge(self) -> Judge:
        if self._judge is None:
            raise InputError(
                "These tasks are graded by a judge, and none is named. Add --set judge.model=NAME "
                'or, in a kind of your own, have `roles` give "judge".'
            )
        return self._judge

    def roles(self) -> Collection[str]:
        """Which of "teacher" and "judge" it needs. With no teacher, `reply` must give the reply."""
        return () if self.user == "rules" else ("teacher",)

    def check(self) -> None:
        """Raise `OdqsError` if this machine cannot grade."""

    def close(self) -> None:
        """End any process that grading has started."""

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
        return {column: str(value).strip() for column, value in row.items()}

    def read_task(self, row: Mapping[str, Any], task: Task) -> Task:
        """Complete a task that has only what the columns of every kind give, such as `facts`.

        Override it where fields depend on those, or where the row has facts or a logged reply in
        a form of the kind's own.
        """
        return replace(task, fields=self.read(row))

    def forms(self, fields: dict[str, str]) -> Mapping[str, dict[str, str]]:
        """The tasks that one row gives, by name. They stay on one side of a split."""
        return {"": fields}

    async def defect(self, task: Task) -> str | None:
        """The reason to skip a task that cannot be graded."""
        return None

    # The student

    def student_prompt(self, task: Task, dialogue: Dialogue, step: Step) -> list[Message]:
        """The task, the dialogue, and then the step's instruction.

        It grows only at the end, so a turn's question and its attempts share a cached prefix.
        """
        system = "\n\n".join(filter(None, (step.system, task.system)))
        return chat(system, [task.fields["question"], *spoken(dialogue)], step.instruction)

    def ask_prompt(self, task: Task, dialogue: Dialogue) -> list[Message]:
        return self.student_prompt(task, dialogue, self.recipe.ask)

    def attempt_prompt(self, task: Task, dialogue: Dialogue) -> list[Message]:
        return self.student_prompt(task, dialogue, self.recipe.attempt)

    async def lead_in(self, task: Task, dialogue: Dialogue, write: Write) -> str | None:
        """The student's reasoning, at whose end its candidates branch. None if it asks no more."""
        return ""

    def question_in(self, said: str) -> str:
        """The part of a message that is put to the teacher. It is empty if there is none."""
        if not self.recipe.ask.scaffold:
            return said
        labelled = _LABELLED_QUESTION.findall(said)
        return str((labelled or _QUESTION.findall(said) or [""])[-1]).strip(" *-\n")

    async def question_flag(self, task: Task, dialogue: Dialogue, question: str) -> Flag | None:
        """The flag for a question that plainly states the answer.

        Under `questions_only`, that is a question which would be a leak if it were a reply.
        """
        if self.questions_only and await self.leaks(task, dialogue, Exchange("", question)):
            return Flag.STATES_ANSWER
        return None

    def tool_schemas(self, task: Task) -> tuple[ToolSchema, ...]:
        """The tools that an answer calls. They are offered to the student, and never run."""
        return ()

    def tools(self, task: Task, state: ToolState) -> Sequence[Tool]:
        """The kind's own tools: typed async functions with docstrings, which return text.

        All that they write goes into `state`, which starts empty and belongs to one branch.
        """
        return ()

    def submitted(self, task: Task, answer: str, state: ToolState) -> str:
        """The attempt to grade, when the student submits `answer` with its tools in `state`."""
        return answer

    # The user

    def known_facts(self, task: Task) -> tuple[Fact, ...] | None:
        """The facts that replies come from, or None where `reply` gives the reply."""
        if not self.recipe.reply.matches:
            return None
        # With no teacher to write a reply, a tutor's notes are facts too.
        tells_notes = self.user == "facts" or not self.recipe.teacher
        return noted_facts(task) if task.facts is None and tells_notes else task.facts

    def stated(self, task: Task) -> tuple[str, ...]:
        """Further topics that a question may be about, and that the user has no fact for."""
        return ()

    def fact_reply(self, facts: Sequence[Fact], others: int = 0) -> str:
        """What the user says to a question that asks for these facts, and for `others` besides."""
        return " ".join(fact.text for fact in facts)

    def briefing(self, task: Task) -> str:
        """What the teacher knows of the task."""
        notes = task.fields.get("notes")
        return f"Task: {task.fields['question']}" + (f"\n\nYour notes: {notes}" if notes else "")

    def reply_prompt(
        self, task: Task, dialogue: Dialogue, question: str, *, again: bool = False
    ) -> list[Message]:
        """The teacher's prompt. It is asked `again`, with a reminder, after a reply that leaked."""
        step, (first, *later) = self.recipe.reply, [*spoken(dialogue), question]
        said = [f"{self.briefing(task)}\n\n{first}", *later]
        return chat(step.system, said, step.instruction, self.prompts.reminder if again else None)

    def solve_prompt(self, task: Task) -> list[Message]:
        """The prompt for the teacher's own attempt, under `select.teacher_solves`."""
        return chat(None, [self.briefing(task)], self.prompts.reasoned)

    async def reply(self, task: Task, dialogue: Dialogue, question: str, said: str) -> str:
        """The reply to a question. `said` is the teacher model's, or empty if there is none."""
        return said

    async def leaks(self, task: Task, dialogue: Dialogue, exchange: Exchange) -> Verdict:
        """Whether the reply of the exchange that follows `dialogue` gives the answer away."""
        return Verdict(None, "this kind of task has no rule for leaks")

    def solution(self, task: Task) -> str | None:
        """The answer, for the judge to look for in a reply. With None, the judge does not look."""
        return (self.reference(task) or task.fields.get("answer") or "").strip() or None

    def is_over(self, task: Task, dialogue: Dialogue) -> bool:
        """Whether the game's own rules end the episode here."""
        return False

    # Scores

    async def verdict(self, task: Task, attempt: str) -> Verdict:
        """Whether an attempt is correct. A fault of the grader's own must raise."""
        raise NotImplementedError

    async def grade(self, task: Task, attempt: str) -> float | None:
        """A grade in [0, 1], where 1 is correct, or None for an attempt that is unread.

        Override it to give partial credit.
        """
        return (await self.verdict(task, attempt)).grade

    def short_answer(self, task: Task) -> ShortAnswer | None:
        """The answer, if it is one that token probabilities can score."""
        return None

    def reference(self, task: Task) -> str | None:
        """A right attempt, as it would follow `lead`.

        `score.measure: likelihood` scores it, and a tool call may be a side of a pair.
        """
        return None

    async def measure(self, task: Task, dialogue: Dialogue) -> float:
        """Where a dialogue stands under `score.measure`, in [0, 1]. Any kind has `recall`."""
        if self.recipe.score.measure != RECALL:
            raise NotImplementedError(f"`measure` does not give {self.recipe.score.measure}")
        return recall(self.known_facts(task) or (), dialogue)

    async def worth(self, task: Task, dialogue: Dialogue) -> float:
        """The score of the dialogue's last question. Override it to average out a reply's luck."""
        return await self.measure(task, dialogue)

    async def review(self, task: Task, ending: Ending) -> dict[str, Figure]:
        """Figures for reports and evaluations, by their labels."""
        return self.asking_figures(task, asked=bool(ending.asked))

    def asking_figures(self, task: Task, *, asked: bool) -> dict[str, Figure]:
        """The figures that rest only on whether the student asked, and not on what."""
        if not self.recipe.dialogue.may_answer:
            return {}
        if task.needs_asking:
            return {"Missed asks": Figure(not asked)}
        return {"Needless asks": Figure(asked)}
