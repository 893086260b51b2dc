"""Puts in words why a turn and each of its candidates is in a pair, or is not.

It decides nothing: every reason is one that `Pairing` gave.
"""

from collections import Counter

from odqs.core.records import Candidate, Turn
from odqs.method.pairs import Comparisons, Pair, Pairing
from odqs_pipelines.results.advice import meaning
from odqs_pipelines.results.quality import counted, number
from odqs_pipelines.results.summary import NEAR_CHANCE


class Reasons:
    """The reasons of the turn at `index`, out of its episode's comparisons."""

    def __init__(self, pairing: Pairing, turn: Turn, index: int, compared: Comparisons) -> None:
        self._pairing, self._turn = pairing, turn
        self._best = None if turn.best is None else turn.candidates[turn.best]
        self._pairs = [pair for pair in compared.pairs if pair.turn == index]
        self._losses = [loss for loss in compared.losses if loss.pair.turn == index]

    def of_turn(self) -> str:
        counts = Counter(loss.reasons[0] for loss in self._losses).most_common()
        lost = ", ".join(f"{meaning(reason)} ({count})" for reason, count in counts)
        if self._pairs:
            return f"{counted(len(self._pairs), 'pair')}." + f" Not paired: {lost}." * bool(lost)
        if lost:
            return f"No pair: {lost}."
        if sum(candidate.score is not None for candidate in self._turn.candidates) < 2:
            return "No pair: fewer than two candidates were scored."
        return f"No pair: {meaning('peers_question')}."

    def of_candidate(self, candidate: Candidate) -> str:
        if not candidate.score:
            flags = ", ".join(map(meaning, candidate.flags))
            return "No pair: dropped before scoring" + (f" ({flags})." if flags else ".")
        if candidate is self._best:
            if self._pairs:
                return f"The turn's best, chosen in {counted(len(self._pairs), 'pair')}."
            lacks = "no lead of its passed the rules" if self._losses else "it has no rival"
            return f"No pair: the turn's best, but {lacks}."
        for pair in self._pairs_of(candidate):
            sure = number(pair.confidence, "share")
            return f"Trails the best by {number(_margin(pair), 'score')}. The order is {sure} sure."
        for pair, reasons in self._losses:
            if pair.rejected is candidate:
                return f"No pair: {'; '.join(self._objection(r, pair) for r in reasons)}."
        return f"No pair: {meaning(self._pairing.why_no_rival(candidate))}."

    def side(self, candidate: Candidate) -> str | None:
        if not self._pairs_of(candidate):
            return None
        return "chosen" if candidate is self._best else "rejected"

    def doubts(self, candidate: Candidate) -> list[str]:
        """What weakens the pair in which this candidate is rejected."""
        pairs = [pair for pair in self._pairs if pair.rejected is candidate]
        found = {
            "near chance": any(pair.confidence < NEAR_CHANCE for pair in pairs),
            "one reply": any(not pair.covers_reply for pair in pairs),
        }
        return [doubt for doubt, applies in found.items() if applies]

    def _pairs_of(self, candidate: Candidate) -> list[Pair]:
        return [p for p in self._pairs if candidate is p.chosen or candidate is p.rejected]

    def _objection(self, reason: str, pair: Pair) -> str:
        rules = self._pairing.rules
        match reason:
            case "tie":
                return "it has the same score as the best"
            case "no_gain":
                return "the best does not beat the baseline"
            case "small_margin" if _margin(pair) < 0:
                return "the best is expected to do better, but was measured lower"
            case "small_margin":
                lead = _short_of(_margin(pair), rules.min_margin)
                return f"it trails by {lead}, and a pair needs {rules.min_margin:g}"
            case "low_confidence":
                needed = 100 * rules.min_confidence
                sure = _short_of(100 * pair.confidence, needed)
                return f"it is {sure}% sure that it trails, and a pair needs {needed:g}%"
        return meaning(reason)


def _margin(pair: Pair) -> float:
    return pair.score_chosen - pair.score_rejected


def _short_of(value: float, limit: float) -> str:
    """The value, with as many digits as it takes to read as below the limit."""
    texts = (f"{value:.{digits}g}" for digits in range(2, 17))
    return next((text for text in texts if float(text) < limit), f"{value:g}")
