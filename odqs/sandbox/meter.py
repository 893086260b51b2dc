"""Measure a job's time so that other load on the machine does not count.

A job is charged the CPU time of its processes, plus the time during which all of them sleep.
Waiting for a core is neither.
"""

import contextlib
import os
import time
from typing import NamedTuple

_CLOCK_TICKS = os.sysconf("SC_CLK_TCK")


class _Sample(NamedTuple):
    cpu_seconds: float
    threads: int
    awake: bool


class Meter:
    """Time charged to processes. It starts at the first update, so a quick job reads no /proc."""

    def __init__(self, *pids: int) -> None:
        self.seconds = 0.0
        self.threads = 0
        self._pids = pids
        self._last: tuple[float, float, bool] | None = None

    def update(self) -> None:
        samples = [_sample(pid) for pid in self._pids]
        now = time.monotonic()
        cpu = sum(sample.cpu_seconds for sample in samples)
        asleep = not any(sample.awake for sample in samples)
        if self._last:
            then, cpu_then, asleep_then = self._last
            self.seconds += max(cpu - cpu_then, now - then if asleep and asleep_then else 0)
        self._last = now, cpu, asleep
        self.threads = max(sample.threads for sample in samples)


def _sample(pid: int) -> _Sample:
    try:
        fields = _read_stat(f"/proc/{pid}/stat")
    except FileNotFoundError:
        # With no /proc, as on macOS, this charges the wall clock.
        return _Sample(0, 1, awake=False)
    threads, states = int(fields[17]), [fields[0]]
    if threads > 1:
        for thread in os.listdir(f"/proc/{pid}/task"):
            with contextlib.suppress(OSError):
                states.append(_read_stat(f"/proc/{pid}/task/{thread}/stat")[0])
    cpu_seconds = (int(fields[11]) + int(fields[12])) / _CLOCK_TICKS
    return _Sample(cpu_seconds, threads, awake=b"R" in states or b"D" in states)


def _read_stat(path: str) -> list[bytes]:
    with open(path, "rb") as file:
        return file.read().rpartition(b")")[2].split()
