"""What a turn's counts say about its candidates' true rates.

Candidates share a level, and their logits scatter around it by an unknown spread, which may be
zero. Judging them together is what discounts the luck of the best of n: one high count among
low ones is weighed against the chance that all are alike. A posterior does not depend on when
sampling stopped, so repeated looks need no correction of their own.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.special import betainc

Array: TypeAlias = NDArray[np.float64]

# The prior is broad on purpose: any level from hopeless to certain, and each spread as likely.
_LEVEL_SD = 3.0
_SPREADS = (0.5, 1.0, 2.0, 4.0)
_LOGIT_BOUND = 8.0
_SLICES = 20


class Count(NamedTuple):
    """`earned` is the sum of the grades of `samples` attempts. `cost` counts against the rate."""

    earned: float
    samples: int
    cost: float = 0.0

    @property
    def rate(self) -> float:
        return self.earned / self.samples


class _Grid(NamedTuple):
    rates: Array  # [logit]
    alike: Array  # [logit], the prior that all candidates share that one logit
    prior: Array  # [hypothesis], one for each level and spread
    scatter: Array  # [hypothesis, logit]


@cache
def _grid(points: int) -> _Grid:
    def bell(x: Array, centre: Array | float, sd: float) -> Array:
        density = np.exp(-0.5 * ((x - centre) / sd) ** 2)
        return np.asarray(density / density.sum(axis=-1, keepdims=True))

    logits = np.linspace(-_LOGIT_BOUND, _LOGIT_BOUND, points, dtype=np.float64)
    levels = np.linspace(-_LOGIT_BOUND, _LOGIT_BOUND, 25, dtype=np.float64)
    return _Grid(
        rates=1 / (1 + np.exp(-logits)),
        alike=bell(logits, 0.0, _LEVEL_SD),
        prior=np.tile(bell(levels, 0.0, _LEVEL_SD), len(_SPREADS)),
        scatter=np.concatenate([bell(logits, levels[:, None], sd) for sd in _SPREADS]),
    )


class Posterior:
    def __init__(self, counts: Sequence[Count]) -> None:
        earned, samples, costs = np.array(counts, dtype=np.float64).T[:, :, None]
        # The grid's step stays below the standard error of a logit.
        grid = _grid(16 * max(4, int(np.sqrt(samples.max()))) + 1)
        log = earned * np.log(grid.rates) + (samples - earned) * np.log1p(-grid.rates)
        likelihood = np.exp(log - log.max(axis=1, keepdims=True))

        joint = likelihood[:, None, :] * grid.scatter + 1e-300  # [candidate, hypothesis, logit]
        evidence = joint.sum(axis=2)
        apart = np.log(grid.prior) + np.log(evidence).sum(axis=0)
        alike = np.log(grid.alike) + np.log(likelihood + 1e-300).sum(axis=0)
        total = np.logaddexp.reduce(np.concatenate([apart, alike]))

        self._rates, self._costs = grid.rates, costs.ravel()
        self._each = joint / evidence[:, :, None]
        self._apart = np.exp(apart - total)
        self._alike = np.exp(alike - total)

    def beats(self, leader: int) -> list[float]:
        """For each candidate, the chance that the leader's true rate is higher, net of costs."""
        mine = self._each[leader]
        chances = np.zeros(len(self._each))
        for saving in set(savings := self._costs - self._costs[leader]):
            if saving:
                higher = mine @ (self._rates[:, None] + saving > self._rates)
            else:
                higher = 1 - mine.cumsum(axis=1) + mine / 2
            apart = self._each.reshape(len(chances), -1) @ (higher * self._apart[:, None]).ravel()
            # Among candidates that are all alike, the cheaper one wins.
            np.copyto(chances, apart + (saving > 0) * self._alike.sum(), where=savings == saving)
        return list(map(float, chances.clip(0, 1)))

    def pass_at(self, candidate: int, k: int) -> float:
        """A candidate's expected Pass@k, which its having won does not inflate."""
        return min(1.0, float(self._density(candidate) @ (1 - (1 - self._rates) ** k)))

    def belief(self, candidate: int) -> tuple[float, ...]:
        return belief_of(self._rates, self._density(candidate))

    def _density(self, candidate: int) -> Array:
        return np.asarray(self._apart @ self._each[candidate] + self._alike)


def belief_of(rates: Array, weights: Array | None = None) -> tuple[float, ...]:
    """A distribution of rates in a few equally likely values: the mean of each slice of it."""
    order = rates.argsort(axis=None)
    mass = np.ones(rates.size) if weights is None else weights.ravel()[order]
    below, earned = (np.append(0, x.cumsum()) for x in (mass, mass * rates.ravel()[order]))
    edges = np.linspace(0, below[-1], _SLICES + 1)
    means = np.diff(np.interp(edges, below, earned)) / edges[1]
    return tuple(float(f"{mean:.4g}") for mean in means.clip(0, 1))


def chance_above(belief: Sequence[float], rate: float) -> float:
    """The chance that a true rate is above this one, by a belief that `belief_of` gave."""
    middles = (np.arange(len(belief)) + 0.5) / len(belief)
    return 1 - float(np.interp(rate, belief, middles, left=0, right=1))


def chance_above_count(belief: Sequence[float], count: Count) -> float:
    """As `chance_above`, for a rate that was itself sampled, with `count.cost` added to it."""
    rates = (np.array(belief) - count.cost).clip(0, 1)
    return float(betainc(count.earned + 0.5, count.samples - count.earned + 0.5, rates).mean())
