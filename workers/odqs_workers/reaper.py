"""Ends an embedded Ray's processes when their driver is killed.

Most of them go by themselves, but Ray's agents first try for a minute to report the loss. This file
runs as a process of its own, whose standard input closes when the driver ends in any way.
"""

import select
import signal
import sys
from contextlib import suppress

import psutil


def reap(roots: list[int]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole process group
    parents = [psutil.Process(pid) for pid in roots if psutil.pid_exists(pid)]
    known = set(parents)
    # Orphans cannot be traced afterwards, so they are listed beforehand.
    while not select.select([sys.stdin], [], [], 1)[0]:
        known = {process for process in known if process.is_running()}
        for parent in parents:
            with suppress(psutil.Error):
                known.update(parent.children(recursive=True))
    for process in known:
        with suppress(psutil.Error):
            process.kill()  # psutil refuses if the id has passed to another process


if __name__ == "__main__":
    reap([int(pid) for pid in sys.argv[1:]])
