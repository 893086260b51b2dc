"""An evaluation's result, from its episodes and those of the students that it is compared with.

Intervals are over tasks, with their plays pooled, and over training seeds where there are several.
"""

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, pairwise
from typing import NamedTuple, Self, TypeAlias

from pydantic import BaseModel

from odqs.core.errors import InputError, OdqsError
from odqs.core.log import log
from odqs.core.records import LEAKS, Episode, Figure, Turn
from odqs.core.statistics import Estimate, over_seeds
from odqs.recipe import Recipe
from odqs.recipe.keys import DialogueRules
from odqs.recipe.resume import changes_to_data
from odqs.storage import FORMAT_VERSION
from odqs.storage.folder import Folder
from odqs.storage.run import read_recipe, read_status
from odqs.storage.shards import EPISODES, FAILURES
from odqs.tasks import Task
from odqs_pipelines.inputs import Location
from odqs_pipelines.results.report import templates
from odqs_pipelines.terminal import printable

EVAL_FILE, PLOT_FILE = "eval.json", "eval.svg"


class Scores(BaseModel, frozen=True):
    """A student's estimates. `by_turn` starts at turn 0, with no dialogue, and ignores leaks.

    `with_leaks` is there if any episode followed one. `figures` are keyed by their labels. With
    several training `seeds`, the intervals cover those too. `unread` counts the episodes in which
    nobody could tell what the student said. If it asked, that much of one is still counted.
    """

    tasks: int
    seeds: int = 1
    unread: int = 0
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


class AtTurn(NamedTuple):
    turn: int
    with_leaks: bool = False


# By a figure's label or a turn, and then by task. The tasks of one family count as one.
Tallies: TypeAlias = Mapping[str | AtTurn, Mapping[str, Figure]]
_NOTHING = Figure(0, 0)
# The reason of an unread episode, and the key under which those are tallied.
_UNREAD = "unread"


def tallied(episodes: Iterable[Episode], rules: DialogueRules) -> Tallies:
    tallies: defaultdict[str | AtTurn, dict[str, Figure]] = defaultdict(dict)
    for episode in episodes:
        for key, figure in _figures(episode, rules):
            so_far = tallies[key].get(episode.family, _NOTHING)
            tallies[key][episode.family] = Figure(
                so_far.total + figure.total, so_far.count + figure.count, figure.amount
            )
    return dict(tallies)


def _figures(episode: Episode, rules: DialogueRules) -> Iterator[tuple[str | AtTurn, Figure]]:
    yield from episode.figures.items()
    if episode.reason == _UNREAD:
        yield _UNREAD, Figure(1)
        return
    if not (path := [score.value for score in episode.path]):
        return
    leaks = (i for i, turn in enumerate(episode.turns) if _may_leak(turn, rules))
    clean = path[: next(leaks, rules.turns) + 1]
    # An episode that has ended keeps its last score.
    for turn in range(rules.turns + 1):
        yield AtTurn(turn), Figure(clean[min(turn, len(clean) - 1)])
        yield AtTurn(turn, with_leaks=True), Figure(path[min(turn, len(path) - 1)])

    asked = [turn.candidates[0] for turn in episode.turns if turn.asks]
    replies = [candidate.replies[0] for candidate in asked if candidate.replies]
    yield "Questions a task", Figure(len(asked), amount=True)
    spent = [t.candidates[0] for t in episode.turns if not t.candidates[0].answers]
    yield "Wasted turns", Figure(sum(not candidate.score for candidate in spent), len(spent))
    if episode.facts is not None:
        told = [{*candidate.facts} for candidate in asked]
        new = sum(bool(facts.difference(*told[:i])) for i, facts in enumerate(told))
        yield "Questions that got a new fact", Figure(new, len(asked))
        if episode.as_task().needs_asking:
            first = Figure(any(candidate.facts for candidate in asked[:1]))
            yield "Incomplete tasks: the first question got a fact", first
            yield "Incomplete tasks: score with no fact", Figure(clean[0])
            yield "Incomplete tasks: score after the dialogue", Figure(clean[-1])
        else:
            yield "Complete tasks: score with no dialogue", Figure(clean[0])
    yield "Leaked replies", Figure(sum(reply.leak is not None for reply in replies), len(replies))


def _may_leak(turn: Turn, rules: DialogueRules) -> bool:
    """Whether a turn may have leaked. With leaks kept, an assessment can do so unrecorded."""
    if turn.assessment and rules.leaks == "keep":
        return True
    return bool(turn.taken and LEAKS.intersection(turn.taken.flags))


def tasks_of(seeds: Sequence[Tallies]) -> set[str]:
    return set.intersection(*(set(tallies.get(AtTurn(0), ())) for tallies in seeds))


def _unread(seeds: Sequence[Tallies]) -> int:
    return int(sum(each.total for tallies in seeds for each in tallies.get(_UNREAD, {}).values()))


def scores(seeds: Sequence[Tallies], tasks: set[str], less: Sequence[Tallies] = ()) -> Scores:
    """Estimates over `tasks`. With `less`, they are of the difference, paired by task."""
    found, unread = {}, {task for each in (*seeds, *less) for task in each.get(_UNREAD, ())}
    for key in seeds[0]:
        sides = [[tallies.get(key, {}) for tallies in side] for side in (seeds, less) if side]
        partly_read = unread.intersection(*chain(*sides))
        if key != _UNREAD and (estimate := _estimate(sides, tasks | partly_read)):
            found[key] = estimate
    curves = [
        [found[key] for key in found if isinstance(key, AtTurn) and key.with_leaks == with_leaks]
        for with_leaks in (False, True)
    ]
    return Scores(
        tasks=len(tasks),
        seeds=len(seeds),
        unread=0 if less else _unread(seeds),
        by_turn=curves[0],
        with_leaks=None if curves[0] == curves[1] else curves[1],
        figures={key: found[key] for key in sorted(k for k in found if isinstance(k, str))},
    )


def _estimate(sides: Sequence[Sequence[Mapping[str, Figure]]], tasks: set[str]) -> Estimate | None:
    """Estimate one side's ratio or, given two sides, the first's lead over the second.

    A side has its figures by seed, and then by task.
    """
    # A task that counts on no side, such as one with no reply to judge, tells nothing.
    counted = [t for t in sorted(tasks) if any(s.get(t, _NOTHING).count for s in chain(*sides))]
    figures = [[[seed.get(task, _NOTHING) for task in counted] for seed in side] for side in sides]
    figures = [[seed for seed in side if sum(f.count for f in seed)] for side in figures]
    return over_seeds(*figures) if all(figures) else None


class Student(NamedTuple):
    """It has an evaluation's folder for each seed that it was trained with."""

    name: str
    folders: Sequence[Folder]

    @classmethod
    def at(cls, location: Location) -> Self:
        folder = Folder(location)
        return cls(posixpath.basename(folder.path.rstrip("/")), [folder])


def check_comparable(recipe: Recipe, tasks: Sequence[Task], other: Folder) -> None:
    """Refuse an earlier evaluation that has another scale or none of these tasks."""
    if not other.exists(EVAL_FILE):
        raise InputError(f"--compare: {other} is no evaluation. Give what `odqs eval --out` wrote.")
    theirs = read_recipe(other)
    if (mine := _scale(recipe)) != _scale(theirs):
        raise InputError(f"--compare: {other} has {_scale(theirs)}, and this recipe {mine}.")
    families = {task.family for task in tasks}
    if families.isdisjoint(tasks_of([_tallies(other)])):
        raise InputError(f"--compare: {other} played none of these tasks. Give both the same ones.")
    engines = tuple(f"{role}.engine " for role in recipe.roles)
    for change in changes_to_data(theirs, recipe):
        if not change.startswith(("student.", "ask.", "seed ", "tasks.keep ", *engines)):
            log.warning("%s differs in more than the student and how it asks: %s.", other, change)


def evaluation_of(
    student: Student, others: Sequence[Student], level: float, only: set[str] | None = None
) -> Evaluation:
    """`only` holds the ids of the tasks to count, if not all."""
    ours, folder = [_tallies(each, only) for each in student.folders], student.folders[0]
    if not (tasks := tasks_of(ours)):
        why = next((f.error for f in FAILURES.read(folder)), "each was skipped, or left")
        if unread := _unread(ours):
            why = f"{unread:,} episode(s) could not be read. Name a judge, or a stronger one"
        raise OdqsError(f"No task was scored: {why}.")

    def beside(other: Student) -> Comparison:
        tallies = [_tallies(each, only) for each in other.folders]
        both = tasks & tasks_of(tallies)
        theirs = scores(tallies, both)
        last = theirs.by_turn[-1].value if both else 1
        return Comparison(
            name=other.name,
            theirs=theirs,
            lead=scores(ours, both, less=tallies),
            turns_to_level=theirs.turns_to(level),
            turns_to_match=scores(ours, both).turns_to(last),
        )

    own = scores(ours, tasks)
    folders = (folder for each in (student, *others) for folder in each.folders)
    return Evaluation(
        name=student.name,
        measure=_measure(read_recipe(folder)),
        complete=all(read_status(each).state == "finished" for each in folders),
        scores=own,
        level=level,
        turns_to_level=own.turns_to(level),
        comparisons=list(map(beside, others)),
    )


def _tallies(folder: Folder, only: set[str] | None = None) -> Tallies:
    episodes = (e for e in EPISODES.read(folder) if only is None or e.task_id in only)
    return tallied(episodes, read_recipe(folder).dialogue)


def _measure(recipe: Recipe) -> str:
    """The measure's name, at `score.k`: an evaluation has no pairs, so `pairs.k` is ignored."""
    return recipe.model_copy(update={"pairs": type(recipe.pairs)()}).measure_name


def _scale(recipe: Recipe) -> str:
    return f"{_measure(recipe)} over {recipe.dialogue.turns} turn(s)"
