"""Running means whose intervals are over tasks, since a task's turns and plays are alike."""

from math import sqrt
from typing import Self

from scipy.special import ndtri, stdtrit

from odqs.core.seeds import stable_hash
from odqs.core.statistics import Estimate, share
from odqs_pipelines.results.merging import Mergeable

# After this many tasks, new ones are pooled in as many groups again. Groups of whole tasks are
# still independent, so the interval holds and memory stops growing.
GROUPS = 512


class Ratio(Mergeable):
    """A total over a count, each summed by task."""

    def __init__(self) -> None:
        self._groups: dict[str | int, list[float]] = {}
        self.count: float = 0

    def add(self, task: str, total: float, count: float = 1) -> None:
        if count:
            self._add(task, total, count)

    def merge(self, other: Self) -> None:
        for group, sums in other._groups.items():
            self._add(group, *sums)

    def _add(self, group: str | int, total: float, count: float) -> None:
        """`group` is a task, or the number of a pool, which is the same in every part of a run."""
        if isinstance(group, str) and group not in self._groups and len(self._groups) >= GROUPS:
            group = stable_hash(group) % GROUPS
        sums = self._groups.setdefault(group, [0.0, 0.0])
        sums[0] += total
        sums[1] += count
        self.count += count

    @property
    def tasks(self) -> int:
        """The number of tasks: exact up to GROUPS, and a lower bound from there."""
        return len(self._groups)

    def mean(self, least: float = 0.0, most: float = 1.0) -> Estimate:
        """Student's interval with a cluster-robust error, within the values' bounds."""
        value, variance = self._moments()
        reach = self._t() * sqrt(variance) if self.tasks > 1 else most - least
        return Estimate(value=value, low=max(least, value - reach), high=min(most, value + reach))

    def share(self) -> Estimate:
        """Clopper and Pearson's interval, on as many independent trials as the data is worth.

        Unlike Student's, it does not shrink to a point when nothing was seen.
        """
        value, variance = self._moments()
        trials: float = self.tasks
        if self.tasks > 1 and variance > 1e-18:
            worth = min(self.count, value * (1 - value) / variance)
            trials = worth * (ndtri(0.975) / self._t()) ** 2
        return share(value * trials, trials)

    def _moments(self) -> tuple[float, float]:
        """The ratio, and its variance."""
        groups = self._groups.values()
        value = sum(total for total, _ in groups) / self.count
        squares = sum((total - value * count) ** 2 for total, count in groups)
        return value, squares / self.count**2 * self.tasks / max(1, self.tasks - 1)

    def _t(self) -> float:
        return float(stdtrit(self.tasks - 1, 0.975))
