"""Share a few runners among threads, and run each distinct job once."""

import asyncio
import hashlib
import json
import os
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

from odqs.core.cache import Cache
from odqs.core.errors import OdqsError
from odqs.core.verdict import Verdict
from odqs.sandbox.job import Job
from odqs.sandbox.runner import Runner, SandboxFault

_MAX_WORKERS = 16
# A runner gets their paths on its command line, which has a limit.
_FILES_KEPT = 200


class Sandbox:
    """Runs jobs in sandboxes that start on demand. It uses threads, so any event loop may call."""

    def __init__(
        self, *, isolate: bool, seconds: float, memory_mb: int, workers: int | None = None
    ) -> None:
        workers = workers or min(_usable_cores(), _MAX_WORKERS)
        self.runs = 0
        self._start = partial(Runner, isolate=isolate, seconds=seconds, memory_mb=memory_mb)
        self._threads = ThreadPoolExecutor(workers, thread_name_prefix="odqs-sandbox")
        self._lock = threading.Lock()
        self._runners: dict[int, Runner] = {}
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
        shared = self.submit(job)
        return (
            shared.result() if shared.done() else await asyncio.shield(asyncio.wrap_future(shared))
        )

    def check(self, trivial: Job, what: str) -> None:
        """Raise `OdqsError` unless this job passes here. Blocks briefly."""
        try:
            verdict = self.submit(trivial).result()
        except SandboxFault as fault:
            raise OdqsError(str(fault)) from fault
        if not verdict:
            raise OdqsError(f"The code sandbox cannot run a trivial {what}: {verdict.reason}.")

    def close(self) -> None:
        """Stop every process. Jobs that are running or waiting raise."""
        with self._lock:
            self._closed = True
            for runner in self._runners.values():
                runner.interrupt()
        self._threads.shutdown()
        while self._runners:
            _, runner = self._runners.popitem()
            if not runner.closed:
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
            if runner and not runner.closed:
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
