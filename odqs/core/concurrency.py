"""Run coroutines concurrently, and stop them cleanly on an error or a signal."""

import asyncio
import signal
from collections.abc import Awaitable, Coroutine, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Any, TypeVar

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


def run_interruptibly(job: Coroutine[Any, Any, T]) -> T:
    """Run `job` on a thread of its own. An interrupt cancels it, and is raised once it has ended.

    Signals reach the main thread, which only waits here. This also works where that thread
    already runs an event loop, as in a notebook.
    """
    loop = asyncio.new_event_loop()
    task = loop.create_task(job)

    def run() -> T:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            return runner.get_loop().run_until_complete(task)

    with ThreadPoolExecutor(1) as thread:
        result = thread.submit(run)
        try:
            wait([result])
        except KeyboardInterrupt:
            if not loop.is_closed():
                loop.call_soon_threadsafe(task.cancel)
            raise
    return result.result()
