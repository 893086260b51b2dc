"""Ctrl-C and SIGTERM, delivered where they can break nothing."""

import asyncio
import signal
import threading
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, NoReturn, TypeVar

T = TypeVar("T")


class Terminated(KeyboardInterrupt):
    """SIGTERM, which a job takes as it takes Ctrl-C."""

    happened = False


def raise_on_sigterm() -> None:
    def terminate(*_: object) -> NoReturn:
        Terminated.happened = True
        raise Terminated

    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, terminate)


def run_interruptibly(job: Coroutine[Any, Any, T]) -> T:
    """Run `job` on a thread of its own. An interrupt cancels it, and is raised once it has ended.

    Signals reach the main thread, which only waits here. This also works where that thread
    already runs an event loop, as in a notebook.
    """
    raise_on_sigterm()  # again, since Ray sets a handler of its own as it connects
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
