"""The sandbox's first process. It sees that nothing outlives the caller.

Watchdog and supervisor each clear up when the other dies, since Ray kills an actor's direct
children without warning.
"""

import importlib
import os
import select
import socket
import sys

from odqs.sandbox import scratch
from odqs.sandbox.job import Settings
from odqs.sandbox.supervisor import Supervisor

# What programs commonly import, loaded once rather than in every fork.
_PRELOADED = "bisect cmath copy functools heapq itertools math re string typing"
_POLL_SECONDS = 0.2


def run_watchdog(settings: Settings, caller: int, runner: socket.socket) -> None:
    os.mkdir(settings.scratch, 0o700)
    try:
        os.chdir(settings.scratch)
        ours, theirs = socket.socketpair()
        if not (supervisor := os.fork()):
            ours.close()
            _supervise(settings, runner, theirs)
        theirs.close()
        runner.close()
        # Standard input closes when the caller is done or dead, unless a fork of it holds a copy.
        while not select.select([ours, sys.stdin], [], [], _POLL_SECONDS)[0]:
            if os.getppid() != caller:
                break
        ours.close()
        sys.exit(os.waitstatus_to_exitcode(os.waitpid(supervisor, 0)[1]))
    finally:
        scratch.remove(settings.scratch)


def _supervise(settings: Settings, runner: socket.socket, lifeline: socket.socket) -> None:
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    for module in _PRELOADED.split():
        importlib.import_module(module)
    Supervisor(settings, runner, lifeline).run()
