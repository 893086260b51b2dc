"""Log failed items, and stop a job in which nearly every item fails."""

from collections import deque

from odqs.core.errors import OdqsError
from odqs.core.log import log

_FEWEST_TO_JUDGE = 50
_MAX_SHARE = 0.9
_MAX_LOGGED = 5


class FailureLog:
    """Logs a job's first failures, and ends the job when they are nine in ten of its last items.

    Failures return sooner than the rest, so more items are judged than its `slots` can hold.
    """

    def __init__(self, items: str, slots: int) -> None:
        self._items, self._logged = items, 0
        self._window, self._failed = _FEWEST_TO_JUDGE + slots, 0
        self._last: deque[bool] = deque()

    def succeeded(self) -> None:
        self._add(failed=False)

    def failed(self, what: str, error: str, *, expected: bool = False) -> None:
        if self._logged < _MAX_LOGGED:
            self._logged += 1
            log.warning("%s: %s", what, error)
        if not expected:
            self._add(failed=True)
        if len(self._last) == self._window and self._failed >= _MAX_SHARE * self._window:
            told = f"{self._failed} of the last {self._window} {self._items} failed: {error}"
            self._last, self._failed = deque(), 0  # Those that have arrived are still recorded.
            raise OdqsError(told)

    def _add(self, *, failed: bool) -> None:
        self._last.append(failed)
        self._failed += failed - (len(self._last) > self._window and self._last.popleft())
