"""The run, split by each kept column that has few values."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Self

from odqs.core.records import Episode, Score
from odqs.method.pairs import Pair
from odqs_pipelines.reporting.logs import Logs
from odqs_pipelines.reporting.ratio import Ratio
from odqs_pipelines.results.merging import Mergeable, merged

# A column with more values names tasks, as a ticket number does, and does not group them.
MAX_VALUES = 30


@dataclass
class Group(Mergeable):
    """`static` is the score with no dialogue. `asking` is over the episodes that were played."""

    episodes: int = 0
    pairs: int = 0
    answering_pairs: int = 0
    static: Ratio = field(default_factory=Ratio)
    asking: Ratio = field(default_factory=Ratio)
    logs: Logs = field(default_factory=Logs)


class Groups(Mergeable):
    """`columns` has each column's groups by value. One with too many moves to `too_varied`."""

    def __init__(self, names: Iterable[str], value: Callable[[Score], float]) -> None:
        self._value = value
        self.columns: dict[str, dict[str, Group]] = {name: defaultdict(Group) for name in names}
        self.too_varied: list[str] = []

    def add(self, episode: Episode, pairs: Sequence[Pair]) -> None:
        for name, groups in list(self.columns.items()):
            for label in labels_of(episode.kept.get(name, "null")) or [""]:
                self._add_to(groups[label], episode, pairs)
            if len(groups) > MAX_VALUES:
                self._give_up(name)

    def merge(self, other: Self) -> None:
        for name, groups in list(self.columns.items()):
            if name in other.too_varied or len(merged(groups, other.columns[name])) > MAX_VALUES:
                self._give_up(name)

    def _give_up(self, name: str) -> None:
        del self.columns[name]
        self.too_varied.append(name)

    def _add_to(self, group: Group, episode: Episode, pairs: Sequence[Pair]) -> None:
        answering = sum(pair.chosen.answers for pair in pairs)
        group.episodes += 1
        group.pairs += len(pairs)
        group.answering_pairs += answering
        group.logs.add(episode, pairs)
        if episode.path:
            group.static.add(episode.family, self._value(episode.path[0]))
        if episode.status == "done":
            group.asking.add(episode.family, len(pairs) > answering)


def labels_of(cell: str) -> list[str]:
    """A kept cell's JSON as text: nothing if it is empty, and each item of a list of texts."""
    match value := json.loads(cell):
        case None:
            return []
        case str():
            return [value]
        case list() if all(isinstance(item, str) for item in value):
            return list(dict.fromkeys(value))
    return [cell]
