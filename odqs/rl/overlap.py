"""The matcher that stands in where there is no model: shared words, in English."""

from collections.abc import Sequence

from odqs.core.words import topics_of
from odqs.method.context import EpisodeContext
from odqs.method.facts import Fact
from odqs.method.matcher import Match

_CLOSE = 0.4


class OverlapMatcher:
    """Takes the fact that shares the most words with the question, if that is enough."""

    async def match(self, context: EpisodeContext, facts: Sequence[Fact], question: str) -> Match:
        def closeness(index: int) -> float:
            lines = (facts[index].topic or facts[index].text).splitlines()
            return max(_shared(question, line.rpartition("asked as:")[2]) for line in lines)

        best = max(range(len(facts)), key=closeness)
        return Match(best if closeness(best) >= _CLOSE else None)


def _shared(question: str, text: str) -> float:
    """The F1 of their words, so that stuffing a question with more of them lowers it."""
    asked, held = topics_of(question), topics_of(text)
    return 2 * len(asked & held) / (len(asked) + len(held)) if asked and held else 0.0
