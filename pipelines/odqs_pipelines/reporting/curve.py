"""The score by turn, and each turn's gain, in which a plateau shows much sooner."""

from collections import defaultdict
from collections.abc import Callable
from statistics import fmean
from typing import TypeAlias

from odqs.core.records import Episode, Score, Turn
from odqs_pipelines.reporting.ratio import Ratio
from odqs_pipelines.results.merging import Mergeable
from odqs_pipelines.results.quality import Point

Value: TypeAlias = Callable[[Score], float]


def unbiased(episode: Episode) -> bool:
    """Whether an episode's scores are unbiased. Adaptive ones are not, as they stop early."""
    return episode.method in ("fixed", "exact")


def average_candidate(turn: Turn, value: Value) -> float | None:
    """The mean score of the student's own candidates, before the cost of asking."""
    scores = [c.score for c in turn.candidates if c.score and c.origin == "student"]
    values = [value(score) + score.cost for score in scores]
    return fmean(values) if values else None


class Curve(Mergeable):
    """The mean score by turn. An episode that has ended keeps its last score.

    Otherwise the solved episodes would leave, and the curve would fall as they did.
    """

    def __init__(self, turns: int, value: Value) -> None:
        self._value = value
        self._means = [(Ratio(), Ratio()) for _ in range(turns + 1)]
        self._lengths: set[int] = set()
        self.episodes = 0

    def add(self, episode: Episode) -> None:
        if not (episode.turns and episode.final and unbiased(episode)):
            return
        self.episodes += 1
        self._lengths.add(len(episode.turns))
        # The followed candidate's own count has the winner's luck. The next baseline has none.
        path = [self._value(score) for score in episode.path]
        averages = [None, *(average_candidate(t, self._value) for t in episode.turns)]
        for turn, (followed, average) in enumerate(self._means):
            reached = path[min(turn, len(path) - 1)]
            typical = averages[turn] if turn < len(averages) else None
            followed.add(episode.task_hash, reached)
            average.add(episode.task_hash, reached if typical is None else typical)

    @property
    def tasks(self) -> int:
        return self._means[0][0].tasks

    def points(self) -> list[Point]:
        played = self._means[: max(self._lengths) + 1] if self.episodes else []
        return [
            Point(turn=turn, followed=followed.mean(), average=average.mean())
            for turn, (followed, average) in enumerate(played)
        ]


class Gains(Mergeable):
    """The mean gain by turn, over episodes that played it, so that a won game is no plateau."""

    def __init__(self, value: Value) -> None:
        self._value = value
        self._means: defaultdict[int, tuple[Ratio, Ratio]] = defaultdict(lambda: (Ratio(), Ratio()))

    def add(self, episode: Episode) -> None:
        for number, (turn, reached) in enumerate(
            zip(episode.turns, episode.path[1:], strict=False), 1
        ):
            before, typical = self._value(turn.baseline), average_candidate(turn, self._value)
            followed, average = self._means[number]
            followed.add(episode.task_hash, self._value(reached) - before)
            average.add(episode.task_hash, 0.0 if typical is None else typical - before)

    def points(self) -> list[Point]:
        return [
            Point(turn=turn, followed=followed.mean(least=-1), average=average.mean(least=-1))
            for turn, (followed, average) in sorted(self._means.items())
        ]
