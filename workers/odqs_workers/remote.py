"""The method's protocols over actors, so that an episode cannot tell them from local objects."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from ray.exceptions import RayActorError

from odqs.core.engine import Completion, Request
from odqs.core.errors import OdqsError
from odqs.core.records import Dialogue, Method, Score, Usage
from odqs.core.short_answer import ShortAnswer
from odqs.method.bounds import most_tokens
from odqs.method.context import Play
from odqs.method.scorer import Option, Ranking
from odqs.recipe.keys import Prices
from odqs_workers.bundles import Bundles
from odqs_workers.pool import Pool, result_of

# A request, with the answer to compute the chance of, or None to sample.
EngineCall: TypeAlias = tuple[Request, ShortAnswer | None]


class RemoteEngine:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._bundles = Bundles(self._send)

    async def sample(self, request: Request) -> tuple[list[Completion], Usage]:
        return await self._call(request, None)

    async def chance(self, request: Request, answer: ShortAnswer) -> tuple[float, Usage]:
        return await self._call(request, answer)

    async def _call(self, request: Request, answer: ShortAnswer | None) -> tuple[Any, Usage]:
        return await self._bundles.call(request.order, (request, answer))

    async def _send(self, calls: Sequence[EngineCall]) -> Sequence[tuple[Any, Usage]]:
        results: list[tuple[Any, Usage]] = await self._pool.call(calls[0][0].lane, "serve", calls)
        return results


class CappedEngine(RemoteEngine):
    """A priced engine in a run with `stop.usd`. The ledger clears each request by itself."""

    def __init__(self, pool: Pool, prices: Prices, ledger: Pool) -> None:
        super().__init__(pool)
        self._prices, self._ledger = prices, ledger

    async def _call(self, request: Request, answer: ShortAnswer | None) -> tuple[Any, Usage]:
        (ledger,) = self._ledger.actors
        # A server without `n` bills the prompt for each sample.
        worst = request.n * self._prices.usd(most_tokens(request.messages), 0, request.max_tokens)

        async def paid() -> tuple[Any, Usage]:
            try:
                ticket = await result_of(ledger.hold.remote(worst))
            except RayActorError:
                raise OdqsError("The ledger of stop.usd died. Run the command again.") from None
            usage = Usage()
            try:
                ((result, usage),) = await self._send([(request, answer)])
                return result, usage
            finally:
                ledger.settle.remote(ticket, usage.usd)

        # A request is billed even if its episode has stopped caring, so it is seen through.
        return await asyncio.shield(paid())


@dataclass(frozen=True)
class RemoteScorer:
    pool: Pool

    async def begin(self, play: Play) -> tuple[Method, Score]:
        method, score = await self._call("begin", play)
        return method, score

    async def baseline(self, play: Play, method: Method, dialogue: Dialogue) -> Score:
        score: Score = await self._call("baseline", play, method, dialogue)
        return score

    async def rank(self, play: Play, method: Method, candidates: Sequence[Option]) -> Ranking:
        ranking: Ranking = await self._call("rank", play, method, candidates)
        return ranking

    async def _call(self, name: str, play: Play, *args: object) -> Any:
        result, usage = await self.pool.call(
            play.lane, "score", name, replace(play, usage={}), *args
        )
        play.charge(usage)
        return result
