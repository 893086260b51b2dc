"""Load the checked, distinct tasks of a source, and account for the rows that give none.

Tasks wait in a temporary file, so memory holds little for each, and a run is not affected by a
source that changes under it.
"""

import hashlib
import json
import os
import re
import tempfile
import weakref
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import overload

from odqs.core.errors import InputError
from odqs.core.log import log
from odqs.core.task import Task
from odqs.tasks.cells import NotATask, Row, RowError, SignOfMisreading
from odqs.tasks.columns import layout_of
from odqs.tasks.formats import quoted
from odqs.tasks.reader import TaskReader, digest

# Of answers that count from 1, one in 26 or more is past the last option.
_MAX_MISREAD_SHARE = 0.01
# So many bad rows with no good one leave no doubt, however long the source is.
_HOPELESS = 1_000
# `tasks.limit` may end the reading after too few rows to tell a share from.
_FEWEST_ROWS = 100
_CAUSES_SHOWN = 10
# Where messages about one cause differ. A quoted name at the start is a column's, and stays.
_PARTICULARS = re.compile(r'(?<=.)"[^"]*"(?=\W|$)|\d[\d,]*|\b[A-Z]\b')


class SkippedRows:
    """Counts the rows that give no task by cause. Too many bad ones stop the reading."""

    def __init__(self, max_bad_share: float) -> None:
        self._max_share, self.good = max_bad_share, 0
        self._counts: Counter[str] = Counter()
        self._bad: Counter[str] = Counter()
        self._first: dict[str, tuple[str, RowError]] = {}

    @property
    def count(self) -> int:
        return self._counts.total()

    def add(self, place: str, error: RowError) -> None:
        cause = _PARTICULARS.sub("", str(error))
        self._first.setdefault(cause, (place, error))
        self._counts[cause] += 1
        if not isinstance(error, NotATask):
            self._bad[cause] += 1
            if not self._max_share or (not self.good and self._bad.total() >= _HOPELESS):
                self.check()

    def check(self, *, read_all: bool = True) -> None:
        """Raise the first error of the commonest cause, if too many rows are bad."""
        bad, read = self._bad.total(), self._bad.total() + self.good
        among = read if read_all else max(read, _FEWEST_ROWS)
        for cause, count in self._bad.items():
            _, error = self._first[cause]
            if isinstance(error, SignOfMisreading) and count > _MAX_MISREAD_SHARE * among:
                raise InputError(f"{self._example(cause)}.")
        if bad > self._max_share * among:
            ((cause, _),) = self._bad.most_common(1)
            share = (
                f" {bad:,} of {read:,} rows are bad, and at most {self._max_share * 100:g}% may "
                "be. Check the columns or, to skip these rows, raise tasks.max_bad_share."
            )
            advice = share if self.good and self._max_share else ""
            raise InputError(f"{self._example(cause)}.{advice}")

    def lines(self) -> Iterator[str]:
        """A line for each cause, commonest first, with its count and its first row."""
        for cause, count in self._counts.most_common(_CAUSES_SHOWN):
            yield f"{count:,} row(s) skipped, such as {self._example(cause)}"
        if rest := self._counts.most_common()[_CAUSES_SHOWN:]:
            yield f"{sum(count for _, count in rest):,} row(s) skipped for other causes"

    def _example(self, cause: str) -> str:
        place, error = self._first[cause]
        return f"{place}: {error}".removesuffix(".")


class TaskList(Sequence[Task]):
    """The tasks of a run, in order. It can be iterated many times, also at once.

    `warnings` tells of the rows that gave no task, of which `rows_skipped` were not repeats.
    """

    def __init__(self) -> None:
        # The file has no name, so even a killed run leaves nothing behind.
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives with the list)
        weakref.finalize(self, self._file.close)
        self._starts, self._order = array("q", [0]), array("q")
        self.warnings: list[str] = []
        self.rows_skipped = 0

    def __len__(self) -> int:
        return len(self._order)

    @overload
    def __getitem__(self, index: int) -> Task: ...
    @overload
    def __getitem__(self, index: slice) -> list[Task]: ...
    def __getitem__(self, index: int | slice) -> Task | list[Task]:
        if isinstance(index, slice):
            return [self[one] for one in range(len(self))[index]]
        self._file.flush()
        start, end = self._starts[self._order[index] : self._order[index] + 2]
        return Task.from_dict(json.loads(os.pread(self._file.fileno(), end - start, start)))

    def append(self, task: Task) -> None:
        size = self._file.write(json.dumps(task, default=vars).encode())
        self._order.append(len(self._starts) - 1)
        self._starts.append(self._starts[-1] + size)

    def keep(self, indices: Iterable[int]) -> None:
        """Keep only these tasks, in this order."""
        self._order = array("q", (self._order[index] for index in indices))


def load_tasks(reader: TaskReader, limit: int | None, *, for_evaluation: bool = False) -> TaskList:
    """Read and check the recipe's tasks, or raise `InputError` if too many rows are bad.

    `limit` keeps the first distinct tasks and reads no further. Under `tasks.shuffle` every row is
    read, and tasks are ordered by a hash of the seed and the task: a higher limit only adds tasks,
    and the order of the rows does not matter.
    """
    recipe, settings = reader.kind.recipe, reader.kind.recipe.tasks
    reader.check_renamed()
    skipped = SkippedRows(settings.max_bad_share)
    headers, distinct = _HeaderChecks(reader), _DistinctTasks()
    read_all, unplayed_logs = True, 0
    for row in reader.kind.rows():
        if not isinstance(row, Row):
            raise InputError("tasks.kind: `rows` must give each row as Row(place, values).")
        layout = layout_of(row.values, reader.kind.layouts)
        if layout and layout.evaluation_only and not for_evaluation:
            raise InputError(
                f"{row.place}: this is a row of {layout.name}, a benchmark that must stay out of "
                "training data. Evaluate on it with `odqs eval --split all`, and train on "
                "other tasks."
            )
        try:
            forms = reader.forms(task := reader.read(row.values))
        except RowError as error:
            skipped.add(row.place, error)
            continue
        skipped.good += 1
        headers.look_at(row, task)
        unplayed_logs += bool(task.logged_reply) and not any(form.logged_reply for form in forms)
        for form in forms:
            distinct.add(form, row.place)
        if limit and not settings.shuffle and len(distinct.tasks) >= limit:
            read_all = False
            break
    skipped.check(read_all=read_all)
    if not (tasks := distinct.tasks):
        advice = "Write one on each row (in a CSV file, below a header row)"
        raise InputError(f"{settings.source}: no tasks. {'. '.join(skipped.lines()) or advice}.")
    headers.check()
    tasks.warnings, tasks.rows_skipped = [*distinct.warnings(), *skipped.lines()], skipped.count
    if unplayed_logs:
        tasks.warnings.append(
            f"{settings.source}: the logged replies of {unplayed_logs:,} row(s) will not be "
            "played, since this kind rewrites the requests that they were said to"
        )
    hashes = list(distinct.by_hash)
    if settings.shuffle:
        hashes.sort(key=lambda one: hashlib.sha256(f"{recipe.seed}:{one}".encode()).digest())
    tasks.keep(distinct.by_hash[task_hash] for task_hash in hashes[:limit])
    return tasks


class _DistinctTasks:
    """Stores each distinct task once, and checks that no id names two tasks."""

    def __init__(self) -> None:
        self.tasks = TaskList()
        self.by_hash: dict[str, int] = {}
        self._by_content: dict[str, int] = {}
        self._by_id: dict[str, int] = {}
        self._repeats, self._first_repeat = 0, ""

    def add(self, task: Task, place: str) -> None:
        content = digest([task.fields, task.facts, task.system])
        index = self._by_content.setdefault(content, len(self.tasks))
        if index < len(self.tasks):
            self._repeats += 1
            self._first_repeat = self._first_repeat or place
        else:
            if task.hash in self.by_hash:  # The rows differ in a cell that only a layout reads.
                task = replace(task, id=task.id.replace(task.hash, content), hash=content)
            self.by_hash[task.hash] = index
            self.tasks.append(task)
        if self._by_id.setdefault(task.id, index) != index:
            raise InputError(
                f'{place}: the id "{task.id}" already names a different task. Give each task its '
                'own id, or set tasks.columns.id to "" to use hashes.'
            )

    def warnings(self) -> Iterator[str]:
        if self._repeats:
            yield f"{self._repeats} repeated task(s) will run once, such as {self._first_repeat}"


class _HeaderChecks:
    """Tells of the layouts and unread columns in a source, and of names that no row has."""

    def __init__(self, reader: TaskReader) -> None:
        self._reader, self._settings = reader, reader.kind.recipe.tasks
        self._absent: set[tuple[str, str]] | None = None
        self._unkept = set(self._settings.keep)
        self._headers: tuple[str, ...] = ()
        self._told: set[str] = set()

    def look_at(self, source: Row, task: Task) -> None:
        mapper, row = self._reader.mapper, self._reader.laid_out(source.values)
        if (layout := self._reader.layout(source.values)) and self._is_new(layout.name):
            request = f', with the request from "{layout.request}"' if layout.request else ""
            log.info("Reading rows of %s%s.", layout.name, request)
        if header := self._reader.ignored_tools(row):
            self._refuse_tools(source.place, header)
        self._unkept -= task.kept.keys()
        absent = mapper.absent_paths(row)
        self._absent = absent if self._absent is None else absent & self._absent
        if tuple(row) != self._headers:
            self._headers, unkept = tuple(row), self._reader.kept.unread(row)
            unread = [name for name in mapper.unread(row) if name in unkept and self._is_new(name)]
            if unread and not layout:
                log.info(
                    "%s: not reading %s. If a task needs one, name it in tasks.columns.",
                    source.place,
                    quoted(unread),
                )

    def check(self) -> None:
        """An optional column may be absent from some rows, but from all it is a misspelling."""
        no_row = f"{self._settings.source}: no row that was read has a"
        for name, path in sorted(self._absent or ()):
            raise InputError(f'{no_row} "{path}" column. Correct or remove tasks.columns.{name}.')
        for name in sorted(self._unkept):
            raise InputError(
                f'{no_row} "{self._settings.columns.get(name, name)}" column '
                f"(the last has {quoted(self._headers)}). Correct tasks.keep."
            )

    def _refuse_tools(self, place: str, header: str) -> None:
        message = (
            f'{place}: the row has "{header}", which tasks of the kind {self._settings.kind} never '
            "show to the student. Set tasks.kind to calls or, to play without the tools, set "
            'tasks.columns.tools to "".'
        )
        if not self._reader.known:
            raise InputError(message)
        if self._is_new("its tools"):  # Work that was begun without the tools goes on so.
            log.warning("%s", message)

    def _is_new(self, message: str) -> bool:
        is_new = message not in self._told
        self._told.add(message)
        return is_new
