"""Fork confined processes, hold each job to its limits, and clear up after it.

The supervisor overrules the tester by exiting, which ends the whole sandbox. Its status says
whether the job passed a limit or the sandbox failed, and its standard error says how.
"""

import contextlib
import gc
import os
import select
import signal
import socket
import sys
import time
from collections.abc import Callable
from typing import NamedTuple, NoReturn

from odqs.sandbox.calls import host_program
from odqs.sandbox.confinement import Confinement, empty_scratch, scratch_is_overfull
from odqs.sandbox.messages import OVER_LIMIT, Channel, Settings
from odqs.sandbox.tester import serve_jobs

_TICK_SECONDS = 0.025
_MAX_THREADS = 64
_CLOCK_TICKS = os.sysconf("SC_CLK_TCK")


class _Sample(NamedTuple):
    """What some processes are doing at one moment. `threads` is the most that any has."""

    clock: float
    cpu_seconds: float
    threads: int
    asleep: bool

    def seconds_since(self, last: "_Sample") -> float:
        """CPU time, or time asleep. Waiting for a core is neither, so other load does not count."""
        slept = self.clock - last.clock if self.asleep and last.asleep else 0
        return max(self.cpu_seconds - last.cpu_seconds, slept)


def _sample(*pids: int) -> _Sample:
    ticks, threads, states = 0, 1, set()
    for pid in pids:
        # With no /proc, as on macOS, this charges the wall clock.
        with contextlib.suppress(FileNotFoundError):
            fields = _read_stat(f"/proc/{pid}/stat")
            ticks += int(fields[11]) + int(fields[12])
            threads = max(threads, int(fields[17]))
            for thread in os.listdir(f"/proc/{pid}/task"):
                with contextlib.suppress(OSError):
                    states.add(_read_stat(f"/proc/{pid}/task/{thread}/stat")[0])
    return _Sample(time.monotonic(), ticks / _CLOCK_TICKS, threads, not states & {b"R", b"D"})


def _read_stat(path: str) -> list[bytes]:
    with open(path, "rb") as file:
        return file.read().rpartition(b")")[2].split()


class Supervisor:
    """Runs the tester and the programs. It exits once `lifeline`, the watchdog's, is readable."""

    def __init__(self, settings: Settings, runner: socket.socket, lifeline: socket.socket) -> None:
        self._settings = settings
        self._lifeline = lifeline
        self._confinement = Confinement(settings)
        self._children: set[int] = set()
        self._tester, theirs = socket.socketpair()
        # A collection in a fork would touch, and so copy, every page that holds an object.
        gc.freeze()
        with runner, theirs:
            self._tester_pid = self._fork(
                lambda: serve_jobs(Channel(runner), theirs), runner, theirs
            )

    def run(self) -> None:
        try:
            while True:
                self._supervise_job()
        finally:
            for pid in list(self._children):
                self._stop(pid)

    def _supervise_job(self) -> None:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            pid = self._fork(lambda: host_program(Channel(theirs)), theirs)
            socket.send_fds(self._tester, [b"p"], [ours.fileno()])
        self._hears_tester()
        self._enforce_limits(pid)
        # Stopping it first tells its own end, or a kill from outside, from the kill below.
        os.kill(pid, signal.SIGSTOP)
        _, status = os.waitpid(pid, os.WUNTRACED)
        if not os.WIFSTOPPED(status):
            self._children.remove(pid)
        self._stop(pid)
        # A confined program cannot send signals, even to itself.
        if os.WIFSIGNALED(status) and os.WTERMSIG(status) == signal.SIGKILL:
            sys.exit("a program was killed from outside, perhaps for lack of memory")
        self._check_scratch()
        empty_scratch(self._settings.scratch)

    def _enforce_limits(self, pid: int) -> None:
        """Return when the tests end. A job that ends within one tick reads no /proc."""
        seconds, last = 0.0, None
        while not self._hears_tester(_TICK_SECONDS):
            now = _sample(pid, self._tester_pid)
            seconds, last = seconds + now.seconds_since(last or now), now
            if seconds > self._settings.seconds:
                _fail_job(f"the program ran for more than {self._settings.seconds:g} s")
            if now.threads > _MAX_THREADS:
                _fail_job(f"the program started more than {_MAX_THREADS} threads")
            self._check_scratch()

    def _check_scratch(self) -> None:
        if scratch_is_overfull(self._settings.scratch):
            _fail_job("the program filled its scratch folder")

    def _hears_tester(self, timeout: float | None = None) -> bool:
        ready, _, _ = select.select([self._lifeline, self._tester], [], [], timeout)
        if self._lifeline in ready:
            sys.exit()
        if ready and not self._tester.recv(1):
            sys.exit("the process that runs the tests has died")
        return bool(ready)

    def _fork(self, work: Callable[[], None], *keep: socket.socket) -> int:
        if pid := os.fork():
            self._children.add(pid)
            return pid
        try:
            self._confinement.enter(*(connection.fileno() for connection in keep))
            work()
        except Exception as error:
            print(f"{type(error).__name__}: {error}", file=sys.stderr, flush=True)
        finally:
            os._exit(0)

    def _stop(self, pid: int) -> None:
        # Unconfined code can have children of its own.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)
        if pid in self._children:
            self._children.remove(pid)
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)


def _fail_job(reason: str) -> NoReturn:
    print(reason, file=sys.stderr, flush=True)
    sys.exit(OVER_LIMIT)
