"""Keep the reading of long text off the event loop."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# Text within these lengths is read in about the time that a hand-over to a thread takes. A model's
# text may be nothing but numbers, which are the costly part; a task is prose, and is read once.
_INLINE_OUTPUT = 200
_INLINE_TASK = 2_000


async def read(work: Callable[[], T], output: str, *task: str) -> T:
    """Run `work`, in a thread if the model's `output` or the `task` that it reads is long."""
    if len(output) <= _INLINE_OUTPUT and sum(map(len, task)) <= _INLINE_TASK:
        return work()
    return await asyncio.to_thread(work)
