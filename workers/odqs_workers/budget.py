"""What a run has spent on priced models, and the cap on it."""

import asyncio
import itertools

from odqs.core.errors import BudgetSpent


class Budget:
    """Caps spending. A request reserves its worst-case cost while it runs.

    When nothing is held, one request may start as long as any money is left. That lets a run use
    its whole budget, and is why it can pass the cap by at most one request.

    A hold whose caller died is never settled. After `patience` seconds in which nothing is, the
    oldest counts as spent.
    """

    def __init__(self, cap: float, spent: float, patience: float = 600) -> None:
        self._cap, self._spent, self._patience = cap, spent, patience
        self._holds: dict[int, float] = {}
        self._held = 0.0
        self._tickets = itertools.count()
        self._queue = asyncio.Lock()
        self._settled = asyncio.Event()

    async def hold(self, usd: float) -> int:
        async with self._queue:
            while self._holds and self._spent + self._held + usd > self._cap:
                self._settled.clear()
                try:
                    await asyncio.wait_for(self._settled.wait(), self._patience)
                except TimeoutError:
                    await self.settle(*next(iter(self._holds.items())))
            if self._spent >= self._cap:
                raise BudgetSpent(f"stop.usd is reached: ${self._spent:.4g} of ${self._cap:g}.")
            ticket = next(self._tickets)
            self._holds[ticket] = usd
            self._held += usd
            return ticket

    async def settle(self, ticket: int, usd: float) -> None:
        self._held -= self._holds.pop(ticket, 0.0)
        self._spent += usd
        self._settled.set()
