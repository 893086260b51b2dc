"""From a scored turn to preference pairs, and the reason for each one that is not written."""

import math
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from odqs.core.records import Candidate, Episode, Score, Turn
from odqs.core.seeds import stable_hash
from odqs.recipe import PairRules

# Margins are differences of floats: 0.3 - 0.2 must count as 0.1.
_ROUNDING = 1e-9
# Below this, answering at once beat the questions only because none of them helped.
GOOD_ANSWER = 0.5


@dataclass(frozen=True)
class Pair:
    """`turn` indexes the episode's turns. `expected_margin` is None if format 1 stored them."""

    turn: int
    chosen: Candidate
    rejected: Candidate
    baseline: float
    score_chosen: float
    score_rejected: float
    confidence: float
    expected_margin: float | None
    covers_reply: bool


@dataclass
class Pairing:
    """Pairs a run's episodes in turn. `lost` counts the comparisons that gave none, by reason.

    A pair that prefers answering is kept only if its rank is below `answer_cutoff`.
    """

    rules: PairRules
    lost: Counter[str] = field(default_factory=Counter)
    answer_cutoff: float = math.inf
    _written: Counter[str] = field(default_factory=Counter)

    def value(self, score: Score) -> float:
        """The score, at `pairs.k` where that is set, less the cost of asking."""
        return (score.pass_at(self.rules.k) if self.rules.k else score.value) - score.cost

    def expected(self, score: Score) -> float | None:
        """What `value` is expected to be when it is measured afresh."""
        if not score.belief:
            return self.value(score) if score.samples is None else None
        return score.belief.pass_at(self.rules.k) - score.cost

    def pairs(self, episode: Episode) -> list[Pair]:
        pairs = self._capped_by_task(episode)
        kept = [p for i, p in enumerate(pairs) if _rank(episode, p, i) < self.answer_cutoff]
        self.lost.update(["over_answer_share"] * (len(pairs) - len(kept)))
        return kept

    def cutoff_for(self, episodes: Iterable[Episode]) -> float:
        """The `answer_cutoff` that holds these episodes to `pairs.max_answer_share`.

        It reads them all, and uses this pairing up.
        """
        if self.rules.max_answer_share is None:
            return math.inf
        ranks = array("q", (_rank(e, p, i) for e in episodes for i, p in enumerate(self.pairs(e))))
        answering = np.sort(ranks)[ranks.count(-1) :]
        room = answers_allowed(self.rules, asking=ranks.count(-1))
        if self.rules.max_answer_share and -1 not in ranks:
            return math.inf  # There is no share to hold, and the summary warns of that.
        return int(answering[int(room)]) if room < len(answering) else math.inf

    def _capped_by_task(self, episode: Episode) -> list[Pair]:
        pairs = [p for i in range(len(episode.turns)) for p in self._of_turn(episode, i)]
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

    def _of_turn(self, episode: Episode, index: int) -> Iterator[Pair]:
        if (turn := episode.turns[index]).best is None:
            return
        chosen = turn.candidates[turn.best]
        assert chosen.score
        for rejected, score in self.rivals(turn):
            ours, theirs = self.expected(chosen.score), self.expected(score)
            pair = Pair(
                turn=index,
                chosen=chosen,
                rejected=rejected,
                baseline=self.value(turn.baseline),
                score_chosen=self.value(chosen.score),
                score_rejected=self.value(score),
                confidence=score.confidence or 0.0,
                expected_margin=None if ours is None or theirs is None else ours - theirs,
                covers_reply=episode.covers_reply(score),
            )
            tied = (score.rate, score.cost) == (chosen.score.rate, chosen.score.cost)
            if reason := "tie" if tied else self._objection(pair):
                self.lost[reason] += 1
            else:
                yield pair

    def _objection(self, pair: Pair) -> str | None:
        if pair.chosen.answers:
            if pair.score_chosen < GOOD_ANSWER:
                return "poor_answer"
        elif self.rules.must_beat_baseline and pair.score_chosen <= pair.baseline:
            return "no_gain"
        if pair.score_chosen - pair.score_rejected < self.rules.min_margin - _ROUNDING:
            return "small_margin"
        if pair.confidence < self.rules.min_confidence:
            return "low_confidence"
        return "no_real_answer" if "" in (pair.chosen.answer, pair.rejected.answer) else None


def answers_allowed(rules: PairRules, *, asking: int) -> float:
    """How many pairs may prefer answering, beside so many that prefer a question."""
    if (share := rules.max_answer_share) is None or share == 1:
        return math.inf
    return math.floor(asking * share / (1 - share) + _ROUNDING)


def _rank(episode: Episode, pair: Pair, place: int) -> int:
    """-1 if a question is chosen. Else by a hash of the turn, so that whole turns are kept."""
    if not pair.chosen.answers:
        return -1
    return stable_hash("answer", episode.task_hash, episode.play, pair.turn) << 16 | place
