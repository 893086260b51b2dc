"""Races a turn's candidates over the replies of a teacher who writes freely.

A round gives a candidate one fresh reply, and attempts after it. Further rounds go only to those
whose place is open and can be settled. Identical replies share their attempts, or their exact rate.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

from odqs.core.concurrency import together
from odqs.core.records import Belief, Candidate, Dialogue, Exchange, Method, Score
from odqs.method.agents import Agents
from odqs.method.context import EpisodeContext
from odqs.method.ranking import Ranking
from odqs.recipe.keys import AUTO, LIKELIHOOD
from odqs.scoring.replies import Question, ReplyPosterior, Seen
from odqs.scoring.scales import Scale, stretched


async def ranked(
    context: EpisodeContext,
    agents: Agents,
    method: Method,
    dialogue: Dialogue,
    candidates: Sequence[Candidate],
) -> tuple[list[Candidate], Ranking]:
    """Rank candidates that have their first replies. They come back with any that were added."""
    if agents.teacher.samples_replies(context.task):
        return await _Race(context, agents, method, dialogue).run(candidates)
    options = [agents.option(dialogue, candidate) for candidate in candidates]
    return list(candidates), await agents.scorer.rank(context, method, options, dialogue)


@dataclass
class _Entrant:
    """`grades` are keyed by the exchange that they follow, which is None for answering at once."""

    place: int
    candidate: Candidate
    rounds: int = 0
    grades: dict[Exchange | None, list[float]] = field(default_factory=dict)

    @property
    def exchanges(self) -> Sequence[Exchange | None]:
        return self.candidate.exchanges or (None,)


class _Race:
    def __init__(
        self, context: EpisodeContext, agents: Agents, method: Method, dialogue: Dialogue
    ) -> None:
        self._context, self._agents, self._recipe = context, agents, agents.recipe
        self._method, self._dialogue = method, dialogue
        self._budget, self._attempts = agents.recipe.rounds

    async def run(self, candidates: Sequence[Candidate]) -> tuple[list[Candidate], Ranking]:
        entrants = [_Entrant(place, candidate) for place, candidate in enumerate(candidates)]
        await together(map(self._open, entrants))
        while True:
            posterior, scale = self._posterior(entrants)
            fresh = [self._draws(e) and not posterior.is_steady(e.place) for e in entrants]
            # With an exact rate, only a fresh reply can tell more.
            spent = [
                e.rounds / self._budget if self._method != "exact" or fresh[e.place] else 1.0
                for e in entrants
            ]
            if not (wanted := posterior.unsettled(spent)):
                return self._result(entrants, posterior, scale)
            await together(self._play(entrants[i], 1, fresh=fresh[i]) for i in wanted)

    def _draws(self, entrant: _Entrant) -> bool:
        return self._recipe.reply.samples == AUTO and not entrant.candidate.answers

    async def _open(self, entrant: _Entrant) -> None:
        """Score the replies that it came with. Under `fixed`, play all its other rounds too."""
        entrant.rounds = len(entrant.exchanges)
        await self._score(entrant, entrant.exchanges)
        if self._method == "fixed" and (left := self._budget - entrant.rounds) > 0:
            await self._play(entrant, left, fresh=self._draws(entrant))

    async def _play(self, entrant: _Entrant, rounds: int, *, fresh: bool) -> None:
        """Play on fresh replies, or else on those that it has, in turn."""
        had, first = entrant.exchanges, entrant.rounds
        entrant.rounds += rounds
        if fresh:
            entrant.candidate = await self._agents.teacher.reply_again(
                self._context, self._dialogue, entrant.candidate, rounds, (entrant.place, first)
            )
            await self._score(entrant, entrant.exchanges[len(had) :])
        else:
            await self._score(entrant, [had[n % len(had)] for n in range(first, entrant.rounds)])

    async def _score(self, entrant: _Entrant, exchanges: Sequence[Exchange | None]) -> None:
        """Give each of these a round of attempts."""

        async def attempt(exchange: Exchange | None, rounds: int) -> None:
            grades = entrant.grades.setdefault(exchange, [])
            if not (grades and self._method == "exact"):
                dialogue = (*self._dialogue, exchange) if exchange else self._dialogue
                place = (entrant.place, entrant.exchanges.index(exchange), len(grades))
                grades += await self._agents.scorer.grades(
                    self._context, self._method, dialogue, rounds * self._attempts, place
                )

        await together(attempt(*due) for due in Counter(exchanges).items())

    def _posterior(self, entrants: Sequence[_Entrant]) -> tuple[ReplyPosterior, Scale]:
        scale = Scale()
        if self._recipe.score.measure == LIKELIHOOD:
            scale = stretched([rate for e in entrants for (rate,) in e.grades.values()])

        dearest = max(self._agents.cost(entrant.candidate) for entrant in entrants)

        def question(entrant: _Entrant) -> Question:
            times = Counter(entrant.exchanges)
            scores = {exchange: self._after(entrant, exchange) for exchange in times}
            replies = [
                Seen(e.reply if e else "", scale.to(s.rate), s.samples, times[e])
                for e, s in scores.items()
            ]
            saved = dearest - self._agents.cost(entrant.candidate)
            cost = -scale.rise(fmean(score.rate for score in scores.values()), saved)
            return Question(replies, cost, fixed=entrant.candidate.answers)

        return ReplyPosterior(list(map(question, entrants))), scale

    def _after(self, entrant: _Entrant, exchange: Exchange | None) -> Score:
        return Score.of(self._method, entrant.grades[exchange], self._recipe.k)

    def _result(
        self, entrants: Sequence[_Entrant], posterior: ReplyPosterior, scale: Scale
    ) -> tuple[list[Candidate], Ranking]:
        best = posterior.leader
        candidates, scores, carried = [], [], []
        for entrant, confidence in zip(entrants, posterior.beats(best), strict=True):
            i, distinct = entrant.place, list(dict.fromkeys(entrant.exchanges))
            typical = distinct[reply := posterior.typical(i)]
            candidate = _following(entrant.candidate, typical)
            each = tuple(self._after(entrant, e) for e in candidate.exchanges or (None,))
            grades = [grade for drawn in entrant.grades.values() for grade in drawn]
            counted = self._method != "exact"
            candidates.append(candidate)
            scores.append(
                Score(
                    value=fmean(score.value for score in each),
                    rate=fmean(score.rate for score in each),
                    samples=len(grades) if counted else None,
                    correct=grades.count(1) if counted else None,
                    confidence=None if i == best else confidence,
                    cost=self._agents.cost(candidate),
                    belief=Belief(tuple(map(scale.back, posterior.belief(i))), self._recipe.k),
                    by_reply=each,
                )
            )
            carried.append(self._carried(each[0], posterior.belief(i, reply)))
        return candidates, Ranking(scores, best, carried)

    def _carried(self, score: Score, rates: tuple[float, ...]) -> Score | None:
        """The next baseline, as `Scorer.rank` carries it."""
        if self._method == "fixed" or self._recipe.score.is_the_kinds_own:
            return None
        k = self._recipe.k
        return score if self._method == "exact" else Score.of_value(Belief(rates, k).pass_at(), k)


def _following(candidate: Candidate, exchange: Exchange | None) -> Candidate:
    """The candidate with that reply first, which is the one that the dialogue may follow."""
    text = exchange.reply if exchange else None
    replies = sorted(candidate.replies, key=lambda reply: not (reply.scored and reply.text == text))
    return replace(candidate, replies=tuple(replies))
