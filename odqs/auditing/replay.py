"""One pair, played again with nothing taken over but its dialogue and its two questions."""

from dataclasses import dataclass
from typing import Self

from odqs.concurrency import together
from odqs.episode import Cast
from odqs.pairs import Pair
from odqs.play import Play
from odqs.records import Candidate, Dialogue, Episode, Exchange, Score

# The control's reply. The question stays, since asking alone may help the student think.
WITHHELD = "I cannot answer that."


@dataclass(frozen=True)
class Replay:
    chosen: Score
    rejected: Score
    withheld: Score
    baseline: Score


@dataclass(frozen=True)
class Trial:
    """`margin` is the one that the pair was written with."""

    dialogue: Dialogue
    chosen: str
    rejected: str
    margin: float

    @classmethod
    def of(cls, pair: Pair, episode: Episode) -> Self:
        followed = [t.candidates[t.followed] for t in episode.turns if t.followed is not None]
        dialogue = tuple(candidate.exchanges[0] for candidate in followed[: pair.turn])
        margin = pair.score_chosen - pair.score_rejected
        return cls(dialogue, pair.chosen.question, pair.rejected.question, margin)

    async def __call__(self, play: Play, cast: Cast) -> Replay | None:
        """None if either question gets no reply that may be scored."""
        sides = await together(
            cast.teacher.reply(play, self.dialogue, Candidate(question), i)
            for i, question in enumerate((self.chosen, self.rejected))
        )
        if not all(side.exchanges for side in sides):
            return None
        endings = [*(side.exchanges[:1] for side in sides), (Exchange(self.chosen, WITHHELD),), ()]
        branches = [[(*self.dialogue, *ending)] for ending in endings]
        return Replay(*(await cast.scorer.rank(play, "fixed", branches)).scores)
