"""Settings that follow from the machine, so that no recipe has to name them."""

import fcntl
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import ray

from odqs_workers.engines import Setup


def cpu_dtype() -> str:
    """The CPU's faster dtype. Emulated bfloat16 is several times slower than float32."""
    cpuinfo = Path("/proc/cpuinfo")
    flags = set(cpuinfo.read_text().split()) if cpuinfo.exists() else set()
    return "bfloat16" if flags & {"avx512_bf16", "amx_bf16", "bf16"} else "float32"


def claim_cpus(setup: Setup) -> int:
    """Give a model its share of the machine's threads. Ray would limit its actor to one."""
    cpus = os.cpu_count() or 1
    if ray.is_initialized():  # Ray's count heeds a container's limit
        here = ray.get_runtime_context().get_node_id()
        cpus = next(n["Resources"].get("CPU", cpus) for n in ray.nodes() if n["NodeID"] == here)
    if hasattr(os, "sched_getaffinity"):  # Slurm and taskset set a limit that Ray does not see
        cpus = min(cpus, len(os.sched_getaffinity(0)))
    threads = max(1, int(setup.role.resources.get("CPU") or cpus / setup.neighbours))
    os.environ["OMP_NUM_THREADS"] = str(threads)
    return threads


@contextmanager
def one_at_a_time(setup: Setup) -> Iterator[None]:
    """Load one model at a time on a shared GPU.

    vLLM sizes its cache by watching the GPU's free memory, which another load would move.
    """
    if not 0 < setup.gpus < 1:
        yield
        return
    device = re.sub(r"\W", "", os.environ.get("CUDA_VISIBLE_DEVICES", ""))
    with Path(tempfile.gettempdir(), f"odqs-{os.getuid()}-gpu-{device}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            yield
        finally:
            # Closing would not do, since the engine's child process may hold the file too.
            fcntl.flock(lock, fcntl.LOCK_UN)
