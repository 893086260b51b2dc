"""A job's actors, which map an async function over items."""

import asyncio
import math
import sys
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, closing, contextmanager
from functools import partial
from typing import Any, Generic, TypeVar

import ray
from ray import cloudpickle

from odqs.core.concurrency import run_interruptibly, together
from odqs.core.engine import Slot
from odqs.core.records import Usage
from odqs.environments import find_environment
from odqs.method.agents import Agents
from odqs.recipe import Models, Recipe
from odqs.recipe.access import access_here, check_cap
from odqs.storage.adapters import read_adapter
from odqs_workers.actors import EngineActor, Worker, WorkerActor
from odqs_workers.budget import Budget, Meter
from odqs_workers.cluster import connected, plan_resources, ray_options
from odqs_workers.engines import Setup, engine_class
from odqs_workers.placement import LOCAL, Resources
from odqs_workers.pool import Pool
from odqs_workers.remote import RemoteBudget, RemoteEngine, RemoteScorer
from odqs_workers.replicas import Limits, Replicas
from odqs_workers.slots import Failed, Item, Result, map_in_slots
from odqs_workers.stints import Stint

W = TypeVar("W", bound=Worker)

# One rollout actor and one scorer actor for about this many items in flight.
_SLOTS_AN_ACTOR = 512
_SLOTS_WITHOUT_MODELS = 32
_PINGS_A_SECOND = 100
# A process may take this long to start, and a model to download, however short the recipe's wait.
_PLACING_SECONDS, _LOADING_SECONDS = 120, 3600


class ActorGroup(Generic[W]):
    """Engine actors for a job's roles, and rollout actors that call them.

    Each rollout actor holds a worker, `build(engines, scorer)`. In a large job, scorer actors
    score the student's attempts. In a small one the rollout actor does, which saves a process.
    """

    def __init__(self, settings: Models, build: Callable[..., W], spent: float) -> None:
        self.roles, deployments = plan_resources(settings)
        self._cluster = settings.cluster
        self._job = uuid.uuid4().hex[:6]
        self._replicas: list[Replicas] = []
        wait = self._cluster.wait_seconds
        silence = max([10, *(role.timeout_seconds for role in self.roles.values())])
        self._limits = Limits(max(wait, _PLACING_SECONDS), max(wait, _LOADING_SECONDS), silence)
        capacity = sum(
            deployment.concurrency * deployment.role.replicas for deployment in deployments
        )
        # This many items in flight keep every engine full.
        self.slots = self._cluster.episodes or max(
            2, capacity if deployments else _SLOTS_WITHOUT_MODELS
        )

        self._budget: Any = None
        budget = f"budget-{self._job}"
        if settings.stop.usd:
            # It is not restarted, which would forget the spending, so it lives beside the driver.
            here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
            self._budget = (
                ray.remote(Budget)
                .options(name=budget, num_cpus=0, max_concurrency=10**6, label_selector=here)
                .remote(settings.stop.usd, spent, silence)
            )

        engines: dict[str, RemoteEngine] = {}
        on_cpus = sum(d.role.replicas for d in deployments if d.role.engine in LOCAL)
        for deployment in deployments:
            role = deployment.role
            setup = Setup(
                name=deployment.name,
                role=role,
                concurrency=deployment.concurrency,
                gpus=deployment.resources.get("GPU", 0),
                neighbours=math.ceil(on_cpus / sum(node["Alive"] for node in ray.nodes())) or 1,
                wait_seconds=self._cluster.wait_seconds,
                # The key travels as an argument, since the dashboard shows a runtime environment.
                access=access_here(role) if role.engine == "openai" else None,
                steps=tuple(step for name in deployment.roles for step in settings.steps_of(name)),
                meter=Meter(RemoteBudget(budget) if self._budget else None),
            )
            adapter = ray.put(read_adapter(role.adapter)) if role.adapter else None
            custom = _portable(engine_class(role.engine)) if ":" in role.engine else None
            name, needs = deployment.name, deployment.resources
            pool = self._add(EngineActor, name, role.replicas, needs, setup, custom, adapter)
            engines |= dict.fromkeys(deployment.roles, RemoteEngine(pool))

        enough, scorer = math.ceil(self.slots / _SLOTS_AN_ACTOR), None
        if "student" in engines and (self._cluster.scorers or self.slots > _SLOTS_AN_ACTOR / 2):
            count = self._cluster.scorers or enough
            pool = self._add(WorkerActor, "scorer", count, {}, build, engines)
            scorer = RemoteScorer(pool)
        count = self._cluster.rollouts or enough
        self._rollouts = self._add(WorkerActor, "rollout", count, {}, build, engines, scorer)
        self._has_spares = max(count, self._cluster.scorers or enough) > 1
        actors = sum(role.count for role in self._replicas)
        self._limits.between_pings = max(1.0, actors / _PINGS_A_SECOND)

    def map(
        self,
        function: Callable[[Item, W], Awaitable[Result]],
        items: Iterable[Item],
        record: Callable[[Item, Result | Failed], object],
        *,
        on_start: Callable[[], object] = lambda: None,
        admit: Callable[[int], bool] = lambda in_flight: True,
        **options: Any,
    ) -> None:
        """Apply `function` to each item, and pass the outcomes to `record`. A group maps once.

        `on_start` is called as work begins. The other arguments are those of `map_in_slots`.
        """

        async def apply_once(item: Item, slot: Slot) -> Result | Failed:
            placed = item.in_slot(slot) if isinstance(item, Stint) else item
            try:
                outcome: Result | Failed = await self._rollouts.call(
                    slot.number, "apply", function, placed
                )
            except RuntimeError as error:  # the item keeps killing its actor
                return Failed(str(error))
            return outcome

        async def apply(item: Item, slot: Slot) -> Result | Failed:
            # The fault may be a worker's, whose slots would otherwise fail item after item.
            if isinstance(outcome := await apply_once(item, slot), Failed) and self._has_spares:
                across = (slot.number + self.slots // 2) % self.slots
                return await apply_once(item, slot._replace(number=across))
            return outcome

        def has_room(in_flight: int) -> bool:
            share = min(len(role.up) / role.count for role in self._replicas)
            return in_flight < max(2, share * self.slots) and admit(in_flight)

        async def work() -> None:
            async with self._working():
                on_start()
                await map_in_slots(apply, items, self.slots, record, admit=has_room, **options)

        run_interruptibly(work())

    @asynccontextmanager
    async def _working(self) -> AsyncIterator[None]:
        """Wait until one replica of each role can serve, and look after the actors from then on."""
        try:
            # One of each goes first, so that no role takes all the room of a cluster that is short.
            for role in self._replicas:
                role.grow(1)
            await together(role.until(lambda m: m.placed or m.trouble) for role in self._replicas)
            for role in self._replicas:
                role.grow(role.count)
            await together(role.until(lambda member: member.is_up) for role in self._replicas)
            yield
        finally:
            await asyncio.gather(*(m.retire() for role in self._replicas for m in role.members))

    def close(self) -> None:
        actors = [member.actor for role in reversed(self._replicas) for member in role.members]
        for actor in filter(None, [*actors, self._budget]):
            ray.kill(actor)

    @property
    def used(self) -> Usage:
        """All that the engines have served, for episodes that are unfinished or failed too."""
        return sum((role.used for role in self._replicas), Usage())

    @property
    def refused(self) -> dict[str, list[str]]:
        """By role, the settings that its server would not take."""
        refusing = (role for role in self._replicas if role.refused)
        return {name: sorted(role.refused) for role in refusing for name in role.name.split("+")}

    def _add(self, kind: type, name: str, count: int, needs: Resources, *args: object) -> Pool:
        # Ray's dashboard and `ps` show the class, so each role gets one of its own name.
        titled: Any = ray.remote(type(name.title().replace("+", ""), (kind,), {}))
        names = [f"{name}-{number}-{self._job}" for number in range(count)]
        options = {"max_restarts": -1, "max_concurrency": 10**6, "enable_task_events": False}

        def create(number: int) -> Any:
            named = titled.options(name=names[number], **options, **ray_options(needs))
            return named.remote(f"{name}-{number}")

        self._replicas.append(Replicas(name, count, create, args, self._limits))
        return Pool(name, names, self.slots, self._cluster.wait_seconds)


@contextmanager
def actor_group(
    settings: Models, build: Callable[..., W], address: str | None, spent: float = 0.0
) -> Iterator[ActorGroup[W]]:
    """Reach Ray and start the actors. `spent` counts towards `stop.usd`."""
    check_cap(settings)
    with connected(address), closing(ActorGroup(settings, build, spent)) as group:
        yield group


def agents_of(recipe: Recipe) -> Callable[..., Agents]:
    """Builds a recipe's agents on a worker, which may not have the user's own files."""
    kind = _portable(find_environment(recipe.tasks))
    if functions := kind(recipe).user_functions():
        sent = {path: _portable(function) for path, function in functions.items()}
        kind = type(kind.__name__, (kind,), {"sent_functions": sent})
    return partial(Agents, recipe, kind)


def _portable(code: Any) -> Any:
    """Have a user's class or function pickled by value, since workers may lack its file."""
    package = sys.modules[code.__module__.partition(".")[0]]
    if package.__name__ != "odqs" and "site-packages" not in str(getattr(package, "__file__", "")):
        cloudpickle.register_pickle_by_value(package)
    return code
