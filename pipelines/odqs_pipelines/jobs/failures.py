"""Log failed items, and stop a job in which every item fails."""

from odqs.core.errors import OdqsError
from odqs.core.log import log

_MAX_IN_A_ROW = 50
_MAX_LOGGED = 5


class FailureLog:
    """Logs a job's first failures, and ends the job when many come with no success between."""

    def __init__(self, items: str) -> None:
        self._items, self._failed, self._in_a_row = items, 0, 0

    def succeeded(self) -> None:
        self._in_a_row = 0

    def failed(self, what: str, error: str, *, expected: bool = False) -> None:
        self._failed, self._in_a_row = self._failed + 1, self._in_a_row + (not expected)
        if self._failed <= _MAX_LOGGED:
            log.warning("%s: %s", what, error)
        if self._in_a_row >= _MAX_IN_A_ROW:
            raise OdqsError(f"{_MAX_IN_A_ROW} {self._items} failed in a row: {error}")
