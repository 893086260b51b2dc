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
from ray.exceptions import RayActorError

from odqs.core.concurrency import run_interruptibly, together
from odqs.core.errors import OdqsError
from odqs.core.records import Usage
from odqs.environments import find_environment
from odqs.method.agents import Agents
from odqs.recipe import Models, Recipe
from odqs.recipe.access import access_here
from odqs.storage.adapters import read_adapter
from odqs_workers.actors import EngineActor, Worker, WorkerActor
from odqs_workers.budget import Budget
from odqs_workers.cluster import connected
from odqs_workers.engines import Setup, engine_class
from odqs_workers.health import HealthCheck, Notices
from odqs_workers.placement import LOCAL, Resources
from odqs_workers.pool import Pool, result_of
from odqs_workers.remote import CappedEngine, RemoteEngine, RemoteScorer
from odqs_workers.resources import plan_resources, ray_options
from odqs_workers.slots import Failed, Item, Result, Slot, map_in_slots

W = TypeVar("W", bound=Worker)

# One rollout actor and one scorer actor for about this many items in flight.
_SLOTS_AN_ACTOR = 512
_SLOTS_WITHOUT_MODELS = 32


class ActorGroup(Generic[W]):
    """Engine actors for a job's roles, and rollout actors that call them.

    Each rollout actor holds a worker, `build(engines, scorer)`. Scorer actors are started only
    where there is a student, whose attempts they score.
    """

    def __init__(self, settings: Models, build: Callable[..., W], spent: float) -> None:
        self.roles, deployments = plan_resources(settings)
        self._cluster = settings.cluster
        self._job = uuid.uuid4().hex[:6]
        self._health: list[HealthCheck] = []
        self._notices: dict[str, Notices] = {}
        self._longest_request = max([10, *(role.timeout_seconds for role in self.roles.values())])
        capacity = sum(
            deployment.concurrency * deployment.role.replicas for deployment in deployments
        )
        # This many items in flight keep every engine full.
        self.slots = self._cluster.episodes or max(
            2, capacity if deployments else _SLOTS_WITHOUT_MODELS
        )

        self._budget: Any = None
        budget = None
        if settings.stop.usd:
            # It is not restarted, which would forget the spending, so it lives beside the driver.
            here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
            budget = Pool("budget", [name := f"budget-{self._job}"], 0)
            self._budget = (
                ray.remote(Budget)
                .options(name=name, num_cpus=0, max_concurrency=10**6, label_selector=here)
                .remote(settings.stop.usd, spent, self._longest_request)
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
                adapter=read_adapter(role.adapter) if role.adapter else None,
            )
            custom = _portable(engine_class(role.engine)) if ":" in role.engine else None
            pool = self._start(
                EngineActor, deployment.name, role.replicas, deployment.resources, setup, custom
            )
            capped = CappedEngine(pool, role.prices, budget) if role.prices and budget else None
            engines |= dict.fromkeys(deployment.roles, capped or RemoteEngine(pool))

        enough, scorer = math.ceil(self.slots / _SLOTS_AN_ACTOR), None
        if "student" in engines:
            count = self._cluster.scorers or enough
            scorer = RemoteScorer(self._start(WorkerActor, "scorer", count, {}, build, engines))
        count = self._cluster.rollouts or enough
        self._rollouts = self._start(WorkerActor, "rollout", count, {}, build, engines, scorer)

    def map(
        self,
        function: Callable[[Item, W], Awaitable[Result]],
        items: Iterable[Item],
        record: Callable[[Item, Result | Failed], object],
        *,
        on_start: Callable[[], object] = lambda: None,
        **limits: Callable[..., bool],
    ) -> None:
        """Apply `function` to each item on the actors, and pass the outcomes to `record`.

        `on_start` is called once every actor is up. `limits` are those of `map_in_slots`.
        """

        async def apply(item: Item, slot: Slot) -> Result | Failed:
            try:
                outcome: Result | Failed = await self._rollouts.call(
                    slot.number, "apply", slot, function, item
                )
            except RuntimeError as error:  # the item keeps killing its actor
                return Failed(str(error))
            return outcome

        async def work() -> None:
            async with self._working():
                on_start()
                await map_in_slots(apply, items, self.slots, record, **limits)

        run_interruptibly(work())

    @asynccontextmanager
    async def _working(self) -> AsyncIterator[None]:
        """Wait until every actor can serve, and check their health from then on."""
        loops: list[asyncio.Task[None]] = []
        try:
            await together(self._check(check.name, check.actor) for check in self._health)
            loops += [
                asyncio.create_task(check.monitor(self._longest_request)) for check in self._health
            ]
            yield
        finally:
            for loop in loops:
                loop.cancel()
            await asyncio.gather(*(check.final_ping() for check in self._health if loops))

    def close(self) -> None:
        for actor in filter(None, [*(c.actor for c in reversed(self._health)), self._budget]):
            ray.kill(actor)

    @property
    def used(self) -> Usage:
        """All that the engines have served, for episodes that are unfinished or failed too."""
        return sum((check.used for check in self._health), Usage())

    @property
    def refused(self) -> dict[str, list[str]]:
        """By role, the settings that its server would not take."""
        found = ((name, notices.refused) for name, notices in self._notices.items())
        return {role: sorted(keys) for name, keys in found if keys for role in name.split("+")}

    def _start(self, kind: type, name: str, count: int, needs: Resources, *args: object) -> Pool:
        # Ray's dashboard and `ps` show the class, so each role gets one of its own name.
        titled = type(name.title().replace("+", ""), (kind,), {})
        names = [f"{name}-{replica}-{self._job}" for replica in range(count)]
        actors: list[Any] = [
            ray.remote(titled)
            .options(
                name=names[replica],
                max_restarts=-1,
                max_concurrency=10**6,
                enable_task_events=False,
                **ray_options(needs),
            )
            .remote(f"{name}-{replica}", *args)
            for replica in range(count)
        ]
        notices = self._notices[name] = Notices(name)
        self._health += [HealthCheck(f"{name}-{i}", a, notices) for i, a in enumerate(actors)]
        return Pool(name, names, self._cluster.wait_seconds)

    async def _check(self, name: str, actor: Any) -> None:
        for _ in range(3):
            try:
                usage = await result_of(actor.check.options(max_task_retries=1).remote())
            except RayActorError as error:
                cause = error
                continue
            if self._budget:
                self._budget.settle.remote(-1, usage.usd)
            return
        raise OdqsError(f"The {name} actor cannot start: {cause}")


@contextmanager
def actor_group(
    settings: Models, build: Callable[..., W], address: str | None, spent: float = 0.0
) -> Iterator[ActorGroup[W]]:
    """Reach Ray and start the actors. `spent` counts towards `stop.usd`."""
    with connected(address), closing(ActorGroup(settings, build, spent)) as group:
        yield group


def agents_of(recipe: Recipe) -> Callable[..., Agents]:
    """Builds a recipe's agents on a worker, which may not have the user's own files."""
    kind = _portable(find_environment(recipe.tasks.kind))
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
