"""Work through a job's items, log those that fail, and save the results as they come."""

import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from odqs.core.errors import BudgetSpent, OdqsError
from odqs.core.log import log
from odqs.storage.run import Status
from odqs.tasks import Task
from odqs_pipelines.terminal import progress_display
from odqs_workers.slots import Failed, Result

if TYPE_CHECKING:
    from odqs_workers.group import ActorGroup

# A kill loses the results of this long at most.
SAVE_SECONDS = 10.0
_FEWEST_TO_JUDGE = 50
_MAX_SHARE = 0.9
_MAX_LOGGED = 5


class FailureLog:
    """Logs a job's first failures, and ends the job when they are nine in ten of its last items.

    Failures return sooner than the rest, so more items are judged than its `slots` can hold.
    """

    def __init__(self, items: str, slots: int) -> None:
        self._items, self._logged = items, 0
        self._window = _FEWEST_TO_JUDGE + slots
        self._last: deque[bool] = deque(maxlen=self._window)

    def succeeded(self) -> None:
        self._last.append(False)

    def failed(self, what: str, error: str, *, expected: bool = False) -> None:
        if self._logged < _MAX_LOGGED:
            self._logged += 1
            log.warning("%s: %s", what, error)
        if not expected:
            self._last.append(True)
        failed = self._last.count(True)
        if len(self._last) == self._window and failed >= _MAX_SHARE * self._window:
            self._last.clear()  # Those that have arrived are still recorded.
            raise OdqsError(f"{failed} of the last {self._window} {self._items} failed: {error}")


class _OfTask(Protocol):
    @property
    def task(self) -> Task: ...


Item = TypeVar("Item", bound=_OfTask)


def work_through(
    group: "ActorGroup[Any]",
    work: Callable[[Item, Any], Awaitable[Result]],
    items: Iterable[Item],
    save: Callable[[list[tuple[Item, Result]]], object],
    *,
    count: int,
    noun: str,
    made: str,
    is_made: Callable[[Result], bool] = lambda result: True,
    progress: bool = False,
) -> int:
    """Have the group do `work` on `count` items. Returns how many failed or were left.

    `save` gets the new results every few seconds, and once more however the job ends. The progress
    display counts the results that are `made`, such as "kept".
    """
    failures, now = FailureLog(f"{noun}s", group.slots), Status(tasks=count)
    unsaved: list[tuple[Item, Result]] = []
    began = saved_at = time.monotonic()

    def record(item: Item, outcome: Result | Failed) -> None:
        nonlocal unsaved, saved_at
        if isinstance(outcome, Failed):
            now.failed += 1
            failures.failed(f"A {noun} failed (task {item.task.id})", outcome.error)
            return
        failures.succeeded()
        now.done += 1
        now.pairs += is_made(outcome)
        unsaved.append((item, outcome))
        if time.monotonic() - saved_at >= SAVE_SECONDS:
            save(unsaved)
            unsaved, saved_at = [], time.monotonic()

    def status() -> Status:
        seconds = time.monotonic() - began
        now.usd, now.tokens_per_second = group.used.usd, group.used.tokens / seconds
        now.seconds_left = now.pending * seconds / now.done if now.done else None
        return now

    try:
        with progress_display(status, enabled=progress, made=made):
            group.map(work, items, record)
    except BudgetSpent as error:
        log.warning("%s %d of %d %ss are finished.", error, now.done, count, noun)
    finally:
        save(unsaved)
    return count - now.done
