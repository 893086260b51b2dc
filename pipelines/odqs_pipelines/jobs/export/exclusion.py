"""Tasks that are left out of every dataset."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from odqs.core.errors import InputError
from odqs.core.files import read_text
from odqs.core.records import Episode
from odqs.recipe import PairRules
from odqs.storage.folder import Folder
from odqs_pipelines.jobs.export.index import Index
from odqs_pipelines.jobs.export.record import last_export

EXCLUDED = "excluded"


def read_ids(path: Path) -> list[str]:
    """Read a file with one task id on each line."""
    return [line.strip() for line in read_text(path).splitlines() if line.strip()]


class Exclusion:
    def __init__(self, rules: PairRules) -> None:
        self._listed = frozenset(rules.exclude_tasks)

    def covers(self, episode: Episode) -> bool:
        return episode.task_id in self._listed

    def warnings(self, folder: Folder, index: Index) -> Iterator[str]:
        """Warn of ids that match no task, and of tasks that are no longer excluded."""
        if unmatched := [task_id for task_id in self._listed if not index.has_task(task_id)]:
            yield f"{_counted(unmatched)} to exclude match no finished task of this run."
        with suppress(InputError):
            last = last_export(folder)
            if last and (back := set(last.pair_rules.exclude_tasks) - self._listed):
                yield (
                    f"{_counted(back)} that the last export excluded are no longer excluded. "
                    "To exclude them for good, list them under pairs.exclude_tasks in the recipe."
                )


def as_skipped(episode: Episode, reason: str = EXCLUDED) -> Episode:
    """An episode that is left out as a skipped one, so that the counts still add up."""
    return replace(episode, status="skipped", reason=reason, turns=(), final=None)


def _counted(ids: Iterable[str]) -> str:
    ordered = sorted(ids)
    examples = ", ".join(f'"{task_id:.40}"' for task_id in ordered[:3])
    return f"{len(ordered):,} id(s) ({examples}{', ...' * (len(ordered) > 3)})"
