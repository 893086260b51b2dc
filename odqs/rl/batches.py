"""Async graders and judges, behind the plain functions that a trainer calls."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from odqs.core.concurrency import together
from odqs.method.context import PLAYING, Play
from odqs.method.judge import UnreadableVerdict
from odqs.sandbox import SandboxFault
from odqs.tasks import Task

log = logging.getLogger("odqs")

T = TypeVar("T")
Work = tuple[Task, Callable[[], Awaitable[T]]]


def run_batch(batch: Iterable[Work[T]]) -> list[T | None]:
    """Each result, or None where the judge or the sandbox was at fault."""

    async def one(task: Task, work: Callable[[], Awaitable[T]]) -> T | None:
        PLAYING.set(Play(task))
        try:
            return await work()
        except (UnreadableVerdict, SandboxFault) as fault:
            log.warning("A completion for task %s gets no reward: %s", task.id, fault)
            return None

    # In a thread, since a notebook's own event loop is already running in this one.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(lambda: asyncio.run(together(one(*w) for w in batch))).result()
