"""unfinished/: the turns of episodes that are still being played, for a job to go on from."""

from collections.abc import Iterable
from typing import TypeAlias

from odqs.core.records import Episode
from odqs.storage.folder import Folder
from odqs.storage.shards import EPISODES, UNFINISHED

Play: TypeAlias = tuple[str, int]


def holds_turns(folder: Folder) -> bool:
    """Whether anything has been played, which binds a run to its settings."""
    return any(folder.names(shards.name, ".parquet") for shards in (EPISODES, UNFINISHED))


class Unfinished:
    """`found` has what earlier jobs left. A shard is removed once its episodes have moved on."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._names = set(folder.names(UNFINISHED.name, ".parquet"))
        self._latest: dict[Play, str] = {}
        self.found: dict[Play, Episode] = {}
        for name in sorted(self._names):
            for episode in UNFINISHED.of_shard(folder, name):
                play = episode.task_id, episode.play
                self._latest[play], self.found[play] = name, episode

    def save(self, episodes: list[Episode]) -> None:
        self._names.add(name := UNFINISHED.write(self._folder, episodes))
        self._latest |= {(episode.task_id, episode.play): name for episode in episodes}

    def forget(self, plays: Iterable[Play]) -> None:
        for play in list(plays):
            self._latest.pop(play, None)
            self.found.pop(play, None)

    def sweep(self) -> None:
        for name in self._names.difference(self._latest.values()):
            self._folder.remove(name)
            self._names.remove(name)
