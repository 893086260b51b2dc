"""Finding a provider's rate limit. Most of these run on a clock that skips its waits."""

import asyncio
import math
import random
import selectors
import time
from collections import deque

import pytest

from odqs.core.concurrency import together
from odqs_workers.engines.pacing import Pacer
from tests.servers import error
from tests.workers.test_openai import FIVE, engine_for

MINUTES = 10


class SkippingLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self.now = 0.0
        selector = selectors.SelectSelector()
        selector.select = self._skip
        super().__init__(selector)

    def _skip(self, seconds):
        self.now += seconds + 1e-6
        return []

    def time(self):
        return self.now


def bucket(a_minute, burst_seconds):
    """Each limiter gives the seconds until it has room, and takes the request if that is 0."""
    rate, size = a_minute / 60, max(1, a_minute / 60 * burst_seconds)
    level, then = size, 0.0

    def limiter(now):
        nonlocal level, then
        level, then = min(size, level + (now - then) * rate), now
        if level < 1:
            return (1 - level) / rate
        level -= 1
        return 0

    return limiter


def window(a_minute):
    taken = deque([-math.inf], maxlen=a_minute)

    def limiter(now):
        if len(taken) == a_minute and taken[0] + 60 > now:
            return taken[0] + 60 - now
        taken.append(now)
        return 0

    return limiter


def served_and_refused(limiter, *, tells_when, replicas=1):
    """64 callers for each replica. An answer takes 3 s, and a refusal a tenth of one."""
    counts = [0, 0]

    async def caller(pacer):
        while True:
            gap = await pacer.wait()
            wait = limiter(asyncio.get_running_loop().time())
            counts[bool(wait)] += 1
            await asyncio.sleep(0.1 if wait else 3)
            if wait:
                pacer.throttled(gap)
                pacer.pause(math.ceil(wait) if tells_when else 0)
            else:
                pacer.answered()

    async def job():
        pacers = [Pacer(0) for _ in range(replicas)]
        await asyncio.wait(
            [asyncio.create_task(caller(pacer)) for pacer in pacers * 64], timeout=60 * MINUTES
        )

    with asyncio.Runner(loop_factory=SkippingLoop) as runner:
        runner.run(job())
    return counts


@pytest.mark.parametrize("tells_when", [False, True])
@pytest.mark.parametrize("a_minute", [30, 500])
@pytest.mark.parametrize("kind", ["second", "minute", "window", "shared"])
def test_pace_settles_near_the_limit(kind, a_minute, tells_when):
    limiter = (
        window(a_minute) if kind == "window" else bucket(a_minute, 1 if kind == "second" else 60)
    )
    replicas = 2 if kind == "shared" else 1
    served, refused = served_and_refused(limiter, tells_when=tells_when, replicas=replicas)
    assert served >= 0.7 * a_minute * MINUTES
    # The first requests all go out before any answer is in.
    assert refused <= 64 * replicas + 0.3 * served


def test_stray_refusals_leave_the_pace_as_it_was():
    dice = random.Random(0)
    served, refused = served_and_refused(lambda now: dice.random() < 0.03, tells_when=False)
    assert refused > 100
    assert served >= 0.95 * 64 * 20 * MINUTES


async def test_engine_finds_the_limit_of_a_server_and_says_so_once(monkeypatch, caplog):
    monkeypatch.setattr("odqs_workers.engines.endpoint._LONGEST_PAUSE", 0)
    limiter, began = bucket(3000, burst_seconds=0.2), time.monotonic()

    def fault(number, body):
        return error(429, "slow down") if limiter(time.monotonic() - began) else None

    async with engine_for(fault) as (engine, server):
        await together(engine.sample(FIVE) for _ in range(100))
    # With no pacing and no pause between tries, there would be thousands.
    assert len(server.bodies) < 260
    assert caplog.text.count("limits the rate") == 1
