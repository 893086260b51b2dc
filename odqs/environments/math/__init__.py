"""Math problems with one answer: the environment, its grader and its leak guard."""

from odqs.environments.math.answer_requests import asks_for_answer
from odqs.environments.math.environment import MathEnvironment
from odqs.environments.math.equivalence import EquivalenceError
from odqs.environments.math.gold import gold_answer, plain_number
from odqs.environments.math.grader import grade
from odqs.environments.math.leaks import question_states_answer, reply_leaks

__all__ = [
    "EquivalenceError",
    "MathEnvironment",
    "asks_for_answer",
    "gold_answer",
    "grade",
    "plain_number",
    "question_states_answer",
    "reply_leaks",
]
