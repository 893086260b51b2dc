"""Reach a Ray cluster or start one, and see which engines it has and whether it has room."""

import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from subprocess import PIPE, Popen
from typing import Any

import ray
from ray.autoscaler.sdk import request_resources
from ray.autoscaler.v2.sdk import get_cluster_status

from odqs.core.concurrency import sigterm_restored
from odqs.core.errors import InputError, OdqsError
from odqs.core.log import log
from odqs.recipe import Models, Role
from odqs_workers import head, placement
from odqs_workers.placement import Deployment, Installed, Resources

# What the engines print stays in Ray's log files.
_QUIET: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
_EMBEDDED_ENV = {
    # This keeps Ray on loopback. Ray reads it only as it is imported, hence a new process.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # The raylet's first try at its own object store is often too soon, and it would wait a second.
    "RAY_raylet_client_connect_timeout_milliseconds": "50",
    "RAY_raylet_client_num_connect_attempts": "200",
}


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
                    ray.init(address=cleanup.enter_context(_embedded()), **_QUIET)
            yield
        finally:
            ray.shutdown()


def gpus_by_node(address: str) -> list[float]:
    with connected(address):
        return [node["Resources"].get("GPU", 0) for node in ray.nodes() if node["Alive"]]


def is_embedded() -> bool:
    """An embedded Ray never gains a node, so there is no use in waiting for one."""
    return head.EMBEDDED in ray.cluster_resources()


def _join(address: str) -> None:
    log.info("Joining Ray at %s", address)
    try:
        ray.init(address=address, **_QUIET)
    except Exception as error:
        raise OdqsError(f"Cannot join Ray at {address} (the head's host:port): {error}") from None


@contextmanager
def _embedded() -> Iterator[str]:
    """Start Ray, and give its address."""
    log.info("Starting Ray on this machine")
    command, env = [sys.executable, "-m", head.__name__], os.environ | _EMBEDDED_ENV
    with Popen(command, stdin=PIPE, stdout=PIPE, text=True, env=env, start_new_session=True) as own:
        for line in own.stdout or ():
            if line.startswith("127.0.0.1:"):
                # Ray would swap the plain spelling for the machine's outward address.
                yield line.strip().replace("127.0.0.1", "[::ffff:127.0.0.1]")
                return
    raise OdqsError("Ray cannot start on this machine. Its own error is above.")


def ray_options(needs: Resources) -> dict[str, Any]:
    custom = dict(needs)
    return {
        "num_cpus": custom.pop("CPU", 0),
        "num_gpus": custom.pop("GPU", 0),
        "memory": custom.pop("memory", None),
        "resources": custom,
    }


def plan_resources(settings: Models) -> tuple[dict[str, Role], list[Deployment]]:
    """The roles with `auto` resolved, and their engines, once the cluster has room for them."""
    builds, roles = {}, dict(settings.roles)
    for name, role in settings.roles.items():
        if role.engine not in ("auto", *placement.LOCAL):
            continue
        builds[name] = _installed_for(name, role, settings)
        # A cluster that has vLLM's GPU build and no GPU is taken to scale up from none.
        may_grow = builds[name].vllm == "gpu" and not is_embedded()
        gpus = role.resources.get("GPU", ray.cluster_resources().get("GPU", may_grow)) > 0
        engine = placement.choose_engine(name, role, builds[name], gpus, settings.stop.pairs)
        roles[name] = role.model_copy(update={"engine": engine})
        if role.engine == "auto":
            log.info("%s: engine auto takes %s", name, engine)
    deployments = placement.plan(roles, builds, ray.cluster_resources().get("GPU", 0))
    _wait_for_room(deployments, settings)
    return roles, deployments


def _installed_for(name: str, role: Role, settings: Models) -> Installed:
    """Ask a node of the kind that the role will run on. A head node may have a smaller image."""
    if is_embedded():
        return placement.installed()
    needs = {"GPU": 0.01} if ray.cluster_resources().get("GPU") else {}
    probe = Deployment((name,), role.model_copy(update={"replicas": 1}), needs | role.resources)
    _wait_for_room([probe], settings)
    found: Installed = ray.get(
        ray.remote(placement.installed).options(**ray_options(probe.resources)).remote()
    )
    return found


def _free_by_node() -> list[Resources]:
    """What is free, not what exists: another job may hold it."""
    if is_embedded():
        return [ray.available_resources()]
    status = get_cluster_status(ray.get_runtime_context().gcs_address)
    nodes = [node.resource_usage for node in (*status.active_nodes, *status.idle_nodes)]
    return [{r.resource_name: r.total - r.used for r in node.usage} for node in nodes if node]


def _wait_for_room(deployments: list[Deployment], settings: Models) -> None:
    """Wait until one replica of each fits. The others join when Ray has found them a node."""
    if not (missing := placement.shortfall(deployments, _free_by_node())):
        return
    advice = "Lower the role's replicas or resources, or use a cluster that has them."
    if is_embedded():
        raise InputError(f"{missing}. {advice}")
    least = [replace(d, role=d.role.model_copy(update={"replicas": 1})) for d in deployments]
    if not placement.shortfall(least, _free_by_node()):
        log.warning("%s. The run starts with those that fit, and the rest may join.", missing)
        return
    limit = settings.cluster.wait_seconds
    log.warning("%s. Waiting up to %g s (cluster.wait_seconds) for more nodes.", missing, limit)
    bundles = [
        dict(d.resources) for d in deployments if d.resources for _ in range(d.role.replicas)
    ]
    request_resources(bundles=bundles)
    try:
        deadline = time.monotonic() + limit
        while missing := placement.shortfall(least, _free_by_node()):
            if time.monotonic() > deadline:
                raise OdqsError(f"{missing}, after {limit:g} s of waiting. {advice}")
            time.sleep(1)
    finally:
        request_resources(bundles=[])
