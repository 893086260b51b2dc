"""Math tasks: a question, its answer, and perhaps notes that only the teacher has."""

from typing import ClassVar

from odqs.environments.math.layouts import LAYOUTS
from odqs.environments.math.parts import MATH_READER, MathGrader
from odqs.method.environment import Environment
from odqs.method.prompts import Prompts
from odqs.recipe import Recipe
from odqs.recipe.keys import LIKELIHOOD, PASS_AT_K
from odqs.tasks import Column, Layout


class MathEnvironment(Environment):
    columns: ClassVar[tuple[Column, ...]] = MATH_READER.columns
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
    measures = (PASS_AT_K, LIKELIHOOD)
    questions_only = True

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self._parts.reader, self._parts.grader = MATH_READER, MathGrader()
