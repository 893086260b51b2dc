"""Tasks kept in a temporary file that has no name, so that even a killed run leaves none."""

import json
import tempfile
import threading
import weakref
from typing import NamedTuple

from odqs.tasks.task import Task


class Spooled(NamedTuple):
    task: Task
    place: str


class Spool:
    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the spool)
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        self._size = 0

    def write(self, task: Task, place: str) -> int:
        """Add a task, and give the offset to read it from."""
        line = json.dumps([place, vars(task)]).encode() + b"\n"
        with self._lock:
            offset = self._size
            # A seek flushes the buffer, so it is made only after a read has moved the position.
            if self._file.tell() != offset:
                self._file.seek(offset)
            self._size += self._file.write(line)
        return offset

    def read(self, offset: int) -> Spooled:
        with self._lock:
            self._file.seek(offset)
            line = self._file.readline()
        place, task = json.loads(line)
        return Spooled(Task(**task), place)
