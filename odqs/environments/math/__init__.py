"""Math tasks: a question, its answer, and perhaps notes that only the teacher has.

The leak rule catches a text that plainly holds the answer. Any other leak is for the judge.
"""

import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any, ClassVar

from odqs.core.markdown import marked_answers, with_plain_boxes
from odqs.core.records import Dialogue, Exchange, Flag
from odqs.core.short_answer import ShortAnswer
from odqs.core.task import Verdict
from odqs.environments.math.choices import read_choice
from odqs.environments.math.gold import Gold, plain_number, read_gold
from odqs.environments.math.grader import grade, units_asked_for
from odqs.environments.math.notation import NUMBER, flatten, plain_value, spelling, value_of
from odqs.environments.math.rows import COLUMNS, LAYOUTS, read_cells
from odqs.method.environment import Environment, Prompts
from odqs.recipe.keys import LIKELIHOOD, PASS_AT_K
from odqs.tasks import Column, Layout, Task

# A smaller whole number may number a step, or be one that the task gives in words or implies.
_SMALLEST_TELLING = 13
# What makes a number part of a longer term.
_BEFORE_A_PART = re.compile(r"(?:[a-zA-Z^_{/]|\d[:.,])$")
_AFTER_A_PART = re.compile(r"[\^_\\/]|[:.,]\d|(?:st|nd|rd|th|[a-z])\b")


class MathEnvironment(Environment):
    columns: ClassVar[tuple[Column, ...]] = COLUMNS
    layouts: ClassVar[tuple[Layout, ...]] = LAYOUTS
    prompts = Prompts(
        ask="Do not solve this yet. Ask me one short question that would help you solve it.",
        ask_or_answer=(
            "If something that you need is missing, ask me one short question about it. "
            'If nothing is missing, answer, and end with the line "Answer: <answer>".'
        ),
        direct='Now give only the final answer, on one line, as "Answer: <answer>".',
        reasoned='Now solve the task step by step. End with the line "Answer: <answer>".',
        teacher=(
            "You are a tutor. Answer the student's question in one or two sentences, using your "
            "notes if you have any. Never give or confirm the task's final answer."
        ),
        reminder="Reply with a hint only. Do not calculate or mention the task's final result.",
    )
    lead = "Answer:"
    measures: ClassVar[tuple[str, ...]] = (PASS_AT_K, LIKELIHOOD)
    questions_only = True

    def read(self, row: Mapping[str, Any]) -> dict[str, str]:
        return read_cells(row)

    async def verdict(self, task: Task, attempt: str) -> Verdict:
        return await grade(attempt, task.fields["answer"], task.fields["question"], self._judge)

    async def leaks(self, task: Task, dialogue: Dialogue, exchange: Exchange) -> Verdict:
        return _states_answer(task, dialogue, exchange.reply, task.fields.get("notes", ""))

    async def question_flag(self, task: Task, dialogue: Dialogue, question: str) -> Flag | None:
        return Flag.STATES_ANSWER if _states_answer(task, dialogue, question) else None

    def reference(self, task: Task) -> str | None:
        return f" {task.fields['answer']}"

    def solution(self, task: Task) -> str | None:
        if choice := read_choice(task.fields["answer"], task.fields["question"]):
            return f"({choice.letter}) {choice.options[choice.letter]}".strip()
        return task.fields["answer"]

    def short_answer(self, task: Task) -> ShortAnswer | None:
        """Token probabilities count one spelling, so the answer must be a whole number.

        An option's letter is right too, and so are 1/2 and 50% for 0.5.
        """
        answer, question = task.fields["answer"], task.fields["question"]
        value = plain_number(answer)
        if value is None or value.denominator > 1 or read_choice(answer, question):
            return None
        return ShortAnswer(Decimal(value.numerator), units_asked_for(question))


def _states_answer(task: Task, dialogue: Dialogue, text: str, notes: str = "") -> Verdict:
    answer, question = task.fields["answer"], task.fields["question"]
    known = "\n".join(exchange.reply for exchange in dialogue)
    return states_answer(text, answer, question, known=known, notes=notes)


def states_answer(
    text: str, answer: str, question: str, *, known: str = "", notes: str = ""
) -> Verdict:
    """True if the text has the answer's own literal, and None if it may leak in another way.

    A literal that the task, the dialogue (`known`) or the `notes` have too may be a given. It
    leaks only as a result: a marked answer, or the right side of a sum.
    """
    if not text.strip():
        return Verdict(False, "it is empty")
    gold, choice = read_gold(answer), read_choice(answer, question)
    forms = [gold]
    if choice:
        # A number is no given for being among the options.
        question = choice.stem
        forms = [Gold(choice.letter, is_text=True), *filter(None, [choice.value])]
    for form in forms:
        is_result_in_notes = _marks(notes, form) or _works_out(notes, form)
        given = "\n".join([question, known, "" if is_result_in_notes else notes])
        if (
            _marks(text, form)
            or (_works_out(text, form) and not _works_out(question, form))
            or (_has_literal(text, form) and not _has_literal(given, form))
        ):
            return Verdict(True, f"states the answer, {form.formula:.60}")
    return Verdict(None, "does not plainly state the answer")


def _has_literal(text: str, gold: Gold) -> bool:
    flat = flatten(text)
    if gold.value is not None:
        if gold.value in range(_SMALLEST_TELLING):
            return False
        return any(True for _ in _places(flat, gold))
    # A letter, or a plain yes or no, comes up in honest hints too.
    if len(gold.formula) <= (3 if gold.is_text else 1):
        return False
    literal = " ?".join(map(re.escape, spelling(gold.formula)))
    flags = re.IGNORECASE if gold.is_text else re.NOFLAG
    flat = re.sub(r"\{(\w)\}", r"\1", flat)
    return bool(re.search(rf"(?<![\w^{{]){literal}(?![\w^}}])", flat, flags))


def _marks(text: str, gold: Gold) -> bool:
    for mark in marked_answers(with_plain_boxes(text)):
        stated = flatten(mark.answer).strip(" .?")
        if spelling(stated.strip("()")).casefold() == spelling(gold.formula.strip("()")).casefold():
            return True
        if gold.value is not None and plain_value(stated) == gold.value:
            return True
    return False


def _works_out(text: str, gold: Gold) -> bool:
    """Whether the gold's number is the right side of a sum, as in "36 / 6 = 6"."""
    flat = flatten(text)
    before = (flat[max(0, start - 4) : start].replace(" ", "") for start in _places(flat, gold))
    return any(left.endswith("=") and left[-2:-1].isdigit() for left in before)


def _places(flat: str, gold: Gold) -> Iterator[int]:
    """Where the gold's number stands by itself in flat text."""
    for number in NUMBER.finditer(flat) if gold.value is not None else ():
        start, value = number.start(), value_of(number)
        if number["sign"] and value is not None and flat[start - 1 : start].isalnum():
            start, value = start + 1, abs(value)  # The sign is an operator or a dash.
        is_division = not number["decimal"] and value is not None and value.denominator == 1
        is_part = _BEFORE_A_PART.search(flat[max(0, start - 2) : start]) or _AFTER_A_PART.match(
            flat, number.end()
        )
        if value == gold.value and not (is_part or is_division):
            yield start
