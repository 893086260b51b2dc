"""What an episode asks of a scorer, and what it gets back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from odqs.core.records import Dialogue, Method, Score
from odqs.method.context import EpisodeContext


class Option(NamedTuple):
    """A candidate as a scorer sees it: the dialogue that it leads to, and what it costs.

    Where replies are facts, a tie goes to the lowest `breadth`.
    """

    dialogue: Dialogue
    cost: float = 0.0
    breadth: tuple[int, ...] = ()


@dataclass(frozen=True)
class Ranking:
    """A turn's scores. `carried` is each one as the next baseline, or None to measure afresh.

    `baseline` is the turn's own, where ranking has measured it better.
    """

    scores: list[Score]
    best: int
    carried: list[Score | None]
    baseline: Score | None = None


class Scoring(Protocol):
    """A scorer, here or in an actor."""

    async def begin(self, context: EpisodeContext) -> tuple[Method, Score]:
        """The method for this episode, and the score with no dialogue."""

    async def baseline(self, context: EpisodeContext, method: Method, dialogue: Dialogue) -> Score:
        """The score of a dialogue as it stands."""

    async def grades(
        self,
        context: EpisodeContext,
        method: Method,
        dialogue: Dialogue,
        n: int,
        place: tuple[object, ...],
    ) -> list[float]:
        """The grades of `n` attempts after a candidate's dialogue, or else its one exact rate."""

    async def rank(
        self,
        context: EpisodeContext,
        method: Method,
        candidates: Sequence[Option],
        dialogue: Dialogue = (),
    ) -> Ranking:
        """Score the candidates that follow `dialogue`, each by the one reply that it has."""
