"""The teacher replies to a question: with the facts that it asks for, or else in its own words."""

from collections.abc import Sequence
from dataclasses import replace

from odqs.core.concurrency import together
from odqs.core.engine import Completion, Engine
from odqs.core.records import Candidate, Dialogue, Exchange, Flag, Reply
from odqs.method.context import EpisodeContext, Sampler
from odqs.method.environment import Environment
from odqs.method.reader import Reader
from odqs.recipe.keys import AUTO
from odqs.tasks import Task


class Teacher:
    """With no `engine`, the task's facts or the environment's rules reply."""

    def __init__(self, environment: Environment, reader: Reader, engine: Engine | None) -> None:
        self._recipe, self._environment, self._reader = environment.recipe, environment, reader
        self._replies = Sampler(engine, "reply", self._recipe.reply) if engine else None
        self._keeps_leaks = self._recipe.dialogue.leaks == "keep"

    def samples_replies(self, task: Task) -> bool:
        """Whether a question is judged by several replies."""
        writes = self._replies is not None and self._environment.known_facts(task) is None
        return writes and self._recipe.reply.samples != 1

    async def solves(self, context: EpisodeContext) -> bool | None:
        """Whether its solution is right, or None if that was cut off or cannot be read."""
        assert self._replies, "a recipe with no teacher cannot ask for this"
        prompt = self._environment.solve_prompt(context.task)
        room = max(self._recipe.reply.max_tokens, self._recipe.attempt.max_tokens)
        solutions = replace(self._replies, name="solve")
        if self._recipe.reply.samples == AUTO:  # the temperature is there for racing
            greedy = self._recipe.reply.model_copy(update={"temperature": 0.0})
            solutions = replace(solutions, step=greedy)
        (solution,) = await solutions.sample(context, prompt, 1, (), max_tokens=room)
        if solution.cut_off:
            return None
        grade = await self._environment.grade(context.task, solution.text)
        return None if grade is None else grade == 1

    async def reply(
        self, context: EpisodeContext, dialogue: Dialogue, candidate: Candidate, index: int | str
    ) -> Candidate:
        """The candidate with its first replies. One that is already dropped costs no request."""
        environment, task, rules = self._environment, context.task, self._recipe.dialogue
        if candidate.answers or not rules.admits(candidate.flags):
            return candidate
        if (match := await self._reader.match(task, dialogue, candidate.question)) is None:
            return candidate.dropped(Flag.UNMATCHED)
        if match.is_solution:
            candidate = candidate.flagged(Flag.ASKS_ANSWER)
            if not rules.admits(candidate.flags):
                return candidate
        if (facts := environment.known_facts(task)) is None:
            n = self._recipe.reply.at_first
            return await self.reply_again(context, dialogue, candidate, n, (index,))
        asked = len(match.facts) + match.others
        if not match.facts or (environment.one_topic_a_question and asked > 1):
            return _with_replies(candidate, [Reply(environment.prompts.no_fact, others=asked)])
        text = environment.fact_reply([facts[place] for place in match.facts], match.others)
        told = Reply(text, facts=match.facts, others=match.others)
        checked = await self._with_leak_rule(task, dialogue, candidate.question, told)
        return _with_replies(candidate, [checked])

    async def reply_again(
        self,
        context: EpisodeContext,
        dialogue: Dialogue,
        candidate: Candidate,
        n: int,
        place: tuple[object, ...],
    ) -> Candidate:
        """The candidate with `n` more written replies. One that leaks is asked for once more."""
        task, question = context.task, candidate.question

        async def draw(n: int, *, again: bool) -> list[Reply]:
            drawn = [] if again else [Completion("")]
            if self._replies:
                prompt = self._environment.reply_prompt(task, dialogue, question, again=again)
                drawn = await self._replies.sample(context, prompt, n, (*place, again))
            return await together(read(completion, again) for completion in drawn)

        async def read(drawn: Completion, again: bool) -> Reply:
            text = await self._environment.reply(task, dialogue, question, drawn.text)
            cut_off = drawn.cut_off and _reaches_the_end(text.strip(), drawn.text.strip())
            reply = Reply(text.strip(), drawn.reasoning, again=again, cut_off=cut_off)
            return await self._with_leak_rule(task, dialogue, question, reply)

        replies = await draw(n, again=False)
        if not self._keeps_leaks and (leaked := sum(r.leak is not None for r in replies)):
            replies += await draw(leaked, again=True)
        return _with_replies(candidate, replies)

    async def with_leak_judge(
        self, task: Task, dialogue: Dialogue, candidate: Candidate
    ) -> Candidate:
        """The candidate, dropped unless the judge or the kind's rule clears each of its replies.

        The rule alone has seen them so far, since most candidates are never chosen.
        """
        if self._keeps_leaks or not self._environment.solution(task):
            return candidate
        exchanges = {e for e in candidate.exchanges if e.reply != self._environment.prompts.no_fact}
        verdicts = await together(self._reader.leaks(task, dialogue, e) for e in exchanges)
        leaks = {e.reply: v.reason for e, v in zip(exchanges, verdicts, strict=True) if v.holds}
        if leaks:
            replies = (replace(r, leak=leaks.get(r.text, r.leak)) for r in candidate.replies)
            return replace(candidate, replies=tuple(replies)).dropped(Flag.LEAK)
        # The user wrote the facts, so with no model to read them they are taken on trust.
        is_written = self._replies and not candidate.facts
        is_unchecked = is_written and any(verdict.holds is None for verdict in verdicts)
        return candidate.dropped(Flag.UNREAD_REPLY) if is_unchecked else candidate

    async def _with_leak_rule(
        self, task: Task, dialogue: Dialogue, question: str, reply: Reply
    ) -> Reply:
        leak = await self._environment.leaks(task, dialogue, Exchange(question, reply.text))
        scored = bool(reply.text) and not reply.cut_off and (self._keeps_leaks or not leak)
        return replace(reply, leak=leak.reason if leak else None, scored=scored)


def _reaches_the_end(reply: str, said: str) -> bool:
    """A kind may take only a ruling from the start of what was said, and that is whole."""
    return said.endswith(reply) or said[-20:] in reply


def _with_replies(candidate: Candidate, more: Sequence[Reply]) -> Candidate:
    """It is flagged if a reply that counts has leaked, or if none counts."""
    replies = (*candidate.replies, *more)
    scored = [reply for reply in replies if reply.scored]
    if any(reply.leak is not None for reply in scored or replies):
        candidate = candidate.flagged(Flag.LEAK)
    elif not scored:
        candidate = candidate.flagged(Flag.REPLY_CUT_OFF if replies[-1].cut_off else Flag.NO_REPLY)
    return replace(candidate, replies=replies)
