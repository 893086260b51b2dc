"""Treat SIGTERM like Ctrl-C, so that a job saves its work on either."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from odqs.core.concurrency import sigterm_restored


class Terminated(KeyboardInterrupt):
    """Raised on SIGTERM. `happened` lets the command choose its exit status."""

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
