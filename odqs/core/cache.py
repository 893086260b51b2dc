"""A bounded cache of work that callers share, whether it is finished or still running."""

import asyncio
import concurrent.futures
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable
from typing import Any, Generic, TypeVar

T = TypeVar("T")
Future = TypeVar("Future", asyncio.Future[Any], concurrent.futures.Future[Any])


class Cache(Generic[T]):
    """Keeps the most recently used results. Work that failed is started again."""

    def __init__(self, size: int = 20_000) -> None:
        self._size = size
        self._futures: OrderedDict[Hashable, Any] = OrderedDict()

    async def get(self, key: Hashable, compute: Callable[[], Awaitable[T]]) -> T:
        """The result for `key`. A caller that is cancelled leaves the work to the others."""
        future: asyncio.Future[T] = self.future(key, lambda: asyncio.ensure_future(compute()))
        if not future.done():
            await asyncio.wait([future])
        return future.result()

    def future(self, key: Hashable, start: Callable[[], Future]) -> Future:
        """The future for `key`, which is shared and must not be cancelled."""
        future: Future | None = self._futures.pop(key, None)
        if future is None or (future.done() and (future.cancelled() or future.exception())):
            future = start()
        self._futures[key] = future
        if len(self._futures) > self._size:
            self._futures.popitem(last=False)
        return future
