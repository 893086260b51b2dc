"""From a scored turn to preference pairs, and the reason for each one that is not written."""

import base64
import hashlib
import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import betainc

from odqs.core.records import Candidate, Episode, Turn
from odqs.core.scores import GOOD_ANSWER, Score
from odqs.recipe import PairRules

# Margins are differences of floats: 0.3 - 0.2 must count as 0.1.
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Pair:
    """A turn's best candidate against another. It is written only if it has no `reasons` against.

    `turn` indexes the episode's turns. `expected_margin` is None if the scores have no belief.
    """

    pair_id: str
    turn: int
    chosen: Candidate
    rejected: Candidate
    baseline: float
    score_chosen: float
    score_rejected: float
    confidence: float
    expected_margin: float | None
    covers_reply: bool
    reasons: tuple[str, ...] = ()

    @property
    def is_rival(self) -> bool:
        """Whether `pairs.rule` sets these two against each other at all."""
        return self.reasons not in (("not_worst",), ("peers_question",))

    @property
    def vouches(self) -> bool:
        """Whether the chosen side is worth imitating. A question may lack a real guess to beat."""
        lacks_guess = self.reasons == ("no_real_answer",) and not self.chosen.answers
        return lacks_guess or not self.reasons


@dataclass(frozen=True)
class Pairing:
    """Applies the pair rules to one episode. The export applies those that span a run: the caps."""

    rules: PairRules

    def value(self, score: Score) -> float:
        """The score, at `pairs.k` where that is set, less the cost of asking."""
        return (score.pass_at(self.rules.k) if self.rules.k else score.value) - score.cost

    def expected(self, score: Score) -> float | None:
        """What `value` is expected to be when it is measured afresh."""
        if not score.belief:
            return self.value(score) if score.samples is None else None
        return score.belief.pass_at(self.rules.k) - score.cost

    def pairs(self, episode: Episode) -> list[Pair]:
        return [pair for pair in self.comparisons(episode) if not pair.reasons]

    def comparisons(self, episode: Episode) -> Iterator[Pair]:
        """Each turn's best candidate against every other one that has a score."""
        for index, turn in enumerate(episode.turns):
            if turn.best is None:
                continue
            others = [c for n, c in enumerate(turn.candidates) if c.score and n != turn.best]
            # A peer's question is never rejected, since the student never asked it.
            worst = min((c for c in others if c.origin != "peer"), key=_rank, default=None)
            for rejected in others:
                pair = self._pair(episode, index, turn.candidates[turn.best], rejected)
                if rejected.origin == "peer":
                    yield replace(pair, reasons=("peers_question",))
                elif self.rules.rule == "best_vs_worst" and rejected is not worst:
                    yield replace(pair, reasons=("not_worst",))
                else:
                    yield replace(pair, reasons=tuple(self._objections(episode, pair)))

    def _pair(self, episode: Episode, turn: int, chosen: Candidate, rejected: Candidate) -> Pair:
        assert chosen.score
        assert rejected.score
        ours, theirs = self.expected(chosen.score), self.expected(rejected.score)
        sampled = chosen.score if rejected.score.is_grade else rejected.score
        return Pair(
            pair_id=_pair_id(episode, turn, chosen, rejected),
            turn=turn,
            chosen=chosen,
            rejected=rejected,
            baseline=self.value(episode.turns[turn].baseline),
            score_chosen=self.value(chosen.score),
            score_rejected=self.value(rejected.score),
            confidence=rejected.score.confidence or 0.0,
            expected_margin=None if ours is None or theirs is None else ours - theirs,
            covers_reply=episode.covers_reply(sampled),
        )

    def _objections(self, episode: Episode, pair: Pair) -> Iterator[str]:
        ours, theirs = pair.chosen.score, pair.rejected.score
        assert ours
        assert theirs
        if (ours.rate, ours.cost) == (theirs.rate, theirs.cost):
            yield "tie"
            return
        if pair.rejected.is_logged_answer and pair.score_chosen < pair.score_rejected:
            yield "log_ahead"
            return
        if pair.chosen.answers:
            if pair.score_chosen < GOOD_ANSWER:
                yield "poor_answer"
        elif self.rules.must_beat_baseline and pair.score_chosen <= self._bar(episode, pair):
            yield "no_gain"
        elif self._needs_sure_gain(pair) and (
            _chance_of_gain(episode.turns[pair.turn], ours) < self.rules.min_confidence
        ):
            yield "unsure_gain"
        if pair.score_chosen - pair.score_rejected < self.rules.min_margin - _ROUNDING:
            yield "small_margin"
        if pair.confidence < self.rules.min_confidence:
            yield "low_confidence"
        if pair.chosen.placeholder or pair.rejected.placeholder:
            yield "no_real_answer"

    def _bar(self, episode: Episode, pair: Pair) -> float:
        """What not asking is worth. Under `recall` a guess is worth less than the baseline."""
        answer = _answering(episode.turns[pair.turn])
        return self.value(answer) if answer and answer.samples is None else pair.baseline

    def _needs_sure_gain(self, pair: Pair) -> bool:
        """Even a useless question beats a wrong log, so that lead does not show that it helps."""
        return self.rules.must_beat_baseline and pair.rejected.is_logged_answer


def _rank(candidate: Candidate) -> tuple[float, float]:
    """Orders the worst candidate first. Of two that are equal, the surer loser is the worse."""
    assert candidate.score
    return candidate.score.rate - candidate.score.cost, -(candidate.score.confidence or 0)


def _pair_id(episode: Episode, turn: int, chosen: Candidate, rejected: Candidate) -> str:
    """A hash of what was said. No task id, play, score or pair rule is in it, so none changes it.

    It is in base 32, which neither a spreadsheet nor a privacy scan takes for a number.
    """
    context = (episode.family, episode.tools, turn, episode.turns[turn].prompt)
    text = json.dumps([*context, chosen.completion, rejected.completion], sort_keys=True)
    digest = hashlib.blake2b(text.encode(), digest_size=10).digest()
    return base64.b32encode(digest).decode().lower()


def _answering(turn: Turn) -> Score | None:
    """The score of the student's answering at once, if that was a candidate."""
    return next((c.score for c in turn.candidates if c.answers and c.is_live and c.score), None)


def _chance_of_gain(turn: Turn, best: Score) -> float:
    """The chance that the turn's best question truly beats the student's answering at once."""
    if answer := _answering(turn):
        return answer.confidence or 0.0
    if not best.belief:
        return 1.0
    rates, before = (np.array(best.belief.rates) - best.cost).clip(0, 1), turn.baseline
    if not before.samples:
        return float((rates > before.rate).mean())
    earned = before.rate * before.samples
    return float(betainc(earned + 0.5, before.samples - earned + 0.5, rates).mean())


def answers_allowed(rules: PairRules, *, asking: int) -> float:
    """How many pairs may prefer answering, beside so many that prefer a question."""
    if (share := rules.max_answer_share) is None or share == 1:
        return math.inf
    return math.floor(asking * share / (1 - share) + _ROUNDING)
