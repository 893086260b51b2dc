"""Batch concurrent calls into one message, since each message between actors costs CPU."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Sequence
from typing import Generic, TypeVar

Call = TypeVar("Call")
Result = TypeVar("Result")


class Bundles(Generic[Call, Result]):
    """Bundles the calls of one key that arrive before the event loop next comes round.

    A bundle is as slow as its slowest call, and fails or is cancelled as one. So a key must stand
    for calls that are awaited together anyway, such as those of one step of one episode.
    """

    def __init__(self, send: Callable[[Sequence[Call]], Awaitable[Sequence[Result]]]) -> None:
        self._send = send
        self._open: dict[Hashable, tuple[list[Call], asyncio.Task[Sequence[Result]]]] = {}

    async def call(self, key: Hashable, call: Call) -> Result:
        if key not in self._open:
            self._open[key] = [], asyncio.create_task(self._close(key))
        calls, sent = self._open[key]
        calls.append(call)
        place = len(calls) - 1
        try:
            return (await sent)[place]
        finally:
            # A bundle that is cancelled before it leaves would otherwise stay open.
            if key in self._open and self._open[key][1] is sent:
                del self._open[key]

    async def _close(self, key: Hashable) -> Sequence[Result]:
        calls, _ = self._open.pop(key)
        return await self._send(calls)
