"""Means with 95% intervals."""

from collections.abc import Sequence
from math import sqrt
from statistics import fmean, variance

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


def mean(
    values: Sequence[float], *, least: float, most: float, also: Sequence[Sequence[float]] = ()
) -> Estimate:
    """Student's interval, within the bounds that the values have.

    Each of `also` is a sample of another source of luck in the same mean. Their errors add up, with
    Satterthwaite's degrees of freedom.
    """
    centre, reach = fmean(values), most - least
    if len(values) > 1:
        errors = [(variance(s) / len(s), len(s) - 1) for s in (values, *also) if len(s) > 1]
        whole = sum(error for error, _ in errors)
        freedom = 1 / sum((error / whole) ** 2 / n for error, n in errors) if whole else 1
        reach = stdtrit(freedom, 0.975) * sqrt(whole)
    return Estimate(value=centre, low=max(least, centre - reach), high=min(most, centre + reach))
