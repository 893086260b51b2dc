"""The attempts at a task, sampled and graded or computed from token probabilities."""

from collections.abc import Sequence
from functools import partial

from odqs.core.cache import Cache
from odqs.core.concurrency import together
from odqs.core.engine import Engine
from odqs.core.records import Message
from odqs.core.short_answer import ShortAnswer
from odqs.method.acting import Actor
from odqs.method.context import EpisodeContext, Sampler
from odqs.method.environment import Environment
from odqs.recipe import Recipe
from odqs.recipe.keys import LIKELIHOOD
from odqs.tasks import Task


def attempt_sampler(recipe: Recipe, environment: Environment, engine: Engine) -> Sampler:
    """A solver's use is counted apart from the student's."""
    lead = environment.lead if recipe.attempt.is_direct else ""
    return Sampler(engine, "solver" if recipe.solver else "attempt", recipe.attempt, lead)


class Attempts:
    def __init__(self, recipe: Recipe, environment: Environment, engine: Engine) -> None:
        self._recipe, self._environment = recipe, environment
        self._graded: Cache[float] = Cache()
        self._sampler = attempt_sampler(recipe, environment, engine)
        actor = Actor(environment, self._sampler, may_ask=False)
        self._draw = actor.attempts if recipe.dialogue.tools else self._sampler.sample

    def short_answer(self, task: Task) -> ShortAnswer | None:
        """The answer, if the recipe and the task allow an exact score."""
        return None if self._recipe.why_not_exact() else self._environment.short_answer(task)

    async def probability(self, context: EpisodeContext, prompt: Sequence[Message]) -> float:
        """The exact chance that one attempt is right, or else the reference's likelihood."""
        if self._recipe.score.measure == LIKELIHOOD:
            reference = self._environment.reference(context.task)
            assert reference, "a task with none is skipped"
            return await self._sampler.likelihood(context, prompt, reference)
        answer = self.short_answer(context.task)
        assert answer, "an episode is scored exactly only if it has a short answer"
        return await self._sampler.answer_probability(context, prompt, answer)

    async def grades(
        self, context: EpisodeContext, prompt: Sequence[Message], n: int, *place: object
    ) -> list[float]:
        """The grades of `n` attempts, seeded by `place`."""
        attempts = await self._draw(context, prompt, n, place)
        # At a low temperature most attempts are identical, and each is graded once.
        task, grade = context.task, self._environment.grade
        return await together(
            self._graded.get((task.hash, a.text), partial(grade, task, a.text)) for a in attempts
        )
