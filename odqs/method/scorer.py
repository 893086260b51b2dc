"""Scores a dialogue by the student's attempts after it.

One method scores a whole episode. Nothing here reads `pairs.*`, so export may change those freely.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from odqs.core.concurrency import together
from odqs.core.engine import Engine
from odqs.core.errors import NoProbabilities
from odqs.core.records import Belief, Dialogue, Method, Score
from odqs.method.attempts import Attempts
from odqs.method.context import EpisodeContext
from odqs.method.environment import Environment
from odqs.method.ranking import Option, Ranking
from odqs.method.state_scorer import StateScorer
from odqs.recipe import Recipe
from odqs.recipe.keys import PASS_AT_K, ROUND
from odqs.scoring import adaptive
from odqs.scoring.posterior import Count, Posterior


class Scorer:
    def __init__(self, recipe: Recipe, environment: Environment, engine: Engine) -> None:
        self._recipe, self._environment = recipe, environment
        self._k, self._budget = recipe.k, recipe.score.samples
        self._own_measure = recipe.score.is_the_kinds_own
        self._attempts = Attempts(recipe, environment, engine)
        self._states = StateScorer(recipe, environment, self._attempts)

    async def begin(self, context: EpisodeContext) -> tuple[Method, Score]:
        rules = self._recipe.score
        if rules.measure != PASS_AT_K:
            return "exact", await self.baseline(context, "exact", ())
        if rules.method in ("auto", "exact") and self._attempts.short_answer(context.task):
            with suppress(NoProbabilities):
                return "exact", await self.baseline(context, "exact", ())
        method: Method = rules.method if rules.method in ("fixed", "adaptive") else rules.otherwise
        return method, await self.baseline(context, method, ())

    async def baseline(self, context: EpisodeContext, method: Method, dialogue: Dialogue) -> Score:
        if self._own_measure:
            return Score.of_rate(await self._environment.measure(context.task, dialogue), 1)
        if self._by_state(context):
            return await self._states.baseline(context, method, dialogue)
        grades = await self.grades(context, method, dialogue, self._budget, ("baseline", 0, 0))
        return Score.of(method, grades, self._k)

    async def grades(
        self,
        context: EpisodeContext,
        method: Method,
        dialogue: Dialogue,
        n: int,
        place: tuple[object, ...],
    ) -> list[float]:
        if self._own_measure:
            return [await self._environment.worth(context.task, dialogue)]
        prompt = self._environment.attempt_prompt(context.task, dialogue)
        if method == "exact":
            return [await self._attempts.probability(context, prompt)]
        return await self._attempts.grades(context, prompt, n, len(dialogue), *place)

    async def rank(
        self,
        context: EpisodeContext,
        method: Method,
        candidates: Sequence[Option],
        dialogue: Dialogue = (),
    ) -> Ranking:
        if self._by_state(context):
            return await self._states.rank(context, method, candidates, dialogue)
        rank = self._rank_computed if method == "exact" else self._rank_sampled
        ranking = await rank(context, method, candidates)
        scores = [replace(s, cost=c.cost) for s, c in zip(ranking.scores, candidates, strict=True)]
        return replace(ranking, scores=scores)

    def _by_state(self, context: EpisodeContext) -> bool:
        has_facts = self._environment.known_facts(context.task) is not None
        return has_facts and self._recipe.reply.matches and not self._own_measure

    async def _rank_computed(
        self, context: EpisodeContext, method: Method, candidates: Sequence[Option]
    ) -> Ranking:
        rates = await together(self.grades(context, method, c.dialogue, 1, ()) for c in candidates)
        scores = [Score.of(method, rate, self._k) for rate in rates]
        places = list(range(len(scores)))
        if self._environment.known_facts(context.task) is not None:
            places.sort(key=lambda i: candidates[i].breadth)
        best = max(places, key=lambda i: scores[i].rate - candidates[i].cost)
        ranked = [s if i == best else replace(s, confidence=1.0) for i, s in enumerate(scores)]
        # A question's worth may be an expectation over replies, and not the score of the real one.
        return Ranking(ranked, best, [None if self._own_measure else score for score in scores])

    async def _rank_sampled(
        self, context: EpisodeContext, method: Method, candidates: Sequence[Option]
    ) -> Ranking:
        grades: list[list[float]] = [[] for _ in candidates]
        in_rounds = method == "adaptive"

        async def draw(i: int) -> None:
            done = len(grades[i])
            size = max(ROUND, self._k - done) if in_rounds else self._budget
            n = min(size, self._budget - done)
            grades[i] += await self.grades(context, method, candidates[i].dialogue, n, (i, 0, done))

        wanted = list(range(len(candidates)))
        while wanted:
            await together(map(draw, wanted))
            counts = [
                Count(sum(g), len(g), c.cost) for g, c in zip(grades, candidates, strict=True)
            ]
            wanted = adaptive.unsettled(counts, budget=self._budget, k=self._k) if in_rounds else []

        best, posterior = adaptive.leader(counts), Posterior(counts)
        scores = [
            replace(
                Score.of(method, grades[i], self._k),
                confidence=None if i == best else confidence,
                belief=Belief(posterior.belief(i), self._k),
            )
            for i, confidence in enumerate(posterior.beats(best))
        ]
        # The winner's own count is lucky on average. Adaptive scoring carries the posterior's
        # estimate in its place; fixed scoring promises no bias at all, so it samples again.
        if len(scores) == 1 and not in_rounds:  # it won nothing
            return Ranking(scores, best, [Score.of(method, grades[0], self._k)])
        expected = [posterior.pass_at(i, self._k) for i in range(len(scores))]
        carried = [Score.of_value(value, self._k) if in_rounds else None for value in expected]
        return Ranking(scores, best, carried)
