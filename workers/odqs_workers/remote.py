"""The method's protocols over actors, so that an episode cannot tell them from local objects."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import ray
from ray.exceptions import RayActorError

from odqs.core.engine import Completion, Request
from odqs.core.errors import OdqsError
from odqs.core.records import Dialogue, Method, Score, Usage
from odqs.core.seeds import stable_hash
from odqs.core.short_answer import ShortAnswer
from odqs.method.bounds import most_tokens
from odqs.method.context import EpisodeContext
from odqs.method.ranking import Option, Ranking
from odqs.recipe.keys import Prices
from odqs_workers.bundles import Bundles
from odqs_workers.pool import Pool, result_of
from odqs_workers.slots import CURRENT_SLOT


class EngineCall(NamedTuple):
    """One of the `Engine` methods, with its arguments."""

    method: str
    request: Request
    arguments: tuple[object, ...] = ()


class RemoteEngine:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._bundles = Bundles(self._send)

    async def sample(self, request: Request) -> tuple[list[Completion], Usage]:
        return await self._call(EngineCall("sample", request))

    async def answer_probability(
        self, request: Request, answer: ShortAnswer
    ) -> tuple[float, Usage]:
        return await self._call(EngineCall("answer_probability", request, (answer,)))

    async def logprob(self, request: Request, text: str) -> tuple[float, Usage]:
        return await self._call(EngineCall("logprob", request, (text,)))

    async def _call(self, call: EngineCall) -> tuple[Any, Usage]:
        return await self._bundles.call(CURRENT_SLOT.get(), call)

    async def _send(self, calls: Sequence[EngineCall]) -> Sequence[tuple[Any, Usage]]:
        slot = CURRENT_SLOT.get()
        ordered = [c._replace(request=replace(c.request, order=slot.order)) for c in calls]
        results: list[tuple[Any, Usage]] = await self._pool.call(slot.number, "serve", ordered)
        return results


class CappedEngine(RemoteEngine):
    """A priced engine in a run with `stop.usd`. Each request first reserves its cost."""

    def __init__(self, pool: Pool, prices: Prices, budget: str) -> None:
        super().__init__(pool)
        self._prices, self._budget_name = prices, budget

    @cached_property
    def _budget(self) -> Any:
        return ray.get_actor(self._budget_name)

    async def _call(self, call: EngineCall) -> tuple[Any, Usage]:
        budget, request = self._budget, call.request
        prompt = most_tokens(request.messages, request.tools)
        prompt += sum(len(str(a).encode()) for a in call.arguments)
        # A server without `n` bills the prompt for each sample.
        worst = request.n * self._prices.usd(prompt, 0, request.max_tokens)

        async def paid() -> tuple[Any, Usage]:
            try:
                ticket = await result_of(budget.hold.remote(worst))
            except RayActorError:
                raise OdqsError(
                    "The actor that keeps stop.usd died. Run the command again."
                ) from None
            usage = Usage()
            try:
                ((result, usage),) = await self._send([call])
                return result, usage
            finally:
                budget.settle.remote(ticket, usage.usd)

        # A request is billed even if its episode has stopped caring, so it is seen through.
        return await asyncio.shield(paid())


@dataclass(frozen=True)
class RemoteScorer:
    """A task goes to one scorer for each `span` slots, which has the states that its plays share.

    So a caller needs only the scorers of its own span, however large the cluster is.
    """

    pool: Pool
    span: int = 1

    async def begin(self, context: EpisodeContext) -> tuple[Method, Score]:
        method, score = await self._call("begin", context)
        return method, score

    async def baseline(self, context: EpisodeContext, method: Method, dialogue: Dialogue) -> Score:
        score: Score = await self._call("baseline", context, method, dialogue)
        return score

    async def grades(
        self,
        context: EpisodeContext,
        method: Method,
        dialogue: Dialogue,
        n: int,
        place: tuple[object, ...],
    ) -> list[float]:
        grades: list[float] = await self._call("grades", context, method, dialogue, n, place)
        return grades

    async def rank(
        self,
        context: EpisodeContext,
        method: Method,
        candidates: Sequence[Option],
        dialogue: Dialogue = (),
    ) -> Ranking:
        ranking: Ranking = await self._call("rank", context, method, candidates, dialogue)
        return ranking

    async def _call(self, name: str, context: EpisodeContext, *args: object) -> Any:
        slot = CURRENT_SLOT.get()
        first = slot.number - slot.number % self.span
        place = stable_hash(context.task.hash) % min(self.span, self.pool.slots - first)
        slot = slot._replace(number=first + place)
        result, usage = await self.pool.call(
            slot.number, "score", slot, name, replace(context, usage={}), *args
        )
        context.charge(usage)
        return result
