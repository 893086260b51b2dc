"""A whole run's pairs, time and cost, from the episodes that are in."""

from dataclasses import dataclass
from math import inf, sqrt

from pydantic import BaseModel
from scipy.special import gammaincinv

from odqs.core.statistics import Estimate

# Each end of an interval is passed this often at most.
_TAIL = 0.05


class Forecast(BaseModel, frozen=True):
    """The whole run's, what is played included. Pairs and dollars hold nine times in ten."""

    pairs: Estimate
    seconds: Estimate
    usd: Estimate


@dataclass
class Amounts:
    """What is known of a sample of amounts, none of which is negative."""

    count: int = 0
    total: float = 0.0
    squares: float = 0.0
    least: float = inf
    most: float = 0.0

    def add(self, amount: float) -> None:
        self.count, self.total = self.count + 1, self.total + amount
        self.squares += amount**2
        self.least, self.most = min(self.least, amount), max(self.most, amount)

    def total_of(self, count: int, *, possible: float = 0.0) -> Estimate:
        """The total of so many, these among them. `possible` may come, though it has not yet.

        A small sample of a skewed amount tends to miss its large values. So each end of the
        interval takes in one more amount at its own extreme, as Clopper and Pearson's does.
        """
        rest = max(0, count - self.count)
        return Estimate(
            value=self.total + rest * self.total / self.count,
            low=self.total + self._of_the_rest(rest, self.least, _TAIL),
            high=self.total + self._of_the_rest(rest, max(self.most, possible), 1 - _TAIL),
        )

    def _of_the_rest(self, rest: int, extreme: float, quantile: float) -> float:
        n = self.count + 1
        mean = (self.total + extreme) / n
        variance = max(0.0, (self.squares + extreme**2) / n - mean**2) * rest * (rest + n) / (n - 1)
        if not variance:
            return rest * mean
        scale = variance / (rest * mean)
        return float(scale * gammaincinv(rest * mean / scale, quantile))


@dataclass
class Forecaster:
    """`most_pairs` is what one turn can give. `spent` also covers episodes that never came in."""

    most_pairs: int
    stop_pairs: int | None
    pairs: Amounts
    tokens: Amounts
    usd: Amounts
    spent: float = 0.0

    def forecast(self, episodes: int, seconds: float, busy_seconds: float, tokens: int) -> Forecast:
        """For so many `episodes`. `tokens` took `seconds`, and kept all slots for `busy_seconds`.

        If the engines set the pace, more episodes at once are no faster. If the wait for each
        request does, time shrinks to `busy_seconds`. A sample that fills the slots shows which.
        """
        pairs = self.pairs.total_of(episodes, possible=self.most_pairs)
        # Where `stop.pairs` ends the run, the fewer pairs a task gives, the more tasks are played.
        target = max(self.stop_pairs or inf, self.pairs.total)
        played = [min(1.0, target / n) if n else 1.0 for n in (pairs.value, pairs.high, pairs.low)]
        paces = (sqrt(seconds * busy_seconds), busy_seconds, seconds)
        timed = [share * pace / max(1, tokens) for share, pace in zip(played, paces, strict=True)]
        return Forecast(
            pairs=Estimate(**{end: min(target, n) for end, n in pairs}),
            seconds=_scaled(self.tokens.total_of(episodes), timed, least=seconds),
            usd=_scaled(self.usd.total_of(episodes), played, least=self.spent),
        )


def _scaled(estimate: Estimate, factors: list[float], *, least: float) -> Estimate:
    """`factors` are for the value, the low end and the high end."""
    ends = zip(estimate, factors, strict=True)
    return Estimate(**{end: max(least, n * factor) for (end, n), factor in ends})
