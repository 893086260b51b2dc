"""How questions resemble each other, by their words alone."""

import re
from collections import Counter
from typing import Self

from odqs.core.words import STOP_WORDS
from odqs.method.questions import gist
from odqs_pipelines.results.merging import Mergeable

# The overlap of content words at which one question only rewords another.
REWORDED = 0.7
OPENING_WORDS = 4

_NUMBER = re.compile(r"\d+(?:\.\d+)?")
# A count is short by at most the number of questions over this.
_OPENINGS_KEPT = 2_000


def content_words(question: str) -> frozenset[str]:
    return frozenset(gist(question).split()) - STOP_WORDS - {"about", "tell", "which", "yes"}


def rewords(one: frozenset[str], other: frozenset[str]) -> bool:
    return bool(one) and len(one & other) / len(one | other) >= REWORDED


class Openings(Mergeable):
    """The commonest first words, in bounded memory (Misra and Gries)."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self.questions = 0

    def add(self, question: str) -> None:
        self.questions += 1
        self._counts[" ".join(_NUMBER.sub("#", gist(question)).split()[:OPENING_WORDS])[:80]] += 1
        self._trim()

    def merge(self, other: Self) -> None:
        super().merge(other)
        self._trim()

    def commonest(self) -> tuple[str, int]:
        return max(sorted(self._counts.items()), key=lambda item: item[1], default=("", 0))

    def _trim(self) -> None:
        while len(self._counts) > _OPENINGS_KEPT:
            self._counts = Counter({opening: n - 1 for opening, n in self._counts.items() if n > 1})
