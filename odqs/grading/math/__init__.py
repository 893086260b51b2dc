"""Grade math attempts, and catch text that gives the answer away. See docs/math.md."""

from odqs.grading.math.equivalence import EquivalenceError
from odqs.grading.math.gold import gold_answer, plain_number
from odqs.grading.math.grader import grade
from odqs.grading.math.leaks import question_states_answer, reply_leaks
from odqs.grading.math.requests import asks_for_answer

__all__ = [
    "EquivalenceError",
    "asks_for_answer",
    "gold_answer",
    "grade",
    "plain_number",
    "question_states_answer",
    "reply_leaks",
]
