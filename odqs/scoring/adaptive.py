"""Which candidates are worth another round of attempts."""

from collections.abc import Sequence
from functools import lru_cache
from math import sqrt

from odqs.scoring.posterior import Count, Posterior

# The confidence at which a candidate is known to trail the leader.
SETTLED = 0.95
# How far, in standard deviations, the remaining attempts are allowed to go the leader's way
# before a comparison is given up. More finds more pairs, and spends more attempts on each.
HOPE = 0.5


def leader(counts: Sequence[Count]) -> int:
    return max(
        range(len(counts)), key=lambda i: (counts[i].rate - counts[i].cost, counts[i].samples)
    )


def unsettled(counts: Sequence[Count], *, budget: int, k: int) -> list[int]:
    """The candidates whose place behind the leader is open, and might close within `budget`."""
    # Order does not matter, and the same few counts come up again and again.
    places = sorted(range(len(counts)), key=counts.__getitem__)
    wanted = _unsettled(tuple(counts[i] for i in places), budget, k)
    return sorted(places[i] for i in wanted)


@lru_cache(maxsize=20_000)
def _unsettled(counts: tuple[Count, ...], budget: int, k: int) -> list[int]:
    best = leader(counts)
    now = Posterior(counts).beats(best)
    optimistic = [_projected(c, budget, HOPE if i == best else -HOPE) for i, c in enumerate(counts)]
    at_best = Posterior(optimistic).beats(best)

    wanted = set()
    for i, count in enumerate(counts):
        if i == best:
            continue
        if now[i] < SETTLED <= at_best[i]:
            wanted |= {i, best}
        elif now[i] >= SETTLED and count.samples - count.earned < k:
            # With fewer than k misses Pass@k reads 1, which would hide the margin.
            wanted.add(i)
    return [i for i in wanted if counts[i].samples < budget]


def _projected(count: Count, budget: int, deviations: float) -> Count:
    """The count at the end of the budget, if the rest ran that far from its Jeffreys mean."""
    mean = (count.earned + 0.5) / (count.samples + 1)
    rate = mean + deviations * sqrt(mean * (1 - mean) / (count.samples + 2))
    earned = count.earned + (budget - count.samples) * min(1.0, max(0.0, rate))
    return Count(earned, budget, count.cost)
