"""Means with 95% intervals."""

from collections.abc import Sequence
from math import sqrt
from statistics import fmean, stdev

from pydantic import BaseModel
from scipy.special import betaincinv, stdtrit


class Estimate(BaseModel, frozen=True):
    value: float
    low: float
    high: float


def share(hits: float, trials: float) -> Estimate:
    """Clopper and Pearson's interval, which holds for few trials too."""
    low = betaincinv(hits, trials - hits + 1, 0.025) if hits else 0.0
    high = betaincinv(hits + 1, trials - hits, 0.975) if hits < trials else 1.0
    return Estimate(value=hits / trials, low=low, high=high)


def mean(values: Sequence[float], *, least: float, most: float) -> Estimate:
    """Student's interval, within the bounds that the values have."""
    centre, n = fmean(values), len(values)
    reach = stdtrit(n - 1, 0.975) * stdev(values) / sqrt(n) if n > 1 else most - least
    return Estimate(value=centre, low=max(least, centre - reach), high=min(most, centre + reach))
