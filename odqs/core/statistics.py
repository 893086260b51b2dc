"""Estimates with 95% intervals. Turns and plays of one task are alike, so errors are over tasks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from statistics import fmean, variance
from typing import TypeAlias

import numpy as np
from pydantic import BaseModel
from scipy.special import betaincinv, ndtri, stdtrit

from odqs.core.records import Figure

# A student's figures, by training seed and then by task.
BySeed: TypeAlias = Sequence[Sequence[Figure]]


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
        reach = stdtrit(freedom, 0.975) * math.sqrt(whole)
    return Estimate(value=centre, low=max(least, centre - reach), high=min(most, centre + reach))


@dataclass(frozen=True)
class Ratio:
    """A total over a count, from the six sums over tasks that its interval needs.

    With `t` and `c` for a task's own total and count, these are the number of tasks whose `c` is
    not zero, and the sums of `t`, `c`, `t * t`, `t * c` and `c * c`. One query can give them all.
    """

    tasks: int = 0
    total: float = 0.0
    count: float = 0.0
    total_squares: float = 0.0
    products: float = 0.0
    count_squares: float = 0.0

    @property
    def value(self) -> float:
        return self.total / self.count

    def mean(self, least: float = 0.0, most: float = 1.0) -> Estimate:
        """Student's interval with a cluster-robust error, within the values' bounds."""
        value = self.value
        reach = self._t() * math.sqrt(self._variance()) if self.tasks > 1 else most - least
        return Estimate(value=value, low=max(least, value - reach), high=min(most, value + reach))

    def share(self) -> Estimate:
        """Clopper and Pearson's interval, on as many independent trials as the data is worth.

        Unlike Student's, it does not shrink to a point when nothing was seen.
        """
        trials: float = self.tasks
        if self.tasks > 1 and (error := self._variance()):
            worth = min(self.count, self.value * (1 - self.value) / error)
            trials = worth * (ndtri(0.975) / self._t()) ** 2
        return share(self.value * trials, trials)

    def _variance(self) -> float:
        value = self.value
        residuals = self.total_squares - 2 * value * self.products + value**2 * self.count_squares
        if residuals <= 1e-10 * self.total_squares:  # Only rounding is left.
            return 0.0
        return residuals / self.count**2 * self.tasks / (self.tasks - 1)

    def _t(self) -> float:
        return float(stdtrit(self.tasks - 1, 0.975))


def over_seeds(ours: BySeed, less: BySeed | None = None) -> Estimate:
    """A student's ratio or, with `less`, its lead over another's, paired by task.

    Every seed has a figure for the same tasks, in one order, and at least one that counts. The
    interval covers both tasks and seeds.
    """
    sides = [ours] if less is None else [ours, less]
    linearized = [np.array(list(map(_linearized, side))) for side in sides]
    by_task = [side.mean(axis=0) for side in linearized]
    values = (by_task[0] if less is None else by_task[0] - by_task[1]).tolist()
    by_seed = [side.mean(axis=1).tolist() for side in linearized]

    every = [figure for seed in chain(*sides) for figure in seed]
    if all(figure.is_share for figure in every):
        are_counts = all(figure.total % 1 == 0 for figure in every)
        return _mean_share(values, by_seed, 0.0 if less is None else -1.0, are_counts)
    # JSON has no infinity, which is what one task would give.
    most = math.inf if len(values) > 1 else 2 * abs(values[0])
    signed = less is not None or any(figure.total < 0 for figure in every)
    return mean(values, least=-most if signed else 0.0, most=most, also=by_seed)


def _linearized(figures: Sequence[Figure]) -> list[float]:
    """A value for each task, whose mean is the pooled ratio and whose scatter is its error."""
    counts = sum(figure.count for figure in figures)
    ratio = sum(figure.total for figure in figures) / counts
    return [ratio + (f.total - ratio * f.count) * len(figures) / counts for f in figures]


def _mean_share(
    values: Sequence[float], by_seed: Sequence[Sequence[float]], least: float, are_counts: bool
) -> Estimate:
    found = mean(values, least=least, most=1.0, also=by_seed)
    if not math.isclose(value := min(values), max(values), abs_tol=1e-12):
        if not are_counts:
            return found
        # Student's interval is too narrow for rare hits, unless a task is added at each bound.
        padded = mean([least, *values, 1.0], least=least, most=1.0, also=by_seed)
        return Estimate(value=found.value, low=padded.low, high=padded.high)
    # Student's interval would shrink to a point, yet this share of tasks could differ unseen.
    unseen = share(0, len(values)).high
    low, high = value - unseen * (value - least), value + unseen * (1 - value)
    if len(values) > 1:
        low, high = min(low, found.low), max(high, found.high)
    return Estimate(value=value, low=low, high=high)
