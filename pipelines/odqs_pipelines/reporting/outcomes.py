"""An environment's own figures, pooled over a run."""

import math
from collections import Counter, defaultdict

from odqs.core.records import Episode
from odqs.core.statistics import Estimate
from odqs_pipelines.reporting.ratio import Ratio
from odqs_pipelines.results.merging import Mergeable
from odqs_pipelines.results.quality import Basis


class Outcomes(Mergeable):
    def __init__(self) -> None:
        self._ratios: defaultdict[str, Ratio] = defaultdict(Ratio)
        self._not_shares: set[str] = set()
        self._signed: set[str] = set()
        self._episodes: Counter[str] = Counter()

    def add(self, episode: Episode) -> None:
        for label, figure in episode.figures.items():
            self._ratios[label].add(episode.family, figure.total, figure.count)
            self._episodes[label] += bool(figure.count)
            if figure.total < 0:
                self._signed.add(label)
            if not figure.is_share:
                self._not_shares.add(label)

    def estimates(self) -> dict[str, Estimate]:
        return {
            label: self._estimate(label)
            for label, ratio in self._ratios.items()
            if ratio.count and (ratio.tasks > 1 or label not in self._not_shares)
        }

    def bases(self) -> dict[str, Basis]:
        return {
            label: Basis(count=self._episodes[label], counted="episodes", tasks=ratio.tasks)
            for label, ratio in self._ratios.items()
        }

    def _estimate(self, label: str) -> Estimate:
        if label not in self._not_shares:
            return self._ratios[label].share()
        return self._ratios[label].mean(-math.inf if label in self._signed else 0, math.inf)
