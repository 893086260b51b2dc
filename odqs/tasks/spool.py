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
        self._size, self._has_moved = 0, False

    def write(self, task: Task, place: str) -> int:
        """Add a task, and give the offset to read it from."""
        return self.write_line(json.dumps([place, vars(task)]).encode() + b"\n")

    def write_line(self, line: bytes) -> int:
        with self._lock:
            offset = self._size
            # A seek flushes the buffer, so it is made only after a read has moved the position.
            if self._has_moved:
                self._file.seek(offset)
                self._has_moved = False
            self._size += self._file.write(line)
        return offset

    def read(self, offset: int) -> Spooled:
        place, task = json.loads(self.read_line(offset).decode())
        return Spooled(Task(**task), place)

    def read_line(self, offset: int) -> bytes:
        with self._lock:
            self._file.seek(offset)
            self._has_moved = True
            return self._file.readline()
