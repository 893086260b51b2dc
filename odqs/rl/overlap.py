"""The matcher that stands in where there is no model: shared words, in English."""

from collections.abc import Sequence

from odqs.core.words import CLOSE, overlap
from odqs.method.context import EpisodeContext
from odqs.method.facts import Fact
from odqs.method.matcher import Match


class OverlapMatcher:
    """Takes the fact that shares the most words with the question, if that is enough."""

    async def match(self, context: EpisodeContext, facts: Sequence[Fact], question: str) -> Match:
        def closeness(index: int) -> float:
            lines = (facts[index].topic or facts[index].text).splitlines()
            return max(overlap(question, line.rpartition("asked as:")[2]) for line in lines)

        best = max(range(len(facts)), key=closeness)
        return Match(best if closeness(best) >= CLOSE else None)
