"""The caller's side: start sandboxes, share them among threads, and run each distinct job once."""

import asyncio
import contextlib
import hashlib
import inspect
import json
import os
import socket
import subprocess
import sys
import sysconfig
import tempfile
import threading
import uuid
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path

from odqs.core.cache import Cache
from odqs.core.errors import OdqsError
from odqs.core.task import Verdict
from odqs.sandbox.confinement import compile_filter
from odqs.sandbox.messages import OVER_LIMIT, Channel, ChannelBroken, Job, Settings

_ENVIRONMENT = {
    # The order of a set of strings must be the same in every run.
    "PYTHONHASHSEED": "0",
    "PYTHONUTF8": "1",
    # Spare threads and their arenas would use up the cap on address space.
    "MALLOC_ARENA_MAX": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # Resolve library symbols once, not again in every fork.
    "LD_BIND_NOW": "1",
}
_NEEDED_TO_START = ("LD_LIBRARY_PATH", "PYTHONHOME")
_EXIT_SECONDS = 10
_MAX_WORKERS = 16
# A runner gets their paths on its command line, which has a limit.
_FILES_KEPT = 200

# A sandbox cannot import our modules, so a job is given their text.
source_of = cache(inspect.getsource)


class SandboxFault(Exception):
    """The sandbox failed, which says nothing about the program. Another try may work."""


class _Runner:
    """The caller's end of one tree of sandbox processes, which runs one job at a time."""

    def __init__(
        self, *, isolate: bool, seconds: float, memory_mb: int, files: tuple[str, ...] = ()
    ) -> None:
        self.files = files
        scratch = os.path.join(tempfile.gettempdir(), f"odqs-sandbox-{uuid.uuid4().hex}")
        syscall_filter = _syscall_filter() if isolate else None
        settings = Settings(seconds, memory_mb, syscall_filter, _package_folders(), scratch, files)
        ours, theirs = socket.socketpair()
        # Only a frozen sandbox takes this long. Programs are timed by the supervisor.
        ours.settimeout(300 + 100 * seconds)
        self._channel = Channel(ours)
        inherited = {name: os.environ[name] for name in _NEEDED_TO_START if name in os.environ}
        script = str(Path(__file__).with_name("watchdog.py"))
        with theirs:
            arguments = json.dumps([os.getpid(), theirs.fileno(), settings])
            self._watchdog = subprocess.Popen(
                [sys.executable, "-S", "-P", script, arguments],
                env={**inherited, **_ENVIRONMENT, "TMPDIR": scratch},
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                # A signal to the caller's whole group must leave the watchdog to clear up.
                start_new_session=True,
            )
        self.closed = False
        try:
            self._channel.receive()
        except ChannelBroken:
            cause = self.close()
            raise (_refusal(cause) if isolate else SandboxFault(cause)) from None

    def run(self, job: Job) -> Verdict:
        try:
            self._channel.send(job)
            return Verdict(*self._channel.receive())
        except ChannelBroken:
            cause = self.close()
            if self._watchdog.returncode == OVER_LIMIT:
                return Verdict(False, cause)
            raise SandboxFault(f"The code sandbox stopped: {cause}") from None

    def interrupt(self) -> None:
        """Make a `run` in another thread raise now."""
        with contextlib.suppress(OSError):
            self._channel.connection.shutdown(socket.SHUT_RDWR)

    def close(self) -> str:
        """Stop the processes, and return the cause of the first failure among them."""
        if self.closed:
            return "it was closed"
        self.closed = True
        try:
            _, errors = self._watchdog.communicate(b"\n", timeout=_EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            self._watchdog.kill()
            self._watchdog.wait()
            errors = b"its processes did not respond"
        self._channel.close()
        lines = errors.decode(errors="replace").splitlines()
        causes = [line for line in lines if not line.startswith((" ", "Traceback"))]
        return "; ".join(causes[:2]) or f"exit status {self._watchdog.returncode}"


def _syscall_filter() -> str:
    if sys.platform != "linux":
        raise _refusal(f"this platform is {sys.platform}")
    try:
        return compile_filter().hex()
    except (ImportError, OSError, RuntimeError) as error:
        raise _refusal(str(error)) from error


def _refusal(cause: str) -> OdqsError:
    return OdqsError(
        f"Model-written code cannot be isolated here: {cause}. That needs Linux 5.13 or later "
        "with Landlock enabled, and libseccomp. gVisor has no Landlock: there, use the ordinary "
        "container runtime (runc). Or set `tasks.options.sandbox: false`, which runs the code "
        "with your own permissions, files and network."
    )


def _package_folders() -> list[str]:
    """Where installed packages are. The rest of sys.path may hold the user's own files."""
    folders = [path for path in sys.path if path.endswith(("site-packages", "dist-packages"))]
    return list(dict.fromkeys([*folders, sysconfig.get_path("purelib")]))


class Sandbox:
    """Runs jobs in sandboxes that start on demand. It uses threads, so any event loop may call."""

    def __init__(
        self, *, isolate: bool, seconds: float, memory_mb: int, workers: int | None = None
    ) -> None:
        workers = workers or min(_usable_cores(), _MAX_WORKERS)
        self.runs = 0
        self._start = partial(_Runner, isolate=isolate, seconds=seconds, memory_mb=memory_mb)
        self._threads = ThreadPoolExecutor(workers, thread_name_prefix="odqs-sandbox")
        self._lock = threading.Lock()
        self._runners: dict[int, _Runner] = {}
        self._verdicts: Cache[Verdict] = Cache()
        self._closed = False

    def submit(self, job: Job) -> Future[Verdict]:
        """Queue a job. Identical jobs share one future, so a caller must not cancel it."""
        key = hashlib.sha256(json.dumps(job).encode()).digest()
        with self._lock:
            if job.returns:  # Results are too large to keep.
                return self._enqueue(job)
            return self._verdicts.future(key, partial(self._enqueue, job))

    async def run(self, job: Job) -> Verdict:
        """The job's verdict. A caller that is cancelled leaves the job to the others."""
        return await asyncio.shield(asyncio.wrap_future(self.submit(job)))

    def check(self, trivial: Job) -> None:
        """Raise `OdqsError` unless this job passes here. Blocks briefly."""
        try:
            verdict = self.submit(trivial).result()
        except SandboxFault as fault:
            raise OdqsError(str(fault)) from fault
        if not verdict:
            raise OdqsError(f"The code sandbox cannot run a trivial program: {verdict.reason}.")

    def close(self) -> None:
        """Stop every process. Jobs that are running or waiting raise."""
        with self._lock:
            self._closed = True
            for runner in self._runners.values():
                runner.interrupt()
        self._threads.shutdown()
        for runner in self._runners.values():
            runner.close()

    def _enqueue(self, job: Job) -> Future[Verdict]:
        self.runs += 1
        return self._threads.submit(self._run, job)

    def _run(self, job: Job) -> Verdict:
        thread = threading.get_ident()
        runner = self._runners.get(thread)
        files = runner.files if runner else ()
        if new := [file for file in job.files if file not in files]:
            # What a confined process may read cannot be widened, so it is replaced.
            files = (*files[-_FILES_KEPT:], *new)
            if runner:
                runner.close()
        if not self._closed and (runner is None or runner.closed):
            runner = self._start(files=files)
            with self._lock:
                self._runners[thread] = runner
        if self._closed or runner is None:
            raise SandboxFault("The code sandbox is closed.")
        return runner.run(job)


def _usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
