"""From an evaluation's episodes to estimates. Intervals are over tasks, with their plays pooled."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from statistics import fmean
from typing import NamedTuple, TypeAlias

from odqs.intervals import Estimate, mean, share
from odqs.records import LEAKS, Episode, Figure
from odqs_pipelines.evaluating.result import Scores


class AtTurn(NamedTuple):
    turn: int
    with_leaks: bool = False


# By a figure's label or a turn, and then by task.
Tallies: TypeAlias = Mapping[str | AtTurn, Mapping[str, Figure]]


def tallied(episodes: Iterable[Episode], turns: int) -> Tallies:
    tallies: defaultdict[str | AtTurn, dict[str, Figure]] = defaultdict(dict)
    for episode in filter(lambda episode: episode.path, episodes):
        for key, figure in _figures(episode, turns):
            so_far = tallies[key].get(episode.family, Figure(0, 0))
            tallies[key][episode.family] = Figure(
                so_far.total + figure.total, so_far.count + figure.count
            )
    return dict(tallies)


def _figures(episode: Episode, turns: int) -> Iterator[tuple[str | AtTurn, Figure]]:
    path = [score.value for score in episode.path]
    taken = (turn.taken for turn in episode.turns)
    leaks = (i for i, c in enumerate(taken) if c and not LEAKS.isdisjoint(c.flags))
    clean = path[: next(leaks, turns) + 1]
    # An episode that has ended keeps its last score.
    for turn in range(turns + 1):
        yield AtTurn(turn), Figure(clean[min(turn, len(clean) - 1)])
        yield AtTurn(turn, with_leaks=True), Figure(path[min(turn, len(path) - 1)])

    asked = [turn.candidates[0] for turn in episode.turns if turn.asks]
    replies = [candidate.replies[0] for candidate in asked if candidate.replies]
    yield "Questions a task", Figure(len(asked))
    yield "Wasted turns", Figure(sum(not candidate.score for candidate in asked), len(asked))
    yield "Leaked replies", Figure(sum(reply.leak is not None for reply in replies), len(replies))
    yield from episode.figures.items()


def tasks_of(tallies: Tallies) -> set[str]:
    return set(tallies.get(AtTurn(0), ()))


def scores(tallies: Tallies, tasks: set[str], less: Tallies | None = None) -> Scores:
    """Estimates over `tasks`. With `less`, they are of the difference, paired by task."""
    found = {}
    for key, figures in tallies.items():
        ours = _spread(figures, tasks)
        theirs = _spread(less.get(key, {}), tasks) if less is not None else [0.0] * len(tasks)
        if ours and theirs:
            gaps = [a - b for a, b in zip(ours, theirs, strict=True)]
            is_share = all(0 <= f.total <= f.count for f in figures.values())
            found[key] = _estimate(gaps, is_share=is_share, signed=less is not None)
    curves = [
        [found[key] for key in found if isinstance(key, AtTurn) and key.with_leaks == with_leaks]
        for with_leaks in (False, True)
    ]
    return Scores(
        tasks=len(tasks),
        by_turn=curves[0],
        with_leaks=None if curves[0] == curves[1] else curves[1],
        figures={key: found[key] for key in found if isinstance(key, str)},
    )


def _spread(figures: Mapping[str, Figure], tasks: set[str]) -> list[float]:
    """A value for each task, whose mean is the pooled ratio and whose scatter is its error."""
    own = [figures.get(task, Figure(0, 0)) for task in sorted(tasks)]
    if not (counts := sum(figure.count for figure in own)):
        return []
    ratio = sum(figure.total for figure in own) / counts
    return [ratio + (f.total - ratio * f.count) * len(own) / counts for f in own]


def _estimate(values: list[float], *, is_share: bool, signed: bool) -> Estimate:
    if is_share and not signed and set(values) in ({0.0}, {1.0}):
        # Student's interval would shrink to a point.
        return share(sum(values), len(values))
    # JSON has no infinity, which is what one task would give.
    most = 1.0 if is_share else math.inf if len(values) > 1 else 2 * abs(fmean(values))
    return mean(values, least=-most if signed else 0.0, most=most)
