"""An evaluation's result, which is stored as eval.json and plotted as eval.svg."""

from itertools import pairwise

from pydantic import BaseModel

from odqs.core.statistics import Estimate
from odqs.storage import FORMAT_VERSION
from odqs_pipelines.reporting.page import templates
from odqs_pipelines.terminal import printable

EVAL_FILE, PLOT_FILE = "eval.json", "eval.svg"


class Scores(BaseModel, frozen=True):
    """A student's estimates. `by_turn` starts at turn 0, with no dialogue, and ignores leaks.

    `with_leaks` is there if any episode followed one. `figures` are keyed by their labels. With
    several training `seeds`, the intervals cover those too.
    """

    tasks: int
    seeds: int = 1
    by_turn: list[Estimate]
    with_leaks: list[Estimate] | None
    figures: dict[str, Estimate]

    def turns_to(self, level: float) -> int | None:
        """The first turn at which the mean score is that high."""
        return next((turn for turn, at in enumerate(self.by_turn) if at.value >= level), None)


class Comparison(BaseModel, frozen=True):
    """Another student, on the tasks that both played. `lead` is ours less theirs, task by task.

    `turns_to_match` is when our mean score reaches their last one.
    """

    name: str
    theirs: Scores
    lead: Scores
    turns_to_level: int | None
    turns_to_match: int | None


class Evaluation(BaseModel, frozen=True):
    """An evaluation's result. It is `complete` if it and its comparisons played every task."""

    format_version: int = FORMAT_VERSION
    name: str
    measure: str
    complete: bool
    scores: Scores
    level: float
    turns_to_level: int | None
    comparisons: list[Comparison]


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
