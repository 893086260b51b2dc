"""Which one of a task's facts a question asks for, if any."""

import asyncio
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple, Protocol

from odqs.core.cache import Cache
from odqs.core.engine import Engine
from odqs.method.context import EpisodeContext, Sampler
from odqs.method.environment import Environment
from odqs.method.facts import Fact
from odqs.method.match_prompt import LEAD, choices_of, match_prompt, read_choice
from odqs.recipe import Step


class Match(NamedTuple):
    """`fact` is an index. A whole verdict that is not `readable` counts as no fact."""

    fact: int | None
    reasoning: str = ""
    readable: bool = True
    cut_off: bool = False


class Matcher(Protocol):
    async def match(self, context: EpisodeContext, facts: Sequence[Fact], question: str) -> Match:
        """The match for a question about `context.task`. `facts` is never empty."""


class ModelMatcher:
    """Puts the choice to a model. `name` is the step that its usage counts towards."""

    def __init__(self, engine: Engine, name: str, step: Step, guidance: str | None = None) -> None:
        self._verdicts = Sampler(engine, name, step, "" if step.thinking else LEAD)
        self._guidance = guidance
        self._known: Cache[Match] = Cache()

    async def match(self, context: EpisodeContext, facts: Sequence[Fact], question: str) -> Match:
        async def ask() -> Match:
            prompt = match_prompt(context.task.fields["question"], facts, question, self._guidance)
            choices = choices_of(facts)
            # Seeded by the task and the question alone, so that every turn and play agrees.
            timeless = replace(context, play=0, turn=None)
            forced = choices if self._verdicts.lead else ()
            (said,) = await self._verdicts.sample(timeless, prompt, 1, (question,), choices=forced)
            index = read_choice(said.text, choices)
            if index is None:
                return Match(None, said.reasoning, readable=False, cut_off=said.cut_off)
            return Match(None if index == len(facts) else index, said.reasoning)

        return await self._known.get((context.task.hash, question), ask)


class FunctionMatcher:
    """Calls a user's `match(question, facts)`. Its fault fails the episode, and is never "none"."""

    def __init__(self, function: Callable[..., Any], path: str) -> None:
        self._function, self._path = function, path

    async def match(self, context: EpisodeContext, facts: Sequence[Fact], question: str) -> Match:
        try:
            # On a thread, since a function that blocks would hold up every other episode.
            index = await asyncio.to_thread(self._function, question, [f.text for f in facts])
            index = await index if inspect.isawaitable(index) else index
        except (Exception, SystemExit) as error:
            raise ValueError(f"{self._path} raised {type(error).__name__}: {error}") from error
        if index is None:
            return Match(None)
        if (
            isinstance(index, bool)
            or not isinstance(index, Integral)
            or index not in range(len(facts))
        ):
            raise ValueError(
                f"{self._path} returned {index!r:.60}. "
                f"Return None, or an index from 0 to {len(facts) - 1}"
            )
        return Match(int(index))


def matcher_of(environment: Environment, engines: Mapping[str, Engine]) -> Matcher | None:
    """The user's function, else the teacher's model, else the judge's."""
    recipe = environment.recipe
    if path := recipe.reply.function:
        return FunctionMatcher(environment.user_functions()[path], path)
    guidance = "\n\n".join(filter(None, (recipe.judging.system, recipe.judging.instruction)))
    if "teacher" in engines:
        # Where a judge plays too, those words are about grading.
        return ModelMatcher(
            engines["teacher"], "reply", recipe.reply, guidance * ("judge" not in engines)
        )
    if "judge" in engines:
        return ModelMatcher(engines["judge"], "judge", recipe.judging, guidance)
    return None
