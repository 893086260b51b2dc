"""Schedule episodes: enough to keep the engines full, and no more than `stop.*` needs."""

from __future__ import annotations

from collections.abc import Iterator
from math import inf
from typing import TYPE_CHECKING

from odqs.core.errors import BudgetSpent, OdqsError
from odqs.core.forecast import Amounts
from odqs.core.records import Failure
from odqs.method.agents import Agents
from odqs.method.context import EpisodeContext
from odqs_pipelines.jobs.recording import FailureLog
from odqs_pipelines.jobs.run.backlog import Backlog
from odqs_pipelines.jobs.run.recorder import Recorder
from odqs_workers.slots import Failed
from odqs_workers.stints import Played, Stint

if TYPE_CHECKING:
    from odqs_workers.group import ActorGroup

# The episodes that must end before a run is stopped for its teacher.
_BEFORE_STOPPING = 20
_LONGEST_STINT_SECONDS = 30
# An episode in flight may cost this many times as much as the dearest one that has ended.
_UNSEEN_COST = 40
_FAILURES_A_TRY = 10


class Schedule:
    """Decides how many episodes run at once, and records each as it ends."""

    def __init__(self, backlog: Backlog, recorder: Recorder) -> None:
        self._backlog, self._recorder = backlog, recorder
        self._recipe, self._counts = backlog.recipe, recorder.counts
        self._ended, self._stopping = 0, False

    def has_work(self) -> bool:
        if self._recorder.is_complete() or not self._backlog.left:
            return False
        stop, recorder = self._recipe.stop, self._recorder
        if recorder.usd >= (stop.usd or inf) or recorder.tokens >= (stop.tokens or inf):
            raise self._budget_spent()
        return True

    def play(self, group: ActorGroup[Agents]) -> None:
        recorder, self._failures = self._recorder, FailureLog("tasks", group.slots)
        group.map(
            Stint.play,
            self._stints(),
            self._record,
            on_start=lambda: recorder.start_clock(group),
            admit=self._wants_more,
            until=recorder.has_enough,
            sequel=self._sequel,
        )
        if not recorder.has_enough() and self._ended < self._backlog.left:
            raise self._budget_spent()

    def _stints(self) -> Iterator[Stint]:
        for task, play in self._backlog:
            self._recorder.begin((task.id, play))
            context = EpisodeContext(task, self._recipe.seed, play)
            yield Stint(context, self._backlog.begun(task, play), self._seconds(), is_first=True)

    def _sequel(self, stint: Stint, outcome: Played | Failed) -> Stint | None:
        if isinstance(outcome, Failed) or outcome.tally:
            return None
        self._recorder.add_turns((stint.context.task.id, stint.context.play), outcome.row)
        return Stint(stint.context, outcome.row, self._seconds(), is_first=False)

    def _seconds(self) -> float:
        # A kill then costs a small share of the work so far, and a short episode makes no trip.
        return min(self._recorder.seconds / 20, _LONGEST_STINT_SECONDS)

    def _wants_more(self, in_flight: int) -> bool:
        """Whether to start an episode: not if those in flight will probably reach `stop.*`."""
        counts, stop = self._counts, self._recipe.stop
        if stop.pairs:
            # Until episodes come in, one full turn of pairs is expected of each.
            each = (counts.pairs + self._recipe.ask.candidates - 1) / (counts.done + 1)
            if counts.pairs + in_flight * each >= stop.pairs:
                return False
        if not (stop.usd or stop.tokens):
            return True
        if not counts.done:
            # No cost is known yet, so one episode goes ahead, or a few while all of them fail.
            has_tokens = self._recorder.tokens < (stop.tokens or inf)
            return has_tokens and in_flight <= self._recorder.failed // _FAILURES_A_TRY

        def mean(costs: Amounts) -> float:
            # Short episodes finish first, so the mean takes in those in flight, at a high cost.
            unseen = in_flight * _UNSEEN_COST * costs.most
            return (costs.total + unseen) / (counts.done + in_flight)

        tokens_each, usd_each = mean(counts.tokens_each), mean(counts.usd_each)
        # An episode may finish past `stop.tokens`. Past `stop.usd` its requests are refused, so
        # there must be room for the whole of it.
        has_tokens = self._recorder.tokens + in_flight * tokens_each < (stop.tokens or inf)
        return has_tokens and self._recorder.usd + (in_flight + 1) * usd_each <= (stop.usd or inf)

    def _budget_spent(self) -> BudgetSpent:
        stop, tokens, usd = self._recipe.stop, self._recorder.tokens, self._recorder.usd
        if stop.tokens and tokens >= stop.tokens:
            used = f"{tokens:,} of {stop.tokens:,} tokens are used"
            return BudgetSpent(f"stop.tokens is reached: {used}.")
        how = "is reached" if usd >= (stop.usd or 0) else "has too little left for another episode"
        return BudgetSpent(f"stop.usd {how}: ${usd:.4g} of ${stop.usd:g} is spent.")

    def _record(self, stint: Stint, outcome: Played | Failed) -> None:
        self._ended += 1
        if isinstance(outcome, Failed):
            task_id, play = stint.context.task.id, stint.context.play
            self._recorder.add_failure(Failure(task_id, play, outcome.error))
            # A task that failed before is expected to again, and a rerun takes those first.
            expected = (task_id, play) in self._backlog.failed_before
            self._failures.failed(f"Task {task_id} failed", outcome.error, expected=expected)
        elif outcome.tally:
            self._recorder.add(outcome.row, outcome.tally)
            if outcome.tally.is_done:
                self._failures.succeeded()
            self._check_teacher()

    def _check_teacher(self) -> None:
        """Stop a run that pays for texts which it cannot score. A pilot says so at its end."""
        is_known = self._ended >= _BEFORE_STOPPING and self._backlog.only is None
        if is_known and not self._stopping and (cut_off := self._counts.teacher_cut_off):
            self._stopping = True  # The episodes that have arrived are still to be recorded.
            raise OdqsError(f"The teacher is cut off: {cut_off} Then use a new --out.")
