"""Running things side by side, and stopping them."""

import asyncio
import signal
from collections.abc import Awaitable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")


async def together(jobs: Iterable[Awaitable[T]]) -> list[T]:
    """Like `asyncio.gather`, but the first error cancels the rest, which would cost tokens.

    Unlike a `TaskGroup`, it raises that error itself, so that callers can tell errors by type.
    """
    tasks = [asyncio.ensure_future(job) for job in jobs]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


@contextmanager
def sigterm_restored() -> Iterator[None]:
    """Put the handler of SIGTERM back afterwards, if what ran meanwhile replaced it."""
    before = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if signal.getsignal(signal.SIGTERM) != before:
            signal.signal(signal.SIGTERM, before)
