"""Which episodes a run holds, and the parts in which several processes can read them."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from odqs.core.records import Episode
from odqs.recipe import PairRules
from odqs.storage.folder import Folder
from odqs.storage.shards import EPISODES

# The parts depend on the run alone, so that every machine exports the same files.
EPISODES_A_PART = 10_000


@dataclass
class Part:
    """Consecutive shards, each with the rows that repeat an earlier episode.

    There are such rows only if two jobs overlapped in a takeover.
    """

    shards: dict[str, set[int]] = field(default_factory=dict)

    def episodes(self, folder: Folder) -> Iterator[Episode]:
        for name, repeats in self.shards.items():
            rows = enumerate(EPISODES.of_shard(folder, name))
            yield from (episode for row, episode in rows if row not in repeats)


class Index:
    """It reads two columns of each shard."""

    def __init__(self, folder: Folder, rules: PairRules) -> None:
        self._ids: dict[int, set[str]] = defaultdict(set)
        self.parts, size = [Part()], 0
        for shard in EPISODES.outlines(folder, ("task_id", "play")):
            if size >= EPISODES_A_PART:
                self.parts.append(Part())
                size = 0
            size += shard.table.num_rows
            repeats = self.parts[-1].shards[shard.name] = set()
            ids, plays = (column.to_pylist() for column in shard.table.columns)
            for row, (task_id, play) in enumerate(zip(ids, plays, strict=True)):
                if task_id in self._ids[play]:
                    repeats.add(row)
                self._ids[play].add(task_id)
        if rules.max_per_task is not None and len(self._ids) > 1:  # A task's plays share that cap.
            self.parts = [Part({n: rows for p in self.parts for n, rows in p.shards.items()})]

    def has(self, task_id: str, play: int) -> bool:
        return task_id in self._ids.get(play, ())

    def has_task(self, task_id: str) -> bool:
        return any(task_id in ids for ids in self._ids.values())
