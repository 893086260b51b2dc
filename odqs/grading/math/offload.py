"""Keep the reading of long text off the event loop."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# Shorter text is read sooner than a thread can be handed the work.
_INLINE_CHARACTERS = 2_000


async def read(work: Callable[[], T], *texts: str) -> T:
    """Run `work`, in a thread if the texts that it reads are long."""
    if sum(map(len, texts)) <= _INLINE_CHARACTERS:
        return work()
    return await asyncio.to_thread(work)
