"""The method's protocols over actors, so that an episode cannot tell them from local objects."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ray.exceptions import RayActorError

from odqs.bounds import most_tokens
from odqs.engine import Completion, Request
from odqs.errors import OdqsError
from odqs.play import Play
from odqs.recipe.keys import Prices
from odqs.records import Dialogue, Method, Score, Usage
from odqs.scoring.exact import ShortAnswer
from odqs.scoring.scorer import Ranking
from odqs_workers.pool import Pool, result_of


@dataclass(frozen=True)
class RemoteEngine:
    """`ledger` is there when the role has prices and the run has a cap."""

    pool: Pool
    prices: Prices | None = None
    ledger: Pool | None = None

    async def sample(self, request: Request) -> tuple[list[Completion], Usage]:
        return await self._call("sample", request)

    async def chance(self, request: Request, answer: ShortAnswer) -> tuple[float, Usage]:
        return await self._call("chance", request, answer)

    async def _call(self, method: str, request: Request, *args: object) -> tuple[Any, Usage]:
        if not (self.prices and self.ledger):
            result, usage = await self.pool.call(request.lane, method, request, *args)
            return result, usage
        (ledger,) = self.ledger.actors
        # A server without `n` bills the prompt for each sample.
        worst = request.n * self.prices.usd(most_tokens(request.messages), 0, request.max_tokens)

        async def paid() -> tuple[Any, Usage]:
            usage = Usage()
            try:
                ticket = await result_of(ledger.hold.remote(worst))
            except RayActorError:
                raise OdqsError(
                    "The actor that keeps stop.usd died. Run the command again."
                ) from None
            try:
                result, usage = await self.pool.call(request.lane, method, request, *args)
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

    async def rank(
        self, play: Play, method: Method, candidates: Sequence[Sequence[Dialogue]]
    ) -> Ranking:
        ranking: Ranking = await self._call("rank", play, method, candidates)
        return ranking

    async def _call(self, name: str, play: Play, *args: object) -> Any:
        result, usage = await self.pool.call(
            play.lane, "score", name, replace(play, usage={}), *args
        )
        play.charge(usage)
        return result
