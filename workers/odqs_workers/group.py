"""A job's actors: starting them, watching them and ending them."""

import asyncio
import math
import os
import sys
import uuid
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from typing import Any, TypeVar

import ray
from pydantic import SecretStr
from ray import cloudpickle
from ray.exceptions import RayActorError

from odqs.core.concurrency import together
from odqs.core.errors import OdqsError
from odqs.core.records import Failure, Usage
from odqs.environments import find_environment
from odqs.method.agents import Script
from odqs.method.context import Play
from odqs.recipe import Recipe
from odqs.storage.adapters import read_adapter
from odqs_workers.actors import EngineActor, RolloutActor, ScorerActor
from odqs_workers.budget import Ledger
from odqs_workers.cluster import connected
from odqs_workers.engines import Setup, engine_class
from odqs_workers.health import Watch
from odqs_workers.placement import LOCAL, Group, Resources
from odqs_workers.pool import Pool, result_of
from odqs_workers.remote import CappedEngine, RemoteEngine, RemoteScorer
from odqs_workers.resources import ray_options, survey

T = TypeVar("T")

# One rollout actor and one scorer actor for about this many episodes in flight.
_EPISODES_AN_ACTOR = 512


class Crew:
    """`lanes` episodes in flight keep every engine full."""

    def __init__(self, recipe: Recipe, groups: Sequence[Group], spent: float) -> None:
        self.recipe = recipe
        self._job = uuid.uuid4().hex[:6]
        self._watches: list[Watch] = []
        self._longest_request = max(10, *(role.timeout_seconds for role in recipe.roles.values()))
        capacity = sum(group.concurrency * group.role.replicas for group in groups)
        self.lanes = recipe.cluster.episodes or max(2, capacity)

        self._ledger: Any = None
        ledger = None
        if recipe.stop.usd:
            # It is not restarted, which would forget the spending, so it lives beside the driver.
            here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
            ledger = Pool("ledger", [name := f"ledger-{self._job}"], 0)
            self._ledger = (
                ray.remote(Ledger)
                .options(name=name, num_cpus=0, max_concurrency=10**6, label_selector=here)
                .remote(recipe.stop.usd, spent, self._longest_request)
            )

        engines: dict[str, RemoteEngine] = {}
        on_cpus = sum(g.role.replicas for g in groups if g.role.engine in LOCAL)
        for group in groups:
            role = group.role
            # The key travels as an argument, since the dashboard shows a runtime environment.
            key = os.environ.get(role.api_key_env) if role.engine == "openai" else None
            setup = Setup(
                name=group.name,
                role=role,
                concurrency=group.concurrency,
                gpus=group.resources.get("GPU", 0),
                neighbours=math.ceil(on_cpus / sum(node["Alive"] for node in ray.nodes())) or 1,
                wait_seconds=recipe.cluster.wait_seconds,
                api_key=SecretStr(key) if key else None,
                adapter=read_adapter(role.adapter) if role.adapter else None,
            )
            custom = _portable(engine_class(role.engine)) if ":" in role.engine else None
            pool = self._start(
                EngineActor, group.name, role.replicas, group.resources, setup, custom
            )
            capped = CappedEngine(pool, role.prices, ledger) if role.prices and ledger else None
            engines |= dict.fromkeys(group.roles, capped or RemoteEngine(pool))

        kind = _portable(find_environment(recipe.tasks.kind))
        enough = math.ceil(self.lanes / _EPISODES_AN_ACTOR)
        scorers = self._start(
            ScorerActor, "scorer", recipe.cluster.scorers or enough, {}, recipe, kind, engines
        )
        self._rollouts = self._start(
            RolloutActor,
            "rollout",
            recipe.cluster.rollouts or enough,
            {},
            *(recipe, kind, engines, RemoteScorer(scorers)),
        )

    async def play(self, play: Play, script: Script[T]) -> T | Failure:
        """Raises only what ends the whole job."""
        try:
            outcome: T | Failure = await self._rollouts.call(play.lane, "play", play, script)
        except RuntimeError as error:
            return Failure(play.task.id, play.number, str(error))
        return outcome

    @asynccontextmanager
    async def working(self) -> AsyncIterator[None]:
        """Wait until every actor can serve, and watch them from then on."""
        loops: list[asyncio.Task[None]] = []
        try:
            await together(self._check(watch.name, watch.actor) for watch in self._watches)
            loops += [
                asyncio.create_task(watch.keep(self._longest_request)) for watch in self._watches
            ]
            yield
        finally:
            for loop in loops:
                loop.cancel()
            await asyncio.gather(*(watch.last_look() for watch in self._watches if loops))

    def dismiss(self) -> None:
        for actor in filter(None, [*(w.actor for w in reversed(self._watches)), self._ledger]):
            ray.kill(actor)

    @property
    def used(self) -> Usage:
        """All that the engines have served, for episodes that are unfinished or failed too."""
        return sum((watch.used for watch in self._watches), Usage())

    def _start(self, kind: type, name: str, count: int, needs: Resources, *args: object) -> Pool:
        # Ray's dashboard and `ps` show the class, so each role gets one of its own name.
        titled = type(name.title().replace("+", ""), (kind,), {})
        actors: list[Any] = [
            ray.remote(titled)
            .options(
                name=f"{name}-{replica}-{self._job}",
                max_restarts=-1,
                max_concurrency=10**6,
                enable_task_events=False,
                **ray_options(needs),
            )
            .remote(f"{name}-{replica}", *args)
            for replica in range(count)
        ]
        self._watches += [Watch(f"{name}-{i}", actor) for i, actor in enumerate(actors)]
        names = [f"{name}-{replica}-{self._job}" for replica in range(count)]
        return Pool(name, names, self.recipe.cluster.wait_seconds)

    async def _check(self, name: str, actor: Any) -> None:
        for _ in range(3):
            try:
                usage = await result_of(actor.check.options(max_task_retries=1).remote())
            except RayActorError as error:
                cause = error
                continue
            if self._ledger:
                self._ledger.settle.remote(-1, usage.usd)
            return
        raise OdqsError(f"The {name} actor cannot start: {cause}")


@contextmanager
def hired(recipe: Recipe, address: str | None, spent: float) -> Iterator[Crew]:
    """Reach Ray and start a recipe's actors. The crew's own recipe has `auto` resolved."""
    with connected(address):
        crew = Crew(*survey(recipe), spent)
        try:
            yield crew
        finally:
            crew.dismiss()


def _portable(kind: type[Any]) -> type[Any]:
    """Have a user's own class sent with its code, since the workers may not have its file."""
    package = sys.modules[kind.__module__.partition(".")[0]]
    if package.__name__ != "odqs" and "site-packages" not in (package.__file__ or ""):
        cloudpickle.register_pickle_by_value(package)
    return kind
