"""An environment's own figures, pooled over a run."""

import math
from collections import defaultdict

from odqs.intervals import Estimate
from odqs.records import Episode
from odqs_pipelines.reporting.ratio import Ratio


class Outcomes:
    def __init__(self) -> None:
        self._ratios: defaultdict[str, Ratio] = defaultdict(Ratio)
        self._not_shares: set[str] = set()

    def add(self, episode: Episode) -> None:
        for label, figure in episode.figures.items():
            self._ratios[label].add(episode.family, figure.total, figure.count)
            if not 0 <= figure.total <= figure.count:
                self._not_shares.add(label)

    def estimates(self) -> dict[str, Estimate]:
        return {
            label: ratio.mean(0, math.inf) if label in self._not_shares else ratio.share()
            for label, ratio in self._ratios.items()
            if ratio.count and (ratio.tasks > 1 or label not in self._not_shares)
        }
