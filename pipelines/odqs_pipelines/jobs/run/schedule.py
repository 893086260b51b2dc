"""Keeping the engines full, with no more work in flight than the run's limits have use for."""

from __future__ import annotations

import asyncio
import logging
from collections import deque
from typing import TYPE_CHECKING

from odqs.core.errors import BudgetSpent, OdqsError
from odqs.core.records import Episode, Failure
from odqs.method.bounds import most_usage, price
from odqs.method.context import Play
from odqs.method.episode import play_episode
from odqs_pipelines.jobs.run.backlog import Backlog
from odqs_pipelines.jobs.run.recorder import Recorder

if TYPE_CHECKING:
    from odqs_workers.group import Crew

log = logging.getLogger("odqs")

# When this many tasks fail with none played in between, the fault is not the tasks'.
_HOPELESS = 50
_FAILURES_LOGGED = 5


class Schedule:
    """A lane holds one episode at a time, and takes the next as soon as it is free."""

    def __init__(self, backlog: Backlog, recorder: Recorder) -> None:
        self._backlog, self._recorder = backlog, recorder
        self._recipe, self._counts = backlog.recipe, recorder.counts
        self._failing = 0
        inputs = backlog.inputs
        most = most_usage(self._recipe, inputs.environment, next(iter(inputs.tasks)))
        self._most_usd = price(self._recipe, most)

    def has_work(self) -> bool:
        if self._recorder.is_complete():
            return False
        if (cap := self._recipe.stop.usd) and self._recorder.status().usd >= cap:
            raise self._spent("is reached")
        return True

    async def play(self, crew: Crew) -> None:
        free, waiting = deque(range(crew.lanes)), enumerate(self._backlog)
        running: dict[asyncio.Task[Episode | Failure], int] = {}
        finished: asyncio.Queue[asyncio.Task[Episode | Failure]] = asyncio.Queue()
        async with crew.working():
            self._recorder.start_clock(lambda: crew.used)
            try:
                while not self._recorder.has_enough_pairs():
                    while free and self._wants_more(len(running)) and (item := next(waiting, None)):
                        order, (task, number) = item
                        play = Play(task, self._recipe.seed, number, order, lane=free.popleft())
                        episode = asyncio.create_task(crew.play(play, play_episode))
                        episode.add_done_callback(finished.put_nowait)
                        running[episode] = play.lane
                    if not running and next(waiting, None):
                        raise self._spent("has too little left for another episode")
                    if not running:
                        return
                    self._recorder.in_flight = len(running)
                    episode = await finished.get()
                    self._recorder.in_flight -= 1
                    free.append(running.pop(episode))
                    self._record(episode.result())
            finally:
                for episode in running:
                    if not episode.cancel() and not episode.exception():
                        self._recorder.add(episode.result())

    def _wants_more(self, in_flight: int) -> bool:
        """Start no episode that those in flight will probably make needless or unaffordable."""
        counts, stop = self._counts, self._recipe.stop
        if stop.pairs:
            # Until episodes come in, one full turn of pairs is expected of each.
            each = (counts.pairs + self._recipe.ask.candidates - 1) / (counts.done + 1)
            if counts.pairs + in_flight * each >= stop.pairs:
                return False
        # The bound is far above a real cost, so a first episode is always tried.
        if stop.usd and (started := counts.done + in_flight):
            # Short episodes finish first, so the mean takes in the others too, at their bound.
            stored = sum(usage.usd for usage in counts.usage.values())
            each = (stored + in_flight * self._most_usd) / started
            return self._recorder.status().usd + (in_flight + 1) * each <= stop.usd
        return True

    def _spent(self, how: str) -> BudgetSpent:
        spent, cap = self._recorder.status().usd, self._recipe.stop.usd
        return BudgetSpent(f"stop.usd {how}: ${spent:.4g} of ${cap:g} is spent.")

    def _record(self, outcome: Episode | Failure) -> None:
        self._recorder.add(outcome)
        if isinstance(outcome, Failure):
            if self._counts.failed <= _FAILURES_LOGGED:
                log.warning("Task %s failed: %s", outcome.task_id, outcome.error)
            # A task that failed before is expected to again, and a rerun takes those first.
            self._failing += (outcome.task_id, outcome.play) not in self._backlog.failed_before
            if self._failing >= _HOPELESS:
                raise OdqsError(f"{_HOPELESS} tasks failed in a row: {outcome.error}")
        elif outcome.status == "done":
            self._failing = 0
