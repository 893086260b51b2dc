"""The only writer of a run. It saves episodes and their turns, and keeps progress.json current."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from copy import deepcopy
from math import inf
from typing import TYPE_CHECKING, Any, Self

from odqs.core.errors import StorageError
from odqs.core.log import log
from odqs.core.records import Failure, Usage
from odqs.storage.folder import Folder
from odqs.storage.run import State, Status, read_status, write_status
from odqs.storage.shards import EPISODES, FAILURES, UNFINISHED
from odqs_pipelines.jobs.run.backlog import Backlog, Play
from odqs_workers.stints import Tally

if TYPE_CHECKING:
    from odqs_workers.group import ActorGroup

# A kill loses what came in during this long, or during a tenth of the job if that is less.
SAVE_SECONDS = 10.0
_STATUS_SECONDS = 1.0
_EPISODES_A_SHARD = 500
_FOR_A_FORECAST = 10


class Recorder:
    """Saves episodes from its own thread, so that slow storage does not hold up the engines.

    `counts` covers all that has finished, saved or not. If a write fails, the next `add` raises.
    """

    def __init__(self, folder: Folder, backlog: Backlog, check_lease: Callable[[], None]) -> None:
        self._folder, self._backlog, self._check_lease = folder, backlog, check_lease
        self.counts, self.failed = backlog.counts, 0
        self._in_flight, self._busy_seconds, self._changed_at = 0, 0.0, 0.0
        self.reason = ""
        self._before = read_status(folder)
        self._spent_before = max(self._before.usd, self.counts.usd_each.total)
        self._tokens_before = max(self._before.tokens, int(self.counts.tokens_each.total))
        self._ended_before, self._pairs_before = self.counts.ended, self.counts.pairs
        self._sample = deepcopy(self.counts.amounts)
        self._unsampled: OrderedDict[Play, Sequence[float] | None] = OrderedDict()
        self._episodes: list[tuple[Play, bytes]] = []
        self._turns: dict[Play, bytes] = {}
        self._failures: list[Failure] = []
        self._began: float | None = None
        self._ended: float | None = None
        self._group: ActorGroup[Any] | None = None
        self._saved_at = time.monotonic()
        self._save_error: Exception | None = None
        self._closing = threading.Event()
        self._writing = threading.Lock()
        self._thread = threading.Thread(target=self._keep_saving, daemon=True)

    def __enter__(self) -> Self:
        self._folder.sweep("", EPISODES.name, FAILURES.name, UNFINISHED.name)
        write_status(self._folder, self.status())
        self._thread.start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        """Save everything, and record how the run ended."""
        self._closing.set()
        self._ended = time.monotonic()
        state: State = "finished" if self.is_complete() else "incomplete"
        if error:
            state = "failed" if isinstance(error, Exception) else "interrupted"
        with self._writing:
            self._check_lease()
            self._save()
            ending = {"state": state, "reason": str(error or self.reason), "seconds_left": None}
            write_status(self._folder, self.status().model_copy(update=ending))

    def start_clock(self, group: "ActorGroup[Any]") -> None:
        """Start timing, once the engines are up."""
        self._began, self._group = time.monotonic(), group

    def begin(self, play: Play) -> None:
        self._fly(+1)
        self._unsampled[play] = None

    def _end(self, play: Play, added: Sequence[float]) -> None:
        """Short episodes end first, so one joins the forecast's sample after all earlier ones."""
        self._fly(-1)
        self._unsampled[play] = added
        while (oldest := next(iter(self._unsampled.values()), None)) is not None:
            self._unsampled.popitem(last=False)
            for amounts, amount in zip(self._sample, oldest, strict=False):
                amounts.add(amount)

    def _fly(self, change: int) -> None:
        now, slots = time.monotonic(), self._group.slots if self._group else 1
        self._busy_seconds += (now - self._changed_at) * self._in_flight / slots
        self._in_flight, self._changed_at = self._in_flight + change, now

    def add(self, row: bytes, tally: Tally) -> None:
        self._turns.pop(play := (tally.task_id, tally.play), None)
        self._end(play, self.counts.add(tally))
        self._episodes.append((play, row))
        self._require_saving()

    def add_failure(self, failure: Failure) -> None:
        self._end((failure.task_id, failure.play), ())
        self.failed += 1
        self._failures.append(failure)
        self._require_saving()

    def add_turns(self, play: Play, row: bytes) -> None:
        self._turns[play] = row
        self._require_saving()

    def _require_saving(self) -> None:
        if self._save_error:
            raise self._save_error

    @property
    def seconds(self) -> float:
        """How long this job has been playing."""
        return (self._ended or time.monotonic()) - self._began if self._began else 0.0

    @property
    def usd(self) -> float:
        used = self._group.used.usd if self._group else 0
        return max(self._spent_before + used, self.counts.usd_each.total)

    @property
    def tokens(self) -> int:
        """All that the run has paid for, which includes episodes that failed or are unfinished."""
        used = self._group.used.tokens if self._group else 0
        return max(self._tokens_before + used, int(self.counts.tokens_each.total))

    def has_enough(self) -> bool:
        return self.counts.pairs >= (self._backlog.recipe.stop.pairs or inf)

    def is_complete(self) -> bool:
        return self.has_enough() or self.counts.ended == self._backlog.total

    def status(self) -> Status:
        now, then, group, seconds = self.counts, self._pairs_before, self._group, self.seconds
        used = group.used if group else Usage()
        finished = now.ended + self.failed - self._ended_before
        # Whichever comes first: the last task, or the last pair.
        shares = [(finished + self._in_flight / 2) / self._backlog.left] if finished else []
        if (target := self._backlog.recipe.stop.pairs) and now.pairs > then:
            shares.append(min(1.0, (now.pairs - then) / (target - then)))
        status = Status(
            tasks=self._backlog.total,
            done=now.done,
            skipped=now.skipped,
            failed=self.failed,
            pairs=now.pairs,
            waiting_pairs=now.waiting_pairs,
            usd=self.usd,
            tokens=self.tokens,
            seconds=self._before.seconds + seconds,
            tasks_per_second=finished / seconds if seconds else 0.0,
            tokens_per_second=used.tokens / seconds if seconds else 0.0,
            seconds_left=seconds / max(shares) - seconds if shares else None,
            busy_seconds=(self._before.busy_seconds or self._before.seconds) + self._busy_seconds,
            refused=self._before.refusing(group.refused if group else {}),
        )
        if status.pending and self._sample[0].count >= max(_FOR_A_FORECAST, 2 * self._in_flight):
            status.forecast = now.forecast(status, self._sample)
        return status

    def _keep_saving(self) -> None:
        # A network's trouble tends to pass, and a disk's does not. Requests to a store cost money.
        remote = not self._folder.is_local
        patience = self._backlog.recipe.cluster.wait_seconds * remote
        while not self._closing.wait(SAVE_SECONDS / 2 if remote else _STATUS_SECONDS):
            unsaved = time.monotonic() - self._saved_at
            try:
                with self._writing:
                    if self._closing.is_set():
                        return
                    self._check_lease()
                    is_due = unsaved >= min(SAVE_SECONDS, self.seconds / 10)
                    if is_due or len(self._episodes) >= _EPISODES_A_SHARD:
                        self._save()
                    write_status(self._folder, self.status())
            except Exception as error:
                if not isinstance(error, StorageError) or unsaved > patience:
                    self._save_error = error
                    return
                log.warning("Saving failed, and is tried again: %s", error.__cause__)

    def _save(self) -> None:
        unfinished = self._backlog.unfinished
        # Records leave the queue only once they are stored. `add` may append meanwhile.
        while episodes := self._episodes[:_EPISODES_A_SHARD]:
            EPISODES.write_rows(self._folder, (row for _, row in episodes))
            unfinished.forget(play for play, _ in episodes)
            del self._episodes[: len(episodes)]
            if len(episodes) < _EPISODES_A_SHARD:
                break
        # If this write fails, each episode's next turn brings these again.
        turns, self._turns = self._turns, {}
        if turns:
            unfinished.save(turns)
        unfinished.sweep()
        if failures := self._failures[:]:
            FAILURES.write(self._folder, failures)
            del self._failures[: len(failures)]
        self._saved_at = time.monotonic()
