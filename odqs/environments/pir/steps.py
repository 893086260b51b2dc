"""Reasoning as steps, which are its sentences and lines. An ask goes between two of them."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from statistics import fmean

from odqs.core.engine import Entropy

# The stop of a list's number, as in "2. Add them", ends no step.
_BREAK = re.compile(r"(?:(?<!^\d)(?<!^\d\d)[.!?](?=\s)|[。\n])\s*", re.MULTILINE)
# The mean of fewer tokens says how a heading or a bullet was worded, not that the model guessed.
_FEWEST_TOKENS = 3


def starts(reasoning: str) -> list[int]:
    return [0, *(gap.end() for gap in _BREAK.finditer(reasoning) if gap.end() < len(reasoning))]


def most_doubtful(reasoning: str, entropies: Sequence[Entropy], *, latest: int) -> int:
    """Where the step of highest mean entropy starts, among those that start by `latest`."""
    begins = starts(reasoning)
    steps: dict[int, list[float]] = defaultdict(list)
    for at, nats in entropies:
        # A token's leading space still lies in the step before it.
        at += reasoning[at : at + 1] == " "
        steps[begins[bisect_right(begins, at) - 1]].append(nats)
    allowed = [at for at, step in steps.items() if at <= latest and len(step) >= _FEWEST_TOKENS]
    return max(allowed, key=lambda at: fmean(steps[at]), default=0)


async def end_before(reasoning: str, leaks: Callable[[str], Awaitable[bool]]) -> int:
    """The end of the longest run of whole steps, from the first, of which `leaks` is false."""
    if not await leaks(reasoning):
        return len(reasoning)
    ends = starts(reasoning)
    clean, leaking = 0, len(ends)
    # By halves, since each check may run the text's code in the sandbox.
    while leaking - clean > 1:
        middle = (clean + leaking) // 2
        if await leaks(reasoning[: ends[middle]]):
            leaking = middle
        else:
            clean = middle
    return ends[clean]
