"""Math tasks: a question, its answer, and perhaps notes that only the teacher has."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any, ClassVar

from odqs.core.records import Dialogue, Exchange, Flag
from odqs.core.short_answer import ShortAnswer
from odqs.core.verdict import Verdict
from odqs.environments.math.answer_requests import asks_for_answer
from odqs.environments.math.gold import gold_answer, plain_number
from odqs.environments.math.grader import grade
from odqs.environments.math.leaks import question_states_answer, reply_leaks
from odqs.method.environment import Environment
from odqs.method.prompts import Prompts
from odqs.tasks import NOTES, Column, RowError, Task


class MathEnvironment(Environment):
    columns: ClassVar[tuple[Column, ...]] = (
        Column("question", ("problem", "prompt")),
        Column("answer", ("final_answer", "solution")),
        NOTES,
    )
    prompts = Prompts(
        ask="Do not solve this yet. Ask me one short question that would help you solve it.",
        direct='Now give only the final answer, on one line, as "Answer: <answer>".',
        reasoned='Now solve the task step by step. End with the line "Answer: <answer>".',
        teacher=(
            "You are a tutor. Answer the student's question in one or two sentences, using your "
            "notes if you have any. Never give or confirm the task's final answer."
        ),
        reminder="Reply with a hint only. Do not calculate or mention the task's final result.",
    )
    lead = "Answer:"

    def read(self, row: Mapping[str, Any]) -> dict[str, str]:
        for column, value in row.items():
            if not isinstance(value, str):
                raise RowError(f'"{column}" holds a {type(value).__name__}. Make it text')
        try:
            answer = gold_answer(row["answer"])
        except ValueError as error:
            raise RowError(str(error)) from error
        return {column: text.strip() for column, text in row.items()} | {"answer": answer}

    async def verdict(self, task: Task, attempt: str) -> Verdict:
        return await grade(attempt, task.fields["answer"], task.fields["question"])

    async def leaks(self, task: Task, dialogue: Dialogue, exchange: Exchange) -> Verdict:
        return await reply_leaks(
            exchange.reply,
            task.fields["answer"],
            task.fields["question"],
            notes=task.fields.get("notes", ""),
            asked=exchange.question,
            known=_told(dialogue),
        )

    async def question_flag(self, task: Task, dialogue: Dialogue, question: str) -> Flag | None:
        answer, text = task.fields["answer"], task.fields["question"]
        if await question_states_answer(question, answer, text, known=_told(dialogue)):
            return Flag.STATES_ANSWER
        return Flag.ASKS_ANSWER if asks_for_answer(question, text) else None

    def short_answer(self, task: Task) -> ShortAnswer | None:
        value = plain_number(task.fields["answer"])
        return None if value is None else ShortAnswer(Decimal(value.numerator) / value.denominator)


def _told(dialogue: Dialogue) -> str:
    return "\n".join(exchange.reply for exchange in dialogue)
