"""Scores a dialogue by the student's attempts after it.

One method scores a whole episode. Nothing here reads `pairs.*`, so export may change those freely.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean
from typing import NamedTuple, Protocol

from odqs.core.cache import Cache
from odqs.core.concurrency import together
from odqs.core.engine import Engine
from odqs.core.records import Dialogue, Method, Score
from odqs.core.short_answer import ShortAnswer
from odqs.method.context import EpisodeContext, Sampler
from odqs.method.environment import Environment
from odqs.recipe import Recipe
from odqs.recipe.keys import PASS_AT_K
from odqs.scoring import adaptive
from odqs.scoring.posterior import Count, Posterior


@dataclass(frozen=True)
class Ranking:
    """A turn's scores. `carried` is each one as the next baseline, or None to measure afresh."""

    scores: list[Score]
    best: int
    carried: list[Score | None]


class Option(NamedTuple):
    """A candidate as a scorer sees it: the dialogues that it leads to, and what it costs."""

    dialogues: Sequence[Dialogue]
    cost: float = 0.0


class Scoring(Protocol):
    """A scorer, here or in an actor."""

    async def begin(self, context: EpisodeContext) -> tuple[Method, Score]:
        """The method for this episode, and the score with no dialogue."""

    async def baseline(self, context: EpisodeContext, method: Method, dialogue: Dialogue) -> Score:
        """A score from attempts that took no part in any choice."""

    async def rank(
        self, context: EpisodeContext, method: Method, candidates: Sequence[Option]
    ) -> Ranking:
        """Score each candidate, averaging over its dialogues: one for each of its replies."""


class Scorer:
    def __init__(self, recipe: Recipe, environment: Environment, student: Engine) -> None:
        self._recipe = recipe
        self._k, self._budget = recipe.score.k, recipe.score.samples
        self._environment = environment
        self._own_measure = recipe.score.measure != PASS_AT_K
        self._graded: Cache[float] = Cache()
        lead = environment.lead if recipe.attempt.is_direct else ""
        self._attempts = Sampler(student, "attempt", recipe.attempt, lead)

    async def begin(self, context: EpisodeContext) -> tuple[Method, Score]:
        method = "exact" if self._own_measure else self._recipe.score.method
        if method in ("auto", "exact") and not self._own_measure:
            method = "exact" if self._short_answer(context) else self._recipe.score.otherwise
        assert method != "auto"
        return method, await self.baseline(context, method, ())

    async def baseline(self, context: EpisodeContext, method: Method, dialogue: Dialogue) -> Score:
        if self._own_measure:
            measured = await self._environment.measure(context.task, dialogue)
            return Score(measured, measured)
        if method == "exact":
            return await self._computed(context, [dialogue])
        grades = await self._grades(context, [dialogue], range(self._budget), "baseline")
        return self._counted(grades)

    async def rank(
        self, context: EpisodeContext, method: Method, candidates: Sequence[Option]
    ) -> Ranking:
        if method == "exact":
            ranking = await self._rank_computed(context, candidates)
        else:
            ranking = await self._rank_sampled(context, candidates, in_rounds=method == "adaptive")
        scores, carried = [], []
        for option, score, next_ in zip(candidates, ranking.scores, ranking.carried, strict=True):
            scores.append(replace(score, cost=option.cost))
            # An average or an expectation over replies is not the score of the one that came.
            carried.append(None if len(option.dialogues) > 1 or self._own_measure else next_)
        return Ranking(scores, ranking.best, carried)

    def _short_answer(self, context: EpisodeContext) -> ShortAnswer | None:
        if self._recipe.why_not_exact():
            return None
        return self._environment.short_answer(context.task)

    async def _rank_computed(
        self, context: EpisodeContext, candidates: Sequence[Option]
    ) -> Ranking:
        compute = self._measured if self._own_measure else self._computed
        scores = await together(compute(context, option.dialogues) for option in candidates)
        best = max(range(len(scores)), key=lambda i: scores[i].rate - candidates[i].cost)
        ranked = [s if i == best else replace(s, confidence=1.0) for i, s in enumerate(scores)]
        return Ranking(ranked, best, carried=[*scores])

    async def _measured(self, context: EpisodeContext, dialogues: Sequence[Dialogue]) -> Score:
        worth = fmean(await together(self._environment.worth(context.task, d) for d in dialogues))
        return Score(worth, worth)

    async def _computed(self, context: EpisodeContext, dialogues: Sequence[Dialogue]) -> Score:
        answer = self._short_answer(context)
        assert answer, "`begin` takes exact only for a short answer"
        prompts = [self._environment.attempt_prompt(context.task, d) for d in dialogues]
        rate = fmean(
            await together(self._attempts.answer_probability(context, p, answer) for p in prompts)
        )
        return Score(value=1 - (1 - rate) ** self._k, rate=rate)

    async def _rank_sampled(
        self, context: EpisodeContext, candidates: Sequence[Option], *, in_rounds: bool
    ) -> Ranking:
        grades: list[list[float]] = [[] for _ in candidates]

        async def draw(i: int) -> None:
            done = len(grades[i])
            # A round gives each of the candidate's replies the same number of attempts.
            size = max(adaptive.ROUND, self._k - done) if in_rounds else self._budget
            size += -size % len(candidates[i].dialogues)
            numbers = range(done, min(done + size, self._budget))
            grades[i] += await self._grades(context, candidates[i].dialogues, numbers, i)

        wanted = list(range(len(candidates)))
        while wanted:
            await together(map(draw, wanted))
            counts = [
                Count(sum(g), len(g), c.cost) for g, c in zip(grades, candidates, strict=True)
            ]
            wanted = adaptive.unsettled(counts, budget=self._budget, k=self._k) if in_rounds else []

        best, posterior = adaptive.leader(counts), Posterior(counts)
        scores = [
            self._counted(grades[i], None if i == best else confidence)
            for i, confidence in enumerate(posterior.beats(best))
        ]
        # The winner's own count is lucky on average. Adaptive scoring carries the posterior's
        # estimate in its place; fixed scoring promises no bias at all, so it samples again.
        if len(scores) == 1 and not in_rounds:  # it won nothing
            return Ranking(scores, best, [*scores])
        expected = [posterior.pass_at(i, self._k) for i in range(len(scores))]
        carried = [Score(v, 1 - (1 - v) ** (1 / self._k)) if in_rounds else None for v in expected]
        return Ranking(scores, best, carried)

    async def _grades(
        self,
        context: EpisodeContext,
        dialogues: Sequence[Dialogue],
        numbers: range,
        whose: int | str,
    ) -> list[float]:
        """Sample the attempts of these `numbers`, dealt over `dialogues`, and grade them."""
        shares = Counter(number % len(dialogues) for number in numbers)
        batches = await together(
            self._attempts.sample(
                context,
                self._environment.attempt_prompt(context.task, dialogues[reply]),
                n,
                (len(dialogues[reply]), whose, reply, numbers.start),
            )
            for reply, n in shares.items()
        )
        texts = [attempt.text for batch in batches for attempt in batch]
        # At a low temperature most attempts are identical, and each is graded once.
        task, grade = context.task, self._environment.grade
        return await together(
            self._graded.get((task.hash, text), partial(grade, task, text)) for text in texts
        )

    def _counted(self, grades: Sequence[float], confidence: float | None = None) -> Score:
        counts = Score(0.0, fmean(grades), len(grades), grades.count(1), confidence)
        return replace(counts, value=counts.pass_at(self._k))
