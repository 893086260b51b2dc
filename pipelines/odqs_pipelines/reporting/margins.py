"""How far each turn's best candidate led the others."""

from collections.abc import Sequence

from odqs.core.records import Episode
from odqs.method.pairs import Pair, Pairing

BINS = 10


class Margins:
    """Histograms of margins, by tenths: `compared` has all, `paired` those that gave a pair."""

    def __init__(self, pairing: Pairing) -> None:
        self._pairing = pairing
        self.compared, self.paired = [0] * BINS, [0] * BINS

    def add(self, episode: Episode, pairs: Sequence[Pair]) -> None:
        value = self._pairing.value
        for turn in episode.turns:
            if turn.best is None or not (best := turn.candidates[turn.best].score):
                continue
            for _, rival in self._pairing.rivals(turn):
                self.compared[_bin(value(best) - value(rival))] += 1
        for pair in pairs:
            self.paired[_bin(pair.score_chosen - pair.score_rejected)] += 1


def _bin(margin: float) -> int:
    # Rounded first, so that 0.3 - 0.2 counts as 0.1.
    return min(BINS - 1, max(0, int(round(margin * BINS, 6))))
