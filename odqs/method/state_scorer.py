"""Scores the candidates of a task with facts, by the states that they reach.

An attempt sees the request and a state's facts, and no question. Each round of attempts at a state
is drawn once, and serves every candidate, turn and play of the task. An agent's attempts go on
from its work, so they serve until it takes another step.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import fmean

from odqs.core.cache import Cache
from odqs.core.concurrency import together
from odqs.core.records import Belief, Dialogue, Method, Score
from odqs.core.seeds import stable_hash
from odqs.method.attempts import Attempts
from odqs.method.context import EpisodeContext
from odqs.method.environment import Environment
from odqs.method.facts import Fact, state_of, texts_of, with_facts
from odqs.method.ranking import Option, Ranking
from odqs.recipe import Recipe
from odqs.recipe.keys import ROUND
from odqs.scoring.posterior import Count
from odqs.scoring.states import Move, State, StatePosterior

_ROUNDS_KEPT = 100_000


class StateScorer:
    def __init__(self, recipe: Recipe, environment: Environment, attempts: Attempts) -> None:
        self._environment, self._attempts = environment, attempts
        self._k, self._budget = recipe.k, recipe.score.samples
        self._rounds: Cache[list[float]] = Cache(_ROUNDS_KEPT)

    async def baseline(self, context: EpisodeContext, method: Method, dialogue: Dialogue) -> Score:
        grades = await self._round(context, method, state_of(dialogue), 0)
        return Score.of(method, grades, self._k)

    async def rank(
        self, context: EpisodeContext, method: Method, options: Sequence[Option], dialogue: Dialogue
    ) -> Ranking:
        now, every = state_of(dialogue), frozenset(range(len(self._facts(context))))
        moves = [
            Move(now, next(iter(state_of(option.dialogue) - now), None), every, option.cost)
            for option in options
        ]
        narrowest_first = sorted(range(len(moves)), key=lambda i: options[i].breadth)
        grades: dict[State, list[float]] = defaultdict(list)

        async def draw(state: State) -> None:
            grades[state] += await self._round(context, method, state, len(grades[state]))

        wanted, posterior = {state for move in moves for state in move.states}, None
        while wanted:
            await together(map(draw, sorted(wanted, key=sorted)))
            rates = {state: fmean(drawn) for state, drawn in grades.items()}
            worths = [round(float(move.worth(rates)) - move.cost, 12) for move in moves]
            best, wanted = max(narrowest_first, key=worths.__getitem__), set()
            if method != "exact":
                posterior = StatePosterior({s: Count(sum(g), len(g)) for s, g in grades.items()})
            if posterior and method == "adaptive":
                wanted = posterior.unsettled(moves[best], moves, self._budget)
                behind = (m for m, w in zip(moves, worths, strict=True) if w < worths[best])
                wanted |= self._saturated((move.after for move in behind), grades)

        reached = [Score.of(method, grades[move.after], self._k) for move in moves]
        scores = []
        for i, (move, score) in enumerate(zip(moves, reached, strict=True)):
            if (worth := float(move.worth(rates))) > score.rate + 1e-12:
                score = Score.of_rate(worth, self._k)
            confidence = posterior.beats(moves[best], move) if posterior else 1.0
            if posterior:
                score = replace(score, belief=Belief(posterior.belief(move), self._k))
            scores.append(
                replace(score, cost=move.cost, confidence=None if i == best else confidence)
            )
        return Ranking(scores, best, [*reached], Score.of(method, grades[now], self._k))

    def _saturated(self, states: Iterable[State], grades: dict[State, list[float]]) -> set[State]:
        """With fewer than k misses Pass@k reads 1, which would hide a margin."""
        counts = ((state, len(grades[state]), sum(grades[state])) for state in states)
        return {s for s, n, earned in counts if 0 < n - earned < self._k and n < self._budget}

    async def _round(
        self, context: EpisodeContext, method: Method, state: State, done: int
    ) -> list[float]:
        """The grades of the attempts after the first `done`, or else the one exact rate."""
        size = max(ROUND, self._k - done) if method == "adaptive" else self._budget
        size = min(size, self._budget - done)

        async def draw() -> list[float]:
            task = with_facts(context.task, texts_of(self._facts(context), state))
            prompt = self._environment.attempt_prompt(task, ())
            if method == "exact":
                return [await self._attempts.probability(context, prompt)]
            timeless = replace(context, play=0, turn=None)
            return await self._attempts.grades(timeless, prompt, size, sorted(state), done)

        work = stable_hash(context.work.without_questions())
        key = (context.run_seed, context.task.hash, method, state, done, work)
        return await self._rounds.get(key, draw)

    def _facts(self, context: EpisodeContext) -> Sequence[Fact]:
        return self._environment.known_facts(context.task) or ()
