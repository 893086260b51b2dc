"""What the engines use, what that costs, and the cap on the cost."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Protocol, TypeVar

from odqs.core.errors import BudgetSpent
from odqs.core.records import Usage
from odqs.recipe.keys import Prices

T = TypeVar("T")

# The tokens that a chat template may add to a prompt, in a system message and about tools.
_TEMPLATE_TOKENS = 340


def priced(usage: Usage, prices: Prices | None, cache_writes: int = 0) -> Usage:
    """`usage` with its cost. `cache_writes` counts the prompt's tokens that the server stored."""
    if not prices:
        return usage
    usd = prices.usd(usage.prompt_tokens, usage.cached_tokens, usage.output_tokens, cache_writes)
    return replace(usage, usd=usd)


def worst_cost(prices: Prices | None, prompt: object, max_tokens: int, n: int) -> float:
    """The most that a request can cost. No tokenizer spends more than a token on a byte."""
    if not prices:
        return 0.0
    tokens = len(str(prompt).encode()) + _TEMPLATE_TOKENS
    # Some servers bill the prompt for each sample.
    return n * max(prices.usd(tokens, 0, max_tokens, written) for written in (0, tokens))


class Budget:
    """Caps spending. A request reserves its worst-case cost while it runs.

    When nothing is held, one request may start as long as any money is left. That lets a run use
    its whole budget, and is why it can pass the cap by at most one request.

    A hold whose caller died is never settled. After `patience` seconds in which nothing is, the
    oldest counts as spent.
    """

    def __init__(self, cap: float, spent: float, patience: float = 600) -> None:
        self._cap, self._spent, self._patience = cap, spent, patience
        self._holds: dict[int | None, float] = {}
        self._tickets = itertools.count()
        self._queue = asyncio.Lock()
        self._settled = asyncio.Event()

    async def hold(self, usd: float) -> int:
        async with self._queue:
            while self._holds and self._spent + sum(self._holds.values()) + usd > self._cap:
                self._settled.clear()
                try:
                    await asyncio.wait_for(self._settled.wait(), self._patience)
                except TimeoutError:
                    await self.settle(*next(iter(self._holds.items())))
            if self._spent >= self._cap:
                raise BudgetSpent(f"stop.usd is reached: ${self._spent:.4g} of ${self._cap:g}.")
            ticket = next(self._tickets)
            self._holds[ticket] = usd
            return ticket

    async def settle(self, ticket: int | None, usd: float) -> None:
        self._holds.pop(ticket, None)
        self._spent += usd
        self._settled.set()


class Cap(Protocol):
    """A `Budget`, in this process or in an actor."""

    async def hold(self, usd: float) -> int: ...

    async def settle(self, ticket: int | None, usd: float) -> None: ...


class Meter:
    """Adds up all that one replica is billed for, also where the answer turns out to be useless."""

    def __init__(self, cap: Cap | None = None) -> None:
        self.used = Usage()
        self._cap = cap

    async def run(
        self, send: Callable[[], Awaitable[tuple[T, Usage]]], reserve: float = 0.0
    ) -> tuple[T, Usage]:
        """Send a request once the cap has room for `reserve` dollars, and count what it used."""

        async def metered() -> tuple[T, Usage]:
            ticket = await self._cap.hold(reserve) if self._cap and reserve else None
            usage = Usage()
            try:
                result, usage = await send()
                return result, usage
            finally:
                self.used += usage
                if self._cap and (reserve or usage.usd):
                    await self._cap.settle(ticket, usage.usd)

        # A request is billed even if its caller is cancelled, so one that costs is seen through.
        return await (asyncio.shield(metered()) if reserve else metered())
