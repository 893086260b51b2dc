"""The teacher replies to a question: with one of the task's facts, or else in its own words."""

from collections.abc import Sequence
from dataclasses import replace

from odqs.core.concurrency import together
from odqs.core.engine import Completion, Engine
from odqs.core.records import Candidate, Dialogue, Exchange, Flag, Reply
from odqs.method.context import EpisodeContext, Sampler
from odqs.method.environment import Environment
from odqs.method.facts import Fact
from odqs.method.matcher import Match, Matcher
from odqs.method.questions import lists_several
from odqs.recipe import Recipe


class Teacher:
    """With no `engine`, the environment's rules reply. With no `matcher`, no fact is told."""

    def __init__(
        self,
        recipe: Recipe,
        environment: Environment,
        engine: Engine | None,
        matcher: Matcher | None = None,
    ) -> None:
        self._recipe, self._environment, self._matcher = recipe, environment, matcher
        self._replies = Sampler(engine, "reply", recipe.reply) if engine else None

    async def match(self, context: EpisodeContext, facts: Sequence[Fact], question: str) -> Match:
        """A question that lists several things gets no fact, whoever the matcher is."""
        if not (facts and self._matcher) or lists_several(question, [fact.text for fact in facts]):
            return Match(None)
        return await self._matcher.match(context, facts, question)

    async def solves(self, context: EpisodeContext) -> bool:
        assert self._replies, "a recipe with no teacher cannot ask for this"
        prompt = self._environment.solve_prompt(context.task)
        room = max(self._recipe.reply.max_tokens, self._recipe.attempt.max_tokens)
        solutions = replace(self._replies, name="solve")
        (solution,) = await solutions.sample(context, prompt, 1, (), max_tokens=room)
        return await self._environment.grade(context.task, solution.text) == 1

    async def reply(
        self, context: EpisodeContext, dialogue: Dialogue, candidate: Candidate, index: int | str
    ) -> Candidate:
        """The candidate with its replies. One that is already dropped costs no request.

        A written reply that leaks is asked for once more, and then flagged.
        """
        if candidate.answers or not self._recipe.dialogue.admits(candidate.flags):
            return candidate
        task, question = context.task, candidate.question
        keep_leaks = self._recipe.dialogue.leaks == "keep"

        async def checked(text: str, reasoning: str, fact: int | None = None) -> Reply:
            leak = await self._environment.leaks(task, dialogue, Exchange(question, text))
            scored = bool(text) and (keep_leaks or not leak)
            return Reply(text, reasoning, leak.reason if leak else None, scored, fact)

        async def written(drawn: Completion) -> Reply:
            text = await self._environment.reply(task, dialogue, question, drawn.text)
            return await checked(text.strip(), drawn.reasoning)

        async def draw(n: int, *, again: bool) -> list[Reply]:
            if not self._replies:
                return [] if again else [await written(Completion(""))]
            prompt = self._environment.reply_prompt(task, dialogue, question, again=again)
            drawn = await self._replies.sample(context, prompt, n, (index, again))
            return await together(map(written, drawn))

        if (facts := self._environment.known_facts(task)) is not None:
            fact, reasoning, readable = await self.match(context, facts, question)
            if fact is None:
                replies = [
                    Reply(self._environment.no_fact_reply, reasoning, unreadable=not readable)
                ]
            else:
                replies = [await checked(facts[fact].text, reasoning, fact)]
        else:
            replies = await draw(self._recipe.reply.samples, again=False)
            if not keep_leaks and (leaked := sum(r.leak is not None for r in replies)):
                replies += await draw(leaked, again=True)

        scored = [r for r in replies if r.scored]
        flags = candidate.flags
        if any(r.leak is not None for r in scored or replies):
            flags += (Flag.LEAK,)
        elif not scored:
            flags += (Flag.NO_REPLY,)
        return replace(candidate, replies=tuple(replies), flags=flags)
