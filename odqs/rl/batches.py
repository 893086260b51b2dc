"""Async graders and judges, behind the plain functions that a trainer calls."""

from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

from odqs.core.concurrency import run_interruptibly, together
from odqs.core.log import log
from odqs.method.context import CURRENT_CONTEXT, EpisodeContext
from odqs.method.judge import UnreadableVerdict
from odqs.sandbox import SandboxFault
from odqs.tasks import Task

T = TypeVar("T")
Work = tuple[Task, Callable[[], Awaitable[T]]]


class RequestFailed(Exception):
    """The teacher or the judge could not serve one request, and may well serve the next."""


def run_batch(batch: Iterable[Work[T]]) -> list[T | None]:
    """Each result, or None where a model or the sandbox was at fault."""

    async def one(task: Task, work: Callable[[], Awaitable[T]]) -> T | None:
        CURRENT_CONTEXT.set(EpisodeContext(task))
        try:
            return await work()
        except (UnreadableVerdict, RequestFailed, SandboxFault) as fault:
            log.warning("A completion for task %s gets no reward: %s", task.id, fault)
            return None

    return run_interruptibly(together(one(*work) for work in batch))
