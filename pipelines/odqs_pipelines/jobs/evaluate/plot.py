"""eval.svg: each student's score by turn, and what each turn added."""

from itertools import pairwise

from odqs_pipelines.jobs.evaluate.result import Evaluation
from odqs_pipelines.reporting.templates import templates
from odqs_pipelines.terminal import printable


def plot(evaluation: Evaluation) -> str:
    students = [(evaluation.name, evaluation.scores)]
    students += [(c.name, c.theirs) for c in evaluation.comparisons if c.theirs.tasks]
    lines = [
        {
            "name": f"{printable(name)} ({scores.tasks:,} tasks)",
            "points": scores.by_turn,
            "gains": [after.value - before.value for before, after in pairwise(scores.by_turn)],
        }
        for name, scores in students
    ]
    pages = templates(autoescape=True)
    return pages.get_template("eval.svg.jinja").render(measure=evaluation.measure, lines=lines)
