"""The limiter and the budget."""

import asyncio

import pytest

from odqs.core.errors import BudgetSpent
from odqs_workers.budget import Budget
from odqs_workers.serving import PriorityLimiter


async def test_limiter_serves_the_oldest_episode_first_and_survives_a_cancelled_waiter():
    limiter, served = PriorityLimiter(1), []

    async def request(order):
        async with limiter.entered(order):
            await asyncio.sleep(0)
            served.append(order)

    async with limiter.entered(0):
        tasks = {order: asyncio.create_task(request(order)) for order in (7, 2, 1, 5)}
        await asyncio.sleep(0)
        tasks[1].cancel()
    await asyncio.wait(tasks.values())
    assert served == [2, 5, 7]


async def test_budget_holds_back_what_might_pass_the_cap():
    budget = Budget(cap=10, spent=3)
    first = await budget.hold(5)
    second = asyncio.create_task(budget.hold(5))
    await asyncio.sleep(0.01)
    assert not second.done()
    await budget.settle(first, 2)
    await budget.settle(await second, 5)
    with pytest.raises(BudgetSpent):
        await budget.hold(0.1)
