"""The loop that keeps a bounded number of items in flight. It needs no Ray."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

from odqs.core.engine import Slot
from odqs.core.errors import OdqsError

Item = TypeVar("Item")
Result = TypeVar("Result")

_GOLDEN_RATIO = (1 + 5**0.5) / 2


@dataclass(frozen=True)
class Failed:
    """The outcome of an item that raised an error. The other items go on."""

    error: str


async def outcome_of(work: Awaitable[Result]) -> Result | Failed:
    """Await `work`, and return an error as `Failed`. Only an `OdqsError` ends the job."""
    try:
        return await work
    except OdqsError:
        raise
    except Exception as error:
        return Failed(f"{type(error).__name__}: {error}")


async def map_in_slots(
    function: Callable[[Item, Slot], Awaitable[Result]],
    items: Iterable[Item],
    slots: int,
    record: Callable[[Item, Result], object],
    *,
    admit: Callable[[int], bool] = lambda in_flight: True,
    until: Callable[[], bool] = lambda: False,
    sequel: Callable[[Item, Result], Item | None] = lambda item, result: None,
) -> None:
    """Start an item whenever a slot is free and `admit` allows it, and record each result.

    It returns when nothing is in flight, or as soon as `until` holds. However it ends, results
    that have arrived are recorded, and the other items are cancelled. A result that has a `sequel`
    is not recorded: that item takes the slot over.
    """

    async def to_the_end(item: Item, slot: Slot) -> Result:
        while following := sequel(item, result := await function(item, slot)):
            item = following
        return result

    # Replicas hold blocks of slots. In this order, any first few are spread evenly over them.
    free = deque(sorted(range(slots), key=lambda number: number * _GOLDEN_RATIO % 1))
    waiting = enumerate(items)
    running: dict[asyncio.Future[Result], tuple[Item, int]] = {}
    finished: asyncio.Queue[asyncio.Future[Result]] = asyncio.Queue()
    try:
        while not until():
            while free and admit(len(running)) and (entry := next(waiting, None)):
                order, item = entry
                started = asyncio.ensure_future(to_the_end(item, Slot(free[0], order)))
                started.add_done_callback(finished.put_nowait)
                running[started] = item, free.popleft()
            if not running:
                return
            try:
                async with asyncio.timeout(1):  # `admit` may change its mind
                    job = await finished.get()
            except TimeoutError:
                continue
            item, number = running.pop(job)
            free.append(number)
            record(item, job.result())
    finally:
        arrived = [job for job in running if not job.cancel() and not job.exception()]
        for job in arrived:
            record(running[job][0], job.result())
