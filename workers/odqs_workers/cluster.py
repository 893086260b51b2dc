"""Reaching Ray: a cluster at an address, or one embedded in this job."""

import logging
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import psutil
import ray

from odqs.core.concurrency import sigterm_restored
from odqs.core.errors import OdqsError
from odqs_workers import reaper

log = logging.getLogger("odqs")

# What the engines print stays in Ray's log files.
_QUIET: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}


@contextmanager
def connected(address: str | None = None) -> Iterator[None]:
    """A connection that the caller already has is used, and left open."""
    if ray.is_initialized():
        yield
        return
    with ExitStack() as cleanup:
        try:
            # Ray would make SIGTERM a plain exit.
            with sigterm_restored():
                if address := address or os.environ.get("RAY_ADDRESS"):
                    _join(address)
                else:
                    cleanup.enter_context(_embed())
            yield
        finally:
            ray.shutdown()


def is_embedded() -> bool:
    """An embedded Ray never gains a node, so there is no use in waiting for one."""
    return "odqs_embedded" in ray.cluster_resources()


def _join(address: str) -> None:
    if address.startswith(("http://", "https://")):
        raise OdqsError(
            f"{address} is a dashboard's address. Use `ray job submit --address {address} -- odqs "
            "run ...`, or give the head's own address, such as host:6379."
        )
    log.info("Joining Ray at %s", address)
    try:
        ray.init(address=address, **_QUIET)
    except Exception as error:
        raise OdqsError(f"Cannot join Ray at {address}: {error}") from None


def _embed() -> subprocess.Popen[bytes]:
    """Start Ray, and return the process that clears up after it."""
    log.info("Starting Ray on this machine")
    before = set(psutil.Process().children())
    # Ray has no argument for either of these. One machine needs nothing but loopback; and even
    # with the dashboard off, its process would start and query cloud metadata servers.
    with (
        patch.dict(os.environ, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"),
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        patch("ray._private.node.Node.start_api_server"),
    ):
        ray.init(
            address="local",
            include_dashboard=False,
            resources={"odqs_embedded": 1},
            **_QUIET,
        )
    started = [str(process.pid) for process in set(psutil.Process().children()) - before]
    return subprocess.Popen(
        [sys.executable, "-m", reaper.__name__, *started], stdin=subprocess.PIPE
    )
