"""From rows to the checked, distinct tasks of a run.

Tasks wait in a temporary file, so memory holds eight bytes for each, and a run is not affected by
a source that changes under it.
"""

import hashlib
import json
from array import array
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Self

from odqs.core.errors import InputError
from odqs.core.log import log
from odqs.tasks.columns import check_renamed, pick_columns, quoted
from odqs.tasks.kept import kept_cells
from odqs.tasks.row import Row
from odqs.tasks.skipping import BadRow, PassedRow, SkippedRows, TellingRow
from odqs.tasks.source import read_rows
from odqs.tasks.spool import Spool
from odqs.tasks.task import Column, NotATask, RowError, RowReader, SignOfMisreading, Task
from odqs.tasks.unread import UnreadColumns

MAX_TASK_CHARS = 250_000

_ID = Column("id", aliases=("task_id", "unique_id"), required=False)
_REPEAT_EXAMPLES = 3


@dataclass(frozen=True)
class Repeats:
    """Rows left out because an earlier row holds the same task, and where the first few are."""

    count: int = 0
    examples: tuple[str, ...] = ()


class TaskList:
    """The tasks of a run, in order. It can be iterated many times, also at once."""

    def __init__(
        self, spool: Spool, offsets: Iterable[int], repeats: Repeats, skipped: SkippedRows
    ) -> None:
        self._spool = spool
        self._offsets = array("q", offsets)
        self.repeats = repeats
        self.skipped = skipped

    def __len__(self) -> int:
        return len(self._offsets)

    def __iter__(self) -> Iterator[Task]:
        return (self._spool.read(offset).task for offset in self._offsets)

    def __getitem__(self, index: int) -> Task:
        return self._spool.read(self._offsets[index]).task

    def lines(self) -> Iterator[bytes]:
        """A line for each task, which only this same code need be able to read."""
        return map(self._spool.read_line, self._offsets)

    @classmethod
    def of_lines(cls, lines: Iterable[bytes]) -> Self:
        spool = Spool()
        return cls(spool, map(spool.write_line, lines), Repeats(), SkippedRows())


def load_tasks(
    source: str,
    reader: RowReader,
    *,
    columns: Mapping[str, str] = {},
    limit: int | None = None,
    shuffle_seed: int | None = None,
    rows: Iterable[Row] | None = None,
    skipped: SkippedRows | None = None,
) -> TaskList:
    """Read and check a source's tasks, or raise `InputError` if too many rows are bad.

    `rows` are the source's, where its environment reads them in a way of its own.
    `skipped` gets the rows that give no task.

    `limit` keeps the first distinct tasks and reads no further. With `shuffle_seed` every row is
    read, and tasks are ordered by a hash of the seed and the task: a higher limit only adds tasks,
    and the order of the rows does not matter.
    """
    if limit is not None and limit < 1:
        raise InputError(f"tasks.limit is {limit}. Set it to 1 or more, or to null for all tasks.")
    wanted = (*reader.columns, _ID)
    read = _without_kept(columns, reader)
    check_renamed(wanted, read)
    unread = UnreadColumns(wanted, read, kept=[columns.get(name, name) for name in reader.keep])
    unkept, skipped = set(reader.keep), skipped or SkippedRows()
    tasks, read_all, unplayed_logs = _DistinctTasks(), True, 0
    for row in read_rows(source) if rows is None else rows:
        if not isinstance(row, Row):
            raise InputError("tasks.kind: `rows` must give each row as Row(place, values).")
        try:
            own = task_of(row, reader, columns)
            forms = list(_forms(own, reader))
        except (BadRow, RowError) as error:
            skipped.add(row.place, error if isinstance(error, BadRow) else _placed(error, row))
            continue
        skipped.add_good()
        unplayed_logs += bool(own.logged_reply) and own not in forms
        for task in forms:
            tasks.add(task, row.place)
            unkept -= task.kept.keys()
        unread.look_at(row)
        if shuffle_seed is None and limit and len(tasks.by_hash) >= limit:
            read_all = False
            break
    skipped.check(read_all=read_all)
    if not tasks.by_hash:
        advice = "Write one on each row (in a CSV file, below a header row)"
        raise InputError(f"{source}: no tasks. {'. '.join(skipped.lines()) or advice}.")
    unread.check(source)
    if unplayed_logs:
        log.warning(
            f"{source}: the logged replies of {unplayed_logs:,} row(s) will not be played, "
            "since this kind rewrites the requests that they were said to."
        )
    for name in sorted(unkept):
        raise InputError(
            f'{source}: no row that was read has a "{columns.get(name, name)}" column '
            f"(the last has {quoted(tuple(row.values))}). Correct tasks.keep."
        )
    hashes = list(tasks.by_hash)
    if shuffle_seed is not None:
        hashes.sort(key=lambda task_hash: _digest(f"{shuffle_seed}:{task_hash}"))
    return TaskList(tasks.spool, (tasks.by_hash[h] for h in hashes[:limit]), tasks.repeats, skipped)


def task_of(row: Row, reader: RowReader, columns: Mapping[str, str]) -> Task:
    values = pick_columns(row, (*reader.columns, _ID), _without_kept(columns, reader))
    try:
        own_id = values.pop(_ID.name, "")
        if not isinstance(own_id, str):
            raise RowError("the id is a list or a mapping. Make it text or a number.")
        # Before the reader too, so that it never parses a huge value.
        _check_size(values.values())
        fields = reader.read(values)
        _check_size(fields.values())
        task_hash = hash_fields(fields)
        logged, kept = reader.logged_reply(values), kept_cells(row, reader.keep, columns)
        _check_size(kept.values())
        "".join([own_id, logged, *kept.values()]).encode()
    except RowError as error:
        raise _placed(error, row) from None
    except UnicodeEncodeError as error:
        raise BadRow(
            f"{row.place}: {error.object[error.start]!a} is half of a character, as left by text "
            "that was cut short. Remove it."
        ) from None
    return Task(own_id.strip() or task_hash, task_hash, fields, logged, kept)


def _placed(error: RowError, row: Row) -> BadRow:
    kinds = {NotATask: PassedRow, SignOfMisreading: TellingRow}
    return kinds.get(type(error), BadRow)(f"{row.place}: {error}")


def _without_kept(columns: Mapping[str, str], reader: RowReader) -> dict[str, str]:
    """The renames that bear on a task's fields. One that names a kept column must not."""
    only_kept = {*reader.keep} - {column.name for column in (*reader.columns, _ID)}
    return {name: header for name, header in columns.items() if name not in only_kept}


def _forms(task: Task, reader: RowReader) -> Iterator[Task]:
    for name, fields in reader.forms(dict(task.fields)).items():
        if name:
            fields = {**fields, "family": fields.get("family") or task.hash}
            # The logged reply was not said to this form.
            yield Task(f"{task.id}/{name}", hash_fields(fields), fields, kept=task.kept)
        else:
            yield task


def _check_size(values: Iterable[object]) -> None:
    size = sum(len(str(value)) for value in values)
    if size > MAX_TASK_CHARS:
        raise RowError(
            f"the task has {size:,} characters, and the limit is {MAX_TASK_CHARS:,}. "
            "Shorten it or remove the row."
        )


def hash_fields(fields: Mapping[str, str]) -> str:
    """A task's hash. Runs store it and split on it, so it must never change.

    Empty fields are left out, so that an environment can gain an optional one.
    """
    filled = sorted((name, value) for name, value in fields.items() if value)
    return _digest(json.dumps(filled, ensure_ascii=False, separators=(",", ":")))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


class _DistinctTasks:
    """Stores each distinct task once, and checks that no id names two tasks."""

    def __init__(self) -> None:
        self.spool = Spool()
        self.repeats = Repeats()
        self.by_hash: dict[str, int] = {}
        self._by_id: dict[str, int] = {}

    def add(self, task: Task, place: str) -> None:
        offset = self.by_hash.get(task.hash)
        if offset is None:
            offset = self.by_hash[task.hash] = self.spool.write(task, place)
        else:
            examples = self.repeats.examples
            if len(examples) < _REPEAT_EXAMPLES:
                examples += (f"{place} repeats {self.spool.read(offset).place}",)
            self.repeats = Repeats(self.repeats.count + 1, examples)
        owner = self._by_id.setdefault(task.id, offset)
        if owner != offset:
            raise InputError(
                f'{place}: the id "{task.id}" already names a different task, the one at '
                f"{self.spool.read(owner).place}. Give each task its own id, or set "
                'tasks.columns.id to "" to use hashes.'
            )
