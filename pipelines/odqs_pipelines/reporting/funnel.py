"""From tasks to pairs. At each stage, what is kept and each loss add up to what came in."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from odqs.core.records import Episode
from odqs_pipelines.results.advice import meaning
from odqs_pipelines.results.merging import Mergeable
from odqs_pipelines.results.summary import Summary


@dataclass(frozen=True)
class Stage:
    counted: str
    outcome: str
    kept: int
    losses: list[tuple[str, int]]

    @property
    def total(self) -> int:
        return self.kept + sum(count for _, count in self.losses)


class Funnel(Mergeable):
    def __init__(self) -> None:
        self._dropped: Counter[str] = Counter()

    def add(self, episode: Episode) -> None:
        # Summary.flags would count a candidate once a flag, and also those that were kept.
        for turn in episode.turns:
            self._dropped.update(c.flags[-1] for c in turn.candidates if c.flags and not c.score)

    def stages(self, summary: Summary) -> list[Stage]:
        # An error's text may name an address or a path, so failures are only counted.
        unplayed = {"failed": summary.failed, "not yet played": summary.pending}
        unranked = {"fewer than two scored candidates": summary.turns - summary.ranked_turns}
        return [
            Stage("tasks", "played", summary.done, _losses({**summary.why_skipped, **unplayed})),
            Stage("candidates", "scored", summary.scored, _losses(self._dropped)),
            Stage("turns", "ranked", summary.ranked_turns, _losses(unranked)),
            Stage("comparisons", "written as pairs", summary.pairs, _losses(summary.why_no_pair)),
        ]


def _losses(counts: Mapping[str, int]) -> list[tuple[str, int]]:
    ordered = sorted(counts.items(), key=lambda item: (-item[1], item[0]))
    return [(meaning(reason), count) for reason, count in ordered if count]
