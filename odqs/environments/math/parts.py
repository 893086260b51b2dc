"""Math's reader and grader, which `premise` and `pir` use too."""

from decimal import Decimal

from odqs.core.records import Dialogue, Exchange, Flag
from odqs.core.short_answer import ShortAnswer
from odqs.core.verdict import Verdict
from odqs.environments.math.answer_requests import asks_for_answer
from odqs.environments.math.cells import COLUMNS, read_cells
from odqs.environments.math.choices import read_choice
from odqs.environments.math.gold import plain_number
from odqs.environments.math.grader import grade
from odqs.environments.math.leaks import question_states_answer, reply_leaks
from odqs.method.parts import Grader, Reader
from odqs.tasks import Task

MATH_READER = Reader(COLUMNS, read_cells)


class MathGrader(Grader):
    async def verdict(self, task: Task, attempt: str) -> Verdict:
        return await grade(attempt, task.fields["answer"], task.fields["question"])

    async def leaks(self, task: Task, dialogue: Dialogue, exchange: Exchange) -> Verdict:
        return await reply_leaks(
            exchange.reply,
            task.fields["answer"],
            task.fields["question"],
            notes=task.fields.get("notes", ""),
            asked=exchange.question,
            known=_earlier_replies(dialogue),
        )

    async def question_flag(self, task: Task, dialogue: Dialogue, question: str) -> Flag | None:
        answer, text = task.fields["answer"], task.fields["question"]
        if await question_states_answer(question, answer, text, known=_earlier_replies(dialogue)):
            return Flag.STATES_ANSWER
        return Flag.ASKS_ANSWER if asks_for_answer(question, text) else None

    def reference(self, task: Task) -> str:
        return f" {task.fields['answer']}"

    def short_answer(self, task: Task) -> ShortAnswer | None:
        # An option's letter is right too, and token probabilities count one spelling.
        if read_choice(task.fields["answer"], task.fields["question"]):
            return None
        value = plain_number(task.fields["answer"])
        return None if value is None else ShortAnswer(Decimal(value.numerator) / value.denominator)


def _earlier_replies(dialogue: Dialogue) -> str:
    return "\n".join(exchange.reply for exchange in dialogue)
