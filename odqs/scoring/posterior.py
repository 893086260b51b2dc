"""The posterior over a turn's true rates: how sure their order is, and whether to sample on.

A posterior is a set of joint draws, which `replies.py` or `states.py` makes from the grades. It
does not depend on when sampling stopped, so repeated looks need no correction of their own.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri

Array: TypeAlias = NDArray[np.float64]

DRAWS = 1000
# The confidence that a pair needs by default.
SETTLED = 0.95
# A comparison is given up when its chance to be settled falls below this.
_LEAST_POWER = 0.3
_ROUNDING = 1e-12
_SLICES = 20


def may_settle(confidence: float, spent: float) -> bool:
    """Whether a comparison that has used this share of its budget is worth sampling further."""
    if spent >= 1:
        return False
    # The predictive power of a sequential trial, with `spent` as its information fraction.
    surplus = ndtri(confidence) - ndtri(SETTLED) * spent**0.5
    return bool(ndtr(surplus / (1 - spent) ** 0.5) >= _LEAST_POWER)


@dataclass(frozen=True)
class Posterior:
    """`values` has the draws of each candidate's true rate, less its cost, by candidate and draw.

    Rates that are known exactly have a single draw. `leader` is the best candidate as measured.
    """

    values: Array
    leader: int

    @classmethod
    def of(
        cls, measured: Sequence[float], draws: Array, costs: Sequence[float], order: Sequence[int]
    ) -> "Posterior":
        """Of candidates that were measured as equal, the first in `order` leads."""
        leader = max(order, key=lambda i: round(measured[i] - costs[i], 12))
        return cls(draws - np.array(costs)[:, None], leader)

    def lead(self, rival: int) -> Array:
        """By draw, how far the leader is ahead of a rival."""
        return np.asarray(self.values[self.leader] - self.values[rival])

    def confidence(self, rival: int) -> float:
        """The chance that the leader is truly better than a rival."""
        return chance_of_lead(self.lead(rival))


def chance_of_lead(leads: Array) -> float:
    """The chance that a lead is positive. An estimate from several draws is never 0 or 1."""
    wins = int(np.count_nonzero(leads > _ROUNDING))
    return float(wins) if len(leads) == 1 else (wins + 0.5) / (len(leads) + 1)


def belief_of(rates: Array, weights: Array | None = None) -> tuple[float, ...]:
    """A distribution of rates in a few equally likely values: the mean of each slice of it."""
    order = rates.argsort()
    mass = np.ones(rates.size) if weights is None else weights[order]
    below, earned = (np.append(0, x.cumsum()) for x in (mass, mass * rates[order]))
    edges = np.linspace(0, below[-1], _SLICES + 1)
    means = np.diff(np.interp(edges, below, earned)) / edges[1]
    return tuple(float(f"{mean:.4g}") for mean in means.clip(0, 1))
