"""Allow one writer to a folder at a time. The lease of a killed writer lapses by itself."""

import fcntl
import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from odqs.core.errors import InputError, OdqsError
from odqs.core.log import log
from odqs.storage.folder import Folder

_NAME = ".lease"
BEAT_SECONDS = 2.0
# A holder that misses this many beats is taken for dead.
_BEATS = 6


def leased(folder: Folder) -> AbstractContextManager[Callable[[], None]]:
    """Hold the folder. Yields a check to call before writing, which raises if it has been lost."""
    return _locked(folder) if folder.is_local else _heartbeat_lease(folder)


def _in_use(folder: Folder) -> InputError:
    return InputError(f"{folder} is in use by another job. Wait for it, or use another folder.")


@contextmanager
def _locked(folder: Folder) -> Iterator[Callable[[], None]]:
    """Hold a file lock, which the kernel releases however the process ends."""
    try:
        os.makedirs(folder.path, exist_ok=True)
        lock = open(os.path.join(folder.path, _NAME), "ab+")  # noqa: SIM115
    except OSError as error:
        raise InputError(f"Cannot write in {folder}: {error.strerror}.") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise _in_use(folder) from None
        yield lambda: None


@contextmanager
def _heartbeat_lease(folder: Folder) -> Iterator[Callable[[], None]]:
    """Hold a lease by rewriting a file every few seconds, since object stores have no locks.

    A newcomer watches whether it changes, which needs no two clocks to agree.
    """
    if (found := folder.read(_NAME)) is not None:
        log.info("%s has a lease. Watching whether its job is alive.", folder)
        for _ in range(_BEATS):
            time.sleep(BEAT_SECONDS)
            if folder.read(_NAME) not in (found, None):
                raise _in_use(folder)

    token, released = uuid.uuid4().hex.encode(), threading.Event()

    def held() -> bool:
        return (folder.read(_NAME) or b"").startswith(token)

    def check() -> None:
        if not held():
            raise OdqsError(f"Another job has taken over {folder}, so this one stops.")

    def beat() -> None:
        while not released.wait(BEAT_SECONDS):
            with suppress(OdqsError):
                check()
                folder.write(_NAME, token + uuid.uuid4().hex.encode())

    # Of two jobs that start together, the one that writes last wins.
    folder.write(_NAME, token)
    time.sleep(BEAT_SECONDS / 2)
    if not held():
        raise _in_use(folder)
    heartbeat = threading.Thread(target=beat, daemon=True)
    heartbeat.start()
    try:
        yield check
    finally:
        released.set()
        heartbeat.join()
        with suppress(OdqsError):
            check()
            folder.remove(_NAME)
