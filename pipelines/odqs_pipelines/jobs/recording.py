"""Work through a job's items, log those that fail, and save the results as they come."""

import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol, TypeVar

from odqs.core.engine import Engine
from odqs.core.errors import BudgetSpent, OdqsError
from odqs.core.log import log
from odqs.curiosity import LabelRecipe
from odqs.judging.judge import Judge
from odqs.recipe import Models, Recipe, Role
from odqs.storage.run import Status
from odqs.tasks import Task
from odqs_pipelines.terminal import progress_display
from odqs_workers.slots import Failed, Result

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


class _JudgeWorker(Judge):
    """The worker of a job that needs a judge, and neither an environment nor another model."""

    def __init__(self, recipe: LabelRecipe, engines: Mapping[str, Engine], *_: object) -> None:
        super().__init__(engines["judge"], recipe.judging, recipe.seed)

    def check(self) -> None:
        """A judge needs nothing of the machine."""


@dataclass
class Actors:
    """Runs a job's models. `usd` is what they have cost, and `roles` are as they last ran."""

    address: str | None
    progress: bool = False
    usd: float = 0.0
    roles: Mapping[str, Role] = field(default_factory=dict)

    def work_through(
        self,
        recipe: Recipe | LabelRecipe,
        work: Callable[[Item, Any], Awaitable[Result]],
        items: Iterable[Item],
        save: Callable[[list[tuple[Item, Result]]], object],
        *,
        models: Models | None = None,
        count: int,
        noun: str,
        made: str,
        is_made: Callable[[Result], bool] = lambda result: True,
    ) -> int:
        """Do `work` on `count` items, and return how many failed or were left.

        `work` gets a recipe's agents, or the judge of a `LabelRecipe`. Only `models` are started,
        if given. `save` gets the new results every few seconds, and once more however the job ends.
        The progress display counts the results that are `made`, such as "kept".
        """
        # Ray takes seconds to import, which no other command should pay.
        from odqs_workers.group import actor_group, agents_of

        build = agents_of(recipe) if isinstance(recipe, Recipe) else partial(_JudgeWorker, recipe)
        now, spent, unsaved = Status(tasks=count), self.usd, list[tuple[Item, Result]]()
        began = saved_at = time.monotonic()

        def flush() -> None:
            nonlocal unsaved, saved_at
            self.usd, self.roles = spent + group.used.usd, group.roles
            save(unsaved)
            unsaved, saved_at = [], time.monotonic()

        def record(item: Item, outcome: Result | Failed) -> None:
            if isinstance(outcome, Failed):
                now.failed += 1
                failures.failed(f"A {noun} failed (task {item.task.id})", outcome.error)
                return
            failures.succeeded()
            now.done += 1
            now.pairs += is_made(outcome)
            unsaved.append((item, outcome))
            if time.monotonic() - saved_at >= SAVE_SECONDS:
                flush()

        def status() -> Status:
            seconds = time.monotonic() - began
            now.usd, now.tokens_per_second = group.used.usd, group.used.tokens / seconds
            now.seconds_left = now.pending * seconds / now.done if now.done else None
            return now

        with actor_group(models or recipe, build, self.address, spent) as group:
            failures = FailureLog(f"{noun}s", group.slots)
            try:
                with progress_display(status, enabled=self.progress, made=made):
                    group.map(work, items, record)
            except BudgetSpent as error:
                log.warning("%s %d of %d %ss are finished.", error, now.done, count, noun)
            finally:
                flush()
        return count - now.done
