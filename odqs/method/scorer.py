"""Grades the attempts that follow a dialogue or a state. This is all that a scorer actor does."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Protocol

from odqs.core.cache import Cache
from odqs.core.concurrency import together
from odqs.core.engine import Completion, Engine
from odqs.core.records import Answer, Dialogue, Message, Usage
from odqs.core.scores import Method
from odqs.core.seeds import stable_hash
from odqs.method.acting import Actor
from odqs.method.context import EpisodeContext, Sampler
from odqs.method.environment import Environment
from odqs.method.facts import with_facts
from odqs.recipe import Recipe
from odqs.recipe.keys import LIKELIHOOD
from odqs.scoring.states import State

_ROUNDS_KEPT = 100_000


class Scoring(Protocol):
    """A scorer, here or in an actor."""

    async def grades(
        self,
        context: EpisodeContext,
        method: Method,
        after: Dialogue | State,
        n: int,
        place: tuple[object, ...],
    ) -> list[float]:
        """The grades of `n` attempts, seeded by `place`. The exact method gives its one rate.

        An attempt that cannot be read has no grade, so there may be fewer, or none.

        An attempt after a state sees the request and the state's facts, and no question. So those
        grades serve every candidate, turn and play that asks for the same `place`, until an agent
        takes another step.
        """


class Attempter:
    """Draws attempts at a task. The text of each is what the grader is given."""

    def __init__(self, environment: Environment, engine: Engine) -> None:
        recipe, self._environment = environment.recipe, environment
        lead = environment.lead if recipe.attempt.is_direct else ""
        # A solver's use is counted apart from the student's.
        self.sampler = Sampler(
            engine, "solver" if recipe.solver else "attempt", recipe.attempt, lead
        )

    async def draw(
        self, context: EpisodeContext, prompt: Sequence[Message], n: int, place: tuple[object, ...]
    ) -> list[Completion]:
        if self._environment.recipe.dialogue.tools:
            actor = Actor(self._environment, self.sampler, may_ask=False)
            return await actor.attempts(context, prompt, n, place)
        if not (tools := self._environment.tool_schemas(context.task)):
            return await self.sampler.sample(context, prompt, n, place)
        drawn = await self.sampler.sample(context, prompt, n, place, tools=tools, must_call=True)
        answers = (Answer(said.text.strip(), said.calls) for said in drawn)
        return [
            replace(said, text=answer.attempt, calls=answer.calls_with_text)
            for said, answer in zip(drawn, answers, strict=True)
        ]


class Scorer:
    def __init__(self, recipe: Recipe, environment: Environment, engine: Engine) -> None:
        self._recipe, self._environment = recipe, environment
        self._attempter = Attempter(environment, engine)
        self._sampler = self._attempter.sampler
        self._graded: Cache[float | None] = Cache()
        self._rounds: Cache[list[float]] = Cache(_ROUNDS_KEPT)

    async def grades(
        self,
        context: EpisodeContext,
        method: Method,
        after: Dialogue | State,
        n: int,
        place: tuple[object, ...],
    ) -> list[float]:
        if not isinstance(after, frozenset):
            prompt = self._environment.attempt_prompt(context.task, after)
            return await self._measured(context, method, prompt, n, (len(after), *place))

        async def of_state() -> list[float]:
            # The facts keep the task's order, so that the order of the questions changes no score.
            facts = self._environment.known_facts(context.task) or ()
            told = [facts[index].text for index in sorted(after)]
            prompt = self._environment.attempt_prompt(with_facts(context.task, told), ())
            informed = replace(context.task, told=tuple(sorted(after)))
            of_any_turn = replace(context, task=informed, play=0, turn=None)
            return await self._measured(of_any_turn, method, prompt, n, (sorted(after), *place))

        work = stable_hash(context.work.without_questions())
        key = (context.run_seed, context.task.hash, work, method, after, n, place)
        return await self._rounds.get(key, of_state)

    async def attempts(
        self, context: EpisodeContext, prompt: Sequence[Message], n: int, *place: object
    ) -> list[float]:
        """The grades of `n` attempts at any prompt. The unread ones are counted, and left out."""
        attempts = await self._attempter.draw(context, prompt, n, place)
        # At a low temperature most attempts are identical, and each is graded once.
        task, grade = context.task, self._environment.grade
        grades = await together(
            self._graded.get((task.hash, task.told, a.text), partial(grade, task, a.text))
            for a in attempts
        )
        context.charge({self._sampler.name: Usage(unread=grades.count(None))})
        return [grade for grade in grades if grade is not None]

    async def _measured(
        self,
        context: EpisodeContext,
        method: Method,
        prompt: Sequence[Message],
        n: int,
        place: tuple[object, ...],
    ) -> list[float]:
        if method != "exact":
            return await self.attempts(context, prompt, n, *place)
        if self._recipe.score.measure == LIKELIHOOD:
            reference = self._environment.reference(context.task)
            assert reference, "a task with none is skipped"
            return [await self._sampler.likelihood(context, prompt, reference)]
        answer = self._environment.short_answer(context.task)
        assert answer, "an episode is scored exactly only if it has a short answer"
        return [await self._sampler.answer_probability(context, prompt, answer)]
