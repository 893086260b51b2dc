"""A job's actors as plain objects, for tests of what actors host and not of Ray.

Engines run behind the real server, cache, meter and budget. Only the calls between processes, and
the care of replicas, are left out.
"""

from contextlib import contextmanager, nullcontext

import pytest

from odqs.core.concurrency import run_interruptibly, together
from odqs.core.records import Usage
from odqs.recipe.access import check_cap
from odqs_workers import placement
from odqs_workers.budget import Budget, Meter
from odqs_workers.engines import Setup, engine_class
from odqs_workers.remote import RemoteEngine
from odqs_workers.serving import EngineServer
from odqs_workers.slots import map_in_slots, outcome_of


@contextmanager
def in_process():
    """A context in which jobs start no actors."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("odqs_workers.group.actor_group", lambda *given: nullcontext(Group(*given)))
        yield


class OneReplica(EngineServer):
    """Stands for a role's pool."""

    slots = 1

    async def call(self, slot, method, call):
        return await self.serve(call)


class Group:
    def __init__(self, settings, build, address, spent=0.0):
        check_cap(settings)
        self.roles, self.refused, self._servers, engines = settings.roles, {}, [], {}
        budget = Budget(settings.stop.usd, spent) if settings.stop.usd else None
        deployments = placement.plan(self.roles, {}, 0)
        for each in deployments:
            setup = Setup(
                each.name,
                each.role,
                each.concurrency,
                wait_seconds=settings.cluster.wait_seconds,
                steps=tuple(step for name in each.roles for step in settings.steps_of(name)),
                meter=Meter(budget),
            )
            self._servers.append(server := OneReplica(setup, engine_class(each.role.engine)))
            engines |= dict.fromkeys(each.roles, RemoteEngine(server))
        self.slots = settings.cluster.episodes or max(2, sum(d.concurrency for d in deployments))
        self._worker = build(engines)

    @property
    def used(self):
        return sum((server.meter.used for server in self._servers), Usage())

    def map(self, function, items, record, *, on_start=lambda: None, **limits):
        def apply(item, slot):
            return outcome_of(function(item, self._worker))

        async def work():
            engines = [server.engine for server in self._servers]
            try:
                await together(engine.check() for engine in engines)
                on_start()
                await map_in_slots(apply, items, self.slots, record, **limits)
            finally:
                await together(engine.close() for engine in engines if hasattr(engine, "close"))

        run_interruptibly(work())
