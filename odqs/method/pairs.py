"""From a scored turn to preference pairs, and the reason for each one that is not written."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from odqs.core.records import Candidate, Episode, Score, Turn
from odqs.recipe import PairRules

# Margins are differences of floats: 0.3 - 0.2 must count as 0.1.
_ROUNDING = 1e-9
# Below this, answering at once beat the questions only because none of them helped.
_GOOD_ANSWER = 0.5


@dataclass(frozen=True)
class Pair:
    """`turn` indexes the episode's turns."""

    turn: int
    chosen: Candidate
    rejected: Candidate
    baseline: float
    score_chosen: float
    score_rejected: float
    confidence: float


@dataclass
class Pairing:
    """Pairs a run's episodes in turn. `lost` counts the comparisons that gave none, by reason."""

    rules: PairRules
    lost: Counter[str] = field(default_factory=Counter)
    _written: Counter[str] = field(default_factory=Counter)

    def value(self, score: Score) -> float:
        """The score, at `pairs.k` where that is set, less the cost of asking."""
        return (score.pass_at(self.rules.k) if self.rules.k else score.value) - score.cost

    def pairs(self, episode: Episode) -> list[Pair]:
        pairs = [p for i, turn in enumerate(episode.turns) for p in self._of_turn(i, turn)]
        if self.rules.max_per_task is None:
            return pairs
        room = self.rules.max_per_task - self._written[episode.task_id]
        kept = sorted(pairs, key=lambda p: p.score_rejected - p.score_chosen)[:room]
        self._written[episode.task_id] += len(kept)
        self.lost["over_task_cap"] += len(pairs) - len(kept)
        return sorted(kept, key=lambda p: p.turn)

    def rivals(self, turn: Turn) -> list[tuple[Candidate, Score]]:
        """What the best is compared with. A peer's question is none: the student never asked it."""
        rivals = [
            (candidate, candidate.score)
            for index, candidate in enumerate(turn.candidates)
            if candidate.score and index != turn.best and candidate.origin != "peer"
        ]
        if self.rules.rule == "best_vs_worst":
            return sorted(rivals, key=lambda r: (r[1].rate - r[1].cost, -(r[1].confidence or 0)))[
                :1
            ]
        return rivals

    def _of_turn(self, index: int, turn: Turn) -> Iterator[Pair]:
        if turn.best is None:
            return
        chosen = turn.candidates[turn.best]
        assert chosen.score
        for rejected, score in self.rivals(turn):
            pair = Pair(
                turn=index,
                chosen=chosen,
                rejected=rejected,
                baseline=self.value(turn.baseline),
                score_chosen=self.value(chosen.score),
                score_rejected=self.value(score),
                confidence=score.confidence or 0.0,
            )
            tied = (score.rate, score.cost) == (chosen.score.rate, chosen.score.cost)
            if reason := "tie" if tied else self._objection(pair):
                self.lost[reason] += 1
            else:
                yield pair

    def _objection(self, pair: Pair) -> str | None:
        if pair.chosen.answers:
            if pair.score_chosen < _GOOD_ANSWER:
                return "poor_answer"
        elif self.rules.must_beat_baseline and pair.score_chosen <= pair.baseline:
            return "no_gain"
        if pair.score_chosen - pair.score_rejected < self.rules.min_margin - _ROUNDING:
            return "small_margin"
        if pair.confidence < self.rules.min_confidence:
            return "low_confidence"
        return None
