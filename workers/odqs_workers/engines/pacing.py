"""Find a server's rate limit from its refusals, and space requests out to match it.

The `x-ratelimit-*` headers are not read. Some providers send none, others count by the day in
them, and none can say what other jobs with the same key will use.
"""

import asyncio
import math

# A refusal lengthens the gap between requests, and each answer shortens it a little. The two
# balance where about one request in twelve is refused, so a stray refusal costs next to nothing.
_SLOWER, _FASTER = 1.5, 0.965
# A burst is refused many times before any slowing can help, so its effect is limited.
_MOST_SLOWER = 4
_SHORTEST_GAP, _LONGEST_GAP = 0.005, 15.0
# Answers are rare at a long gap, so the gap also halves with this many seconds of them.
_HALF_LIFE = 30.0


class Pacer:
    """One replica's pace. `least_gap` is the seconds between requests that a recipe demands."""

    def __init__(self, least_gap: float) -> None:
        self._least_gap, self._gap = least_gap, 0.0
        self._sent_at = self._paused_until = -math.inf
        self._queue = asyncio.Lock()

    async def wait(self) -> float:
        """Wait until the next request may be sent, and return the gap that is in force."""
        async with self._queue:
            while (left := self._next_slot() - _now()) > 0:
                await asyncio.sleep(left)
            self._sent_at = _now()
            return self._gap

    def answered(self) -> None:
        self._gap *= _FASTER * 0.5 ** (self._gap / _HALF_LIFE)

    def throttled(self, gap_then: float) -> None:
        """`gap_then` is what `wait` returned for the request that was refused."""
        most = min(max(gap_then, _SHORTEST_GAP) * _MOST_SLOWER, _LONGEST_GAP)
        self._gap = max(self._gap, min(max(self._gap, _SHORTEST_GAP) * _SLOWER, most))

    def pause(self, seconds: float) -> None:
        self._paused_until = max(self._paused_until, _now() + seconds)

    def _next_slot(self) -> float:
        return max(self._sent_at + max(self._gap, self._least_gap), self._paused_until)


def _now() -> float:
    return asyncio.get_running_loop().time()
