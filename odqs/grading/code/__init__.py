"""Grade Python functions against hidden tests, and tell when a text gives one away."""

from odqs.grading.code.begging import asks_for_solution
from odqs.grading.code.grader import CodeGrader
from odqs.grading.code.layouts import COLUMNS, read_problem

__all__ = ["COLUMNS", "CodeGrader", "asks_for_solution", "read_problem"]
