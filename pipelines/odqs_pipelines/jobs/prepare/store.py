"""What a preparation has finished: shards in prepared/, and its settings in prepare.json."""

import time
from collections.abc import Callable
from typing import Any

import pyarrow as pa
from pydantic import BaseModel, ValidationError

from odqs.core.errors import InputError
from odqs.preparing.preparer import Prepared
from odqs.recipe import Recipe
from odqs.recipe.keys import Prepare
from odqs.recipe.resume import data_keys
from odqs.storage import FORMAT_VERSION
from odqs.storage.folder import Folder
from odqs.storage.run import is_run
from odqs.storage.shards import TEXT, USAGE, Shards

TASKS_FILE, _SETTINGS = "tasks.jsonl", "prepare.json"
# A kill loses the finished tasks of this long at most.
SAVE_SECONDS = 10.0

_TEXTS = pa.list_(TEXT)
_COLUMNS = {
    **dict.fromkeys(("task_id", "task_hash", "original", "reason"), TEXT),
    "draft": pa.struct({"request": TEXT, "moved": _TEXTS, "extra": _TEXTS}),
    "needed": _TEXTS,
    "usage": pa.map_(TEXT, USAGE),
}
PREPARED = Shards("prepared", Prepared, _COLUMNS, lambda record: record.task_hash)
_OF_THE_TEACHER = ("teacher.", "judge.", "judging.", "attempt.", "reply.thinking", "reply.max_")


class _Settings(BaseModel):
    """`keys` are those of the recipe that decide what comes of a task."""

    format_version: int = FORMAT_VERSION
    keys: dict[str, Any]
    usd: float = 0.0


class Store:
    """`prepared` is keyed by task hash, and `usd` is what earlier jobs in the folder have spent."""

    def __init__(self, folder: Folder, recipe: Recipe, check_lease: Callable[[], None]) -> None:
        self._folder, self._check_lease, self._keys = folder, check_lease, _keys(recipe)
        self.prepared = {record.task_hash: record for record in PREPARED.read(folder)}
        earlier = _read(folder) or _Settings(keys=self._keys)
        stored = _own_keys(Prepare()) | earlier.keys  # A key that came later had its default.
        for key in stored | self._keys if self.prepared else ():
            if (before := stored.get(key)) != (now := self._keys.get(key)):
                raise InputError(
                    f"Cannot resume {folder}: {key} was {before!r:.80} and is now {now!r:.80}. "
                    "Undo the change, or use another --out."
                )
        self.usd = earlier.usd
        self._unsaved: list[Prepared] = []
        folder.sweep("", PREPARED.name)
        self.save(0.0)

    @staticmethod
    def check_usable(folder: Folder, recipe: Recipe) -> None:
        """Refuse a folder in which other files, or the source itself, would be replaced."""
        if is_run(folder) or (folder.exists(TASKS_FILE) and not folder.exists(_SETTINGS)):
            raise InputError(f"{folder} holds a run or another {TASKS_FILE}. Use another --out.")
        if recipe.tasks.source == f"{folder.path}/{TASKS_FILE}":
            raise InputError("tasks.source is what this would write. Name the complete tasks.")

    def add(self, record: Prepared, spent: float) -> None:
        self.prepared[record.task_hash] = record
        self._unsaved.append(record)
        if time.monotonic() - self._saved_at >= SAVE_SECONDS:
            self.save(spent)

    def save(self, spent: float, *, last: bool = False) -> None:
        """`spent` is what this job has cost so far."""
        self._check_lease()
        settings = _Settings(keys=self._keys, usd=self.usd + spent)
        self._folder.write(_SETTINGS, settings.model_dump_json(indent=2).encode())
        if self._unsaved:
            PREPARED.write(self._folder, self._unsaved)
        self._unsaved, self._saved_at = [], time.monotonic()
        self.usd = settings.usd if last else self.usd


def _keys(recipe: Recipe) -> dict[str, Any]:
    by_model = recipe.prepare.writer != "rule"
    wanted = ("seed", "tasks.kind", "tasks.options.", *_OF_THE_TEACHER * by_model)
    keys = {key: value for key, value in data_keys(recipe).items() if key.startswith(wanted)}
    keys |= _own_keys(recipe.prepare)
    return _Settings.model_validate_json(_Settings(keys=keys).model_dump_json()).keys


def _own_keys(section: Prepare) -> dict[str, Any]:
    return {f"prepare.{key}": value for key, value in section if key != "complete"}


def _read(folder: Folder) -> _Settings | None:
    if (content := folder.read(_SETTINGS)) is None:
        return None
    try:
        return _Settings.model_validate_json(content)
    except ValidationError:
        raise InputError(
            f"{folder}/{_SETTINGS} is damaged. Restore it, or use another --out."
        ) from None
