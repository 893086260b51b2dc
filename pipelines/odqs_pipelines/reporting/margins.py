"""How far each turn's best candidate led the others."""

from collections import Counter
from collections.abc import Sequence

from odqs.core.records import Episode
from odqs.method.pairs import Pair, Pairing
from odqs_pipelines.results.merging import Mergeable

BINS = 10
# Margins are counted in thousandths, and shown up to the least of these that is above them all.
_STEPS = 1000
_TOPS = (10, 100)


class Margins(Mergeable):
    """Histograms of margins up to `top`: `compared` has all, `paired` those that gave a pair."""

    def __init__(self, pairing: Pairing) -> None:
        self._pairing = pairing
        self._compared: Counter[int] = Counter()
        self._paired: Counter[int] = Counter()

    def add(self, episode: Episode, pairs: Sequence[Pair]) -> None:
        value = self._pairing.value
        for turn in episode.turns:
            if turn.best is None or not (best := turn.candidates[turn.best].score):
                continue
            for _, rival in self._pairing.rivals(turn):
                self._compared[_step(value(best) - value(rival))] += 1
        for pair in pairs:
            self._paired[_step(pair.score_chosen - pair.score_rejected)] += 1

    @property
    def top(self) -> float:
        return self._top_step() / _STEPS

    @property
    def compared(self) -> list[int]:
        return self._binned(self._compared)

    @property
    def paired(self) -> list[int]:
        return self._binned(self._paired)

    def _top_step(self) -> int:
        widest = max(self._compared, default=0)
        return next((top for top in _TOPS if 0 < widest < top), _STEPS)

    def _binned(self, steps: Counter[int]) -> list[int]:
        bins, top = [0] * BINS, self._top_step()
        for step, count in steps.items():
            bins[step * BINS // top] += count
        return bins


def _step(margin: float) -> int:
    # Rounded first, so that 0.3 - 0.2 counts as 0.1.
    return min(_STEPS - 1, max(0, int(round(margin * _STEPS, 4))))
