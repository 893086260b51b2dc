"""What each turn added to the score. A plateau shows here long before it does in the total."""

from collections import defaultdict

from odqs.core.records import Episode
from odqs_pipelines.reporting.curve import Value, average_candidate
from odqs_pipelines.reporting.ratio import Ratio
from odqs_pipelines.results.quality import Point


class Gains:
    """An episode counts only at the turns that it played, so a game that is won is no plateau."""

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
