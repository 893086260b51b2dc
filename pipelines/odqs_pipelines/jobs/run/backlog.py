"""What a folder already holds, and what is left to play."""

from collections.abc import Collection, Iterable, Iterator

from odqs.core.errors import InputError
from odqs.core.log import log
from odqs.recipe import Recipe
from odqs.recipe.resume import changes_to_data, with_stored_engines
from odqs.storage.folder import Folder
from odqs.storage.run import read_recipe
from odqs.storage.shards import EPISODES, FAILURES
from odqs.tasks import Task
from odqs_pipelines.inputs import Inputs, read_tasks
from odqs_pipelines.jobs.run.counts import Counts


class Backlog:
    """The plays left to run. It refuses to resume if the recipe or a stored task has changed.

    With `only`, it has just the first plays of the tasks with those ids.
    """

    def __init__(self, folder: Folder, inputs: Inputs, only: Collection[str] | None = None) -> None:
        self.inputs, self.only, self._folder = inputs, only, folder
        self.recipe = self._resumed() if folder.names(EPISODES.name, ".parquet") else inputs.recipe
        self.counts = Counts(self.recipe)
        self._stored: set[tuple[str, int]] = set()
        hashes = {}
        for episode in EPISODES.read(folder):
            self.counts.add(episode)
            self._stored.add((episode.task_id, episode.play))
            hashes[episode.task_id] = episode.task_hash
        self._check_tasks(hashes)
        self.failed_before = {(f.task_id, f.play) for f in FAILURES.read(folder)}

        self.left = sum(1 for _ in self)
        missing = self.left if only is None else sum(1 for _ in self._missing())
        self.total = len(self._stored) + missing
        if self._stored:
            log.info("Resuming: %d task(s) are stored, %d to go", len(self._stored), self.left)

    def __iter__(self) -> Iterator[tuple[Task, int]]:
        if self.only is None:
            return self._missing()
        return ((task, play) for task, play in self._missing() if not play and task.id in self.only)

    def _missing(self) -> Iterator[tuple[Task, int]]:
        """Yield (task, play), first plays first, so that a run that stops early is varied."""
        for play in range(self.recipe.tasks.plays):
            yield from ((t, play) for t in self.inputs.tasks if (t.id, play) not in self._stored)

    def _resumed(self) -> Recipe:
        stored = read_recipe(self._folder)
        recipe = with_stored_engines(self.inputs.recipe, stored)
        if changes := changes_to_data(stored, recipe):
            raise self._refusal("; ".join(changes))
        return recipe

    def _check_tasks(self, unseen: dict[str, str]) -> None:
        """Check that every stored task is still in the source, word for word."""

        def look_in(tasks: Iterable[Task]) -> None:
            for task in tasks:
                if unseen.pop(task.id, task.hash) != task.hash:
                    raise self._refusal(f'the text of task "{task.id}" has changed')

        look_in(self.inputs.tasks)
        if unseen and self.recipe.tasks.limit:
            look_in(read_tasks(self.recipe, self.inputs.environment, limit=None))
        if unseen:
            # A task with no id of its own is known by its text, so an edit looks like this too.
            gone = next(e for e in EPISODES.read(self._folder) if e.task_id in unseen)
            raise self._refusal(
                f"{len(unseen)} stored task(s) are changed or gone from tasks.source, such as "
                f'"{gone.task_id}" ({gone.task.get("question", ""):.60})'
            )

    def _refusal(self, change: str) -> InputError:
        return InputError(
            f"Cannot resume {self._folder}: {change}. That would mix two kinds of data. "
            "Undo the change, or use another --out."
        )
