"""The gate, the bundles and the ledger."""

import asyncio

import pytest

from odqs.core.errors import BudgetSpent
from odqs_workers.budget import Ledger
from odqs_workers.bundles import Bundles
from odqs_workers.limiter import Gate


async def test_gate_serves_the_oldest_episode_first_and_survives_a_cancelled_waiter():
    gate, served = Gate(1), []

    async def request(order):
        async with gate.entered(order):
            await asyncio.sleep(0)
            served.append(order)

    async with gate.entered(0):
        tasks = {order: asyncio.create_task(request(order)) for order in (7, 2, 1, 5)}
        await asyncio.sleep(0)
        tasks[1].cancel()
    await asyncio.wait(tasks.values())
    assert served == [2, 5, 7]


async def test_calls_of_one_key_travel_together():
    sent = []

    async def send(calls):
        sent.append(list(calls))
        return [call * 10 for call in calls]

    bundles = Bundles(send)
    results = await asyncio.gather(*(bundles.call(n % 2, n) for n in range(5)))
    assert results == [0, 10, 20, 30, 40]
    assert await bundles.call(0, 6) == 60
    assert sent == [[0, 2, 4], [1, 3], [6]]


async def test_ledger_holds_back_what_might_pass_the_cap():
    ledger = Ledger(cap=10, spent=3)
    first = await ledger.hold(5)
    second = asyncio.create_task(ledger.hold(5))
    await asyncio.sleep(0.01)
    assert not second.done()
    await ledger.settle(first, 2)
    await ledger.settle(await second, 5)
    with pytest.raises(BudgetSpent):
        await ledger.hold(0.1)
