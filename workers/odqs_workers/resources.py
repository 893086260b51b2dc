"""Looking at the cluster before a job starts: which engines it has, and whether it has room."""

import logging
import time
from typing import Any

import ray
from ray.autoscaler.sdk import request_resources

from odqs.core.errors import InputError, OdqsError
from odqs.recipe import Recipe
from odqs_workers.cluster import is_embedded
from odqs_workers.placement import (
    LOCAL,
    Group,
    Installed,
    Resources,
    choose_engine,
    installed,
    plan,
    shortfall,
)

log = logging.getLogger("odqs")


def ray_options(needs: Resources) -> dict[str, Any]:
    custom = dict(needs)
    return {
        "num_cpus": custom.pop("CPU", 0),
        "num_gpus": custom.pop("GPU", 0),
        "memory": custom.pop("memory", None),
        "resources": custom,
    }


def survey(recipe: Recipe) -> tuple[Recipe, list[Group]]:
    """The recipe with `auto` resolved, and its engines, once the cluster has room for them."""
    named = [Group((name,), role, role.resources) for name, role in recipe.roles.items()]
    builds, roles = {}, {}
    for group in named:
        name, role = group.name, group.role
        if role.engine not in ("auto", *LOCAL):
            continue
        builds[name] = _installed_for(group, recipe)
        gpus = role.resources.get("GPU", ray.cluster_resources().get("GPU", 0)) > 0
        engine, why = choose_engine(name, role, builds[name], gpus)
        roles[name] = role.model_copy(update={"engine": engine})
        if role.engine == "auto":
            log.info("%s: engine auto takes %s, since %s", name, engine, why)
    recipe = recipe.model_copy(update=roles)
    if recipe.score.method == "exact" and (obstacle := recipe.why_not_exact()):
        log.warning("score.method is exact, but %s. Attempts are sampled instead.", obstacle)
    groups = plan(recipe, builds, ray.cluster_resources().get("GPU", 0))
    _wait_for_room(groups, recipe)
    return recipe, groups


def _installed_for(group: Group, recipe: Recipe) -> Installed:
    """Ask a node of the kind that the role will run on. A head node may have a smaller image."""
    if is_embedded():
        return installed()
    needs = {"GPU": 0.01} if ray.cluster_resources().get("GPU") else {}
    probe = Group(
        group.roles, group.role.model_copy(update={"replicas": 1}), needs | {**group.resources}
    )
    _wait_for_room([probe], recipe)
    found: Installed = ray.get(
        ray.remote(installed).options(**ray_options(probe.resources)).remote()
    )
    return found


def _wait_for_room(groups: list[Group], recipe: Recipe) -> None:
    def lack() -> str | None:
        # What is free, not what exists: another job may hold it.
        free = ray._private.state.available_resources_per_node()
        return shortfall(groups, list(free.values()))

    if not (missing := lack()):
        return
    advice = "Lower the role's replicas or resources, or use a cluster that has them."
    if is_embedded():
        raise InputError(f"{missing}. {advice}")
    limit = recipe.cluster.wait_seconds
    log.warning("%s. Waiting up to %g s (cluster.wait_seconds) for more nodes.", missing, limit)
    bundles = [dict(g.resources) for g in groups if g.resources for _ in range(g.role.replicas)]
    request_resources(bundles=bundles)
    try:
        deadline = time.monotonic() + limit
        while missing := lack():
            if time.monotonic() > deadline:
                raise OdqsError(f"{missing}, after {limit:g} s of waiting. {advice}")
            time.sleep(1)
    finally:
        request_resources(bundles=[])
