"""What a folder already holds, and what is left to play."""

from array import array
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import TypeAlias

from odqs.core.errors import InputError
from odqs.core.log import log
from odqs.core.records import Episode
from odqs.recipe import Recipe
from odqs.recipe.resume import changes_to_data, with_stored_engines
from odqs.storage.folder import Folder
from odqs.storage.run import holds_turns, read_recipe
from odqs.storage.shards import EPISODES, FAILURES, UNFINISHED
from odqs.tasks import Task, TaskReader, load_tasks
from odqs_pipelines.inputs import Inputs
from odqs_pipelines.jobs.run.counts import Counter, stored_tallies

# A task's id, and which of its plays.
Play: TypeAlias = tuple[str, int]

_REREAD = " If the file is as it was, an earlier release misread it. The run still exports."


class Unfinished:
    """The turns of episodes that are still being played, which unfinished/ holds.

    `found` has what earlier jobs left. A shard is removed once its episodes have moved on.
    """

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._names = set(folder.names(UNFINISHED.name, ".parquet"))
        self._latest: dict[Play, str] = {}
        self.found: dict[Play, Episode] = {}
        for name in sorted(self._names):
            for episode in UNFINISHED.of_shard(folder, name):
                play = episode.task_id, episode.play
                self._latest[play], self.found[play] = name, episode

    def save(self, rows: dict[Play, bytes]) -> None:
        self._names.add(name := UNFINISHED.write_rows(self._folder, rows.values()))
        self._latest |= dict.fromkeys(rows, name)

    def forget(self, plays: Iterable[Play]) -> None:
        for play in list(plays):
            self._latest.pop(play, None)
            self.found.pop(play, None)

    def sweep(self) -> None:
        for name in self._names.difference(self._latest.values()):
            self._folder.remove(name)
            self._names.remove(name)


class Backlog:
    """The plays left to run. It refuses to resume if the recipe or a stored task has changed.

    With `only`, it has just the first plays of the tasks with those ids.
    """

    def __init__(self, folder: Folder, inputs: Inputs, only: Collection[str] | None = None) -> None:
        self.inputs, self.only, self._folder = inputs, only, folder
        self.unfinished = Unfinished(folder)
        self.recipe = self._resumed() if holds_turns(folder) else inputs.recipe
        self.counts = Counter(self.recipe)
        self._stored: dict[int, set[str]] = defaultdict(set)  # the tasks' ids, by play
        identities = {}
        for tally in stored_tallies(folder, self.recipe.pairs):
            self.counts.add(tally)
            self._stored[tally.play].add(tally.task_id)
            self.unfinished.forget([(tally.task_id, tally.play)])
            identities[tally.task_id] = tally.task_hash, tally.family
        self.failed_before = {(f.task_id, f.play) for f in FAILURES.read(folder)}

        self._unplayed = self._check_tasks(identities)
        missing, held = sum(map(len, self._unplayed)), self.counts.ended
        self.left = missing if only is None else sum(1 for _ in self)
        self.total = held + missing
        if held or self.unfinished.found:
            told = "Resuming: %d task(s) are stored, %d to go, of which %d are begun"
            log.info(told, held, self.left, len(self.unfinished.found))

    def __iter__(self) -> Iterator[tuple[Task, int]]:
        """Yield (task, play), first plays first, so that a run that stops early is varied."""
        for play, indices in enumerate(self._unplayed):
            for task in (self.inputs.tasks[index] for index in indices):
                if self.only is None or (not play and task.id in self.only):
                    yield task, play

    def _resumed(self) -> Recipe:
        stored = read_recipe(self._folder)
        recipe = with_stored_engines(self.inputs.recipe, stored)
        if changes := changes_to_data(stored, recipe):
            raise self._refusal("; ".join(changes))
        return recipe

    def _check_tasks(self, unseen: dict[str, tuple[str, str]]) -> "list[array[int]]":
        """Check that every stored task is still in the source. By play, list those not stored.

        `unseen` has each stored task's hash and family, by its id.
        """

        def look_in(tasks: Iterable[Task]) -> "list[array[int]]":
            missing = [array("I") for _ in range(self.recipe.tasks.plays)]
            for index, task in enumerate(tasks):
                task_hash, family = unseen.pop(task.id, (task.hash, task.family))
                if task_hash != task.hash:
                    raise self._refusal(f'the text of task "{task.id}" has changed', _REREAD)
                if family and family != task.family:
                    raise self._refusal(f'the family of task "{task.id}" has changed')
                for play, indices in enumerate(missing):
                    if task.id not in self._stored[play]:
                        indices.append(index)
            return missing

        missing = look_in(self.inputs.tasks)
        if unseen and self.recipe.tasks.limit:
            reader = TaskReader(self.inputs.environment, self.inputs.known)
            look_in(load_tasks(reader, limit=None, for_evaluation=True))
        if unseen:
            # A task with no id of its own is known by its text, so an edit looks like this too.
            gone = next(e for e in EPISODES.read(self._folder) if e.task_id in unseen)
            raise self._refusal(
                f"{len(unseen)} stored task(s) are changed or gone from tasks.source, such as "
                f'"{gone.task_id}" ({gone.task.get("question", ""):.60})',
                _REREAD,
            )
        return missing

    def begun(self, task: Task, play: int) -> bytes | None:
        """The turns that an earlier job played of it, if their facts are numbered as today's."""
        episode = self.unfinished.found.pop((task.id, play), None)
        if episode is None or episode.task_hash != task.hash:
            return None
        # A mended reader may cut the same notes into other facts.
        is_alike = episode.task.get("notes", "") == task.fields.get("notes", "")
        return UNFINISHED.row(episode) if is_alike else None

    def _refusal(self, change: str, more: str = "") -> InputError:
        return InputError(
            f"Cannot resume {self._folder}: {change}. That would mix two kinds of data. "
            f"Undo the change, or use another --out.{more}"
        )
