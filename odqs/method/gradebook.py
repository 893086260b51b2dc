"""Identical attempts are graded once. At a low temperature most attempts are identical."""

import asyncio
from collections import OrderedDict
from collections.abc import Sequence

from odqs.method.environment import Environment
from odqs.tasks import Task

_REMEMBERED = 20_000


class Gradebook:
    def __init__(self, environment: Environment) -> None:
        self._environment = environment
        self._known: OrderedDict[tuple[str, str], asyncio.Task[float]] = OrderedDict()

    async def grades(self, task: Task, attempts: Sequence[str]) -> list[float]:
        grading = {attempt: self._grading(task, attempt) for attempt in attempts}
        # `wait` cancels nothing when it is cancelled, and other episodes may share these.
        if unfinished := [job for job in grading.values() if not job.done()]:
            await asyncio.wait(unfinished)
        return [grading[attempt].result() for attempt in attempts]

    def _grading(self, task: Task, attempt: str) -> asyncio.Task[float]:
        job = self._known.get(key := (task.hash, attempt))
        # A grader's fault is no grade, and is not remembered.
        if job is None or (job.done() and (job.cancelled() or job.exception())):
            job = self._known[key] = asyncio.create_task(self._environment.grade(task, attempt))
            if len(self._known) > _REMEMBERED:
                self._known.popitem(last=False)
        return job
