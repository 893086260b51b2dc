"""Ctrl-C and SIGTERM, delivered where they can break nothing."""

import asyncio
import signal
import threading
from collections.abc import Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Any, NoReturn, TypeVar

from odqs.core.concurrency import sigterm_restored

T = TypeVar("T")


class Terminated(KeyboardInterrupt):
    """SIGTERM, which a job takes as it takes Ctrl-C."""

    happened = False


@contextmanager
def sigterm_interrupts() -> Iterator[None]:
    def terminate(*_: object) -> NoReturn:
        Terminated.happened = True
        raise Terminated

    with sigterm_restored():
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, terminate)
        yield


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
