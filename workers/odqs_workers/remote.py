"""The method's protocols over actors, so that an episode cannot tell them from local objects."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import ray
from ray.exceptions import RayActorError

from odqs.core.engine import Completion, Request, Slot
from odqs.core.errors import OdqsError
from odqs.core.records import Dialogue, Usage
from odqs.core.scores import Method
from odqs.core.seeds import stable_hash
from odqs.core.short_answer import ShortAnswer
from odqs.method.context import EpisodeContext
from odqs.scoring.states import State
from odqs_workers.pool import Pool, result_of
from odqs_workers.serving import EngineCall, Served


class RemoteEngine:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool

    async def sample(self, request: Request) -> tuple[list[Completion], Usage]:
        return await self._call(EngineCall("sample", request))

    async def answer_probability(
        self, request: Request, answer: ShortAnswer
    ) -> tuple[float, Usage]:
        return await self._call(EngineCall("answer_probability", request, (answer,)))

    async def logprob(self, request: Request, text: str) -> tuple[float, Usage]:
        return await self._call(EngineCall("logprob", request, (text,)))

    async def _call(self, call: EngineCall) -> Served:
        request = call.request
        slot = request.slot or _any_slot(self._pool, request.messages[-1]["content"])
        served: Served = await self._pool.call(slot.number, "serve", call)
        return served


@dataclass(frozen=True)
class RemoteBudget:
    """The job's `Budget`, which is the actor of that name."""

    name: str

    @cached_property
    def _actor(self) -> Any:
        return ray.get_actor(self.name)

    async def hold(self, usd: float) -> int:
        try:
            ticket: int = await result_of(self._actor.hold.remote(usd))
        except RayActorError:
            raise OdqsError("The actor that keeps stop.usd died. Run the command again.") from None
        return ticket

    async def settle(self, ticket: int | None, usd: float) -> None:
        self._actor.settle.remote(ticket, usd)


@dataclass(frozen=True)
class RemoteScorer:
    pool: Pool

    async def grades(
        self,
        context: EpisodeContext,
        method: Method,
        after: Dialogue | State,
        n: int,
        place: tuple[object, ...],
    ) -> list[float]:
        slot = context.slot or _any_slot(self.pool, context.task.hash)
        unbilled = replace(context, usage={})
        grades, usage = await self.pool.call(
            slot.number, "grades", unbilled, method, after, n, place
        )
        context.charge(usage)
        return list(grades)


def _any_slot(pool: Pool, key: str) -> Slot:
    """Spread the calls that have no slot evenly, and keep those of one key together."""
    return Slot(stable_hash(key) % pool.slots, 0)
