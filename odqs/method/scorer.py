"""Scores a dialogue by the student's attempts after it.

One method scores a whole episode. Nothing here reads `pairs.*`, so export may change those freely.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from odqs.core.concurrency import together
from odqs.core.engine import Engine
from odqs.core.records import Dialogue, Method, Score
from odqs.method.attempts import Attempts
from odqs.method.context import EpisodeContext
from odqs.method.environment import Environment
from odqs.method.ranking import Option, Ranking
from odqs.method.state_scorer import StateScorer
from odqs.recipe import Recipe
from odqs.recipe.keys import PASS_AT_K
from odqs.scoring import adaptive
from odqs.scoring.posterior import Count, Posterior


class Scorer:
    def __init__(self, recipe: Recipe, environment: Environment, student: Engine) -> None:
        self._recipe = recipe
        self._k, self._budget = recipe.score.k, recipe.score.samples
        self._environment = environment
        self._own_measure = recipe.score.measure != PASS_AT_K
        self._attempts = Attempts(recipe, environment, student)
        self._states = StateScorer(recipe, environment, self._attempts)

    async def begin(self, context: EpisodeContext) -> tuple[Method, Score]:
        method = "exact" if self._own_measure else self._recipe.score.method
        if method in ("auto", "exact") and not self._own_measure:
            is_short = self._attempts.short_answer(context.task)
            method = "exact" if is_short else self._recipe.score.otherwise
        assert method != "auto"
        return method, await self.baseline(context, method, ())

    async def baseline(self, context: EpisodeContext, method: Method, dialogue: Dialogue) -> Score:
        if self._own_measure:
            measured = await self._environment.measure(context.task, dialogue)
            return Score(measured, measured)
        if self._by_state(context):
            return await self._states.baseline(context, method, dialogue)
        if method == "exact":
            return await self._computed(context, [dialogue])
        grades = await self._grades(context, [dialogue], range(self._budget), "baseline")
        return self._attempts.counted(grades)

    async def rank(
        self,
        context: EpisodeContext,
        method: Method,
        candidates: Sequence[Option],
        dialogue: Dialogue = (),
    ) -> Ranking:
        if self._by_state(context):
            return await self._states.rank(context, method, candidates, dialogue)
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

    def _by_state(self, context: EpisodeContext) -> bool:
        has_facts = self._environment.known_facts(context.task) is not None
        return has_facts and self._recipe.reply.matches and not self._own_measure

    async def _rank_computed(
        self, context: EpisodeContext, candidates: Sequence[Option]
    ) -> Ranking:
        compute = self._measured if self._own_measure else self._computed
        scores = await together(compute(context, option.dialogues) for option in candidates)
        places = list(range(len(scores)))
        if self._environment.known_facts(context.task) is not None:
            places.sort(key=lambda i: candidates[i].breadth)
        best = max(places, key=lambda i: scores[i].rate - candidates[i].cost)
        ranked = [s if i == best else replace(s, confidence=1.0) for i, s in enumerate(scores)]
        return Ranking(ranked, best, carried=[*scores])

    async def _measured(self, context: EpisodeContext, dialogues: Sequence[Dialogue]) -> Score:
        worth = fmean(await together(self._environment.worth(context.task, d) for d in dialogues))
        return Score(worth, worth)

    async def _computed(self, context: EpisodeContext, dialogues: Sequence[Dialogue]) -> Score:
        prompts = [self._environment.attempt_prompt(context.task, d) for d in dialogues]
        rates = await together(self._attempts.probability(context, prompt) for prompt in prompts)
        return self._attempts.of_rate(fmean(rates))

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
            replace(self._attempts.counted(grades[i]), confidence=None if i == best else confidence)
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
            self._attempts.grades(
                context,
                self._environment.attempt_prompt(context.task, dialogues[reply]),
                n,
                *(len(dialogues[reply]), whose, reply, numbers.start),
            )
            for reply, n in shares.items()
        )
        return [grade for batch in batches for grade in batch]
