"""The teacher replies to a question. A reply that leaks is asked for once more, then flagged."""

from dataclasses import replace

from odqs.concurrency import together
from odqs.engine import Engine
from odqs.environments import Environment
from odqs.play import Play, Sampler
from odqs.recipe import Recipe
from odqs.records import Candidate, Dialogue, Exchange, Flag, Reply


class Teacher:
    def __init__(self, recipe: Recipe, environment: Environment, engine: Engine) -> None:
        self._recipe = recipe
        self._environment = environment
        self._replies = Sampler(engine, "reply", recipe.reply)
        room = max(recipe.reply.max_tokens, recipe.attempt.max_tokens)
        self._solutions = Sampler(
            engine, "solve", recipe.reply.model_copy(update={"max_tokens": room})
        )

    async def solves(self, play: Play) -> bool:
        prompt = self._environment.solve_prompt(play.task)
        (solution,) = await self._solutions.sample(play, prompt, 1, ())
        return await self._environment.grade(play.task, solution.text) == 1

    async def reply(
        self, play: Play, dialogue: Dialogue, candidate: Candidate, index: int
    ) -> Candidate:
        """The candidate with its replies. One that is already dropped costs no request."""
        if not self._recipe.dialogue.admits(candidate.flags):
            return candidate
        keep_leaks = self._recipe.dialogue.leaks == "keep"

        async def draw(n: int, *, again: bool) -> list[Reply]:
            task, question = play.task, candidate.question
            prompt = self._environment.reply_prompt(task, dialogue, question, again=again)
            drawn = await self._replies.sample(play, prompt, n, (len(dialogue), index, again))
            exchanges = [Exchange(question, completion.text) for completion in drawn]
            leaks = await together(self._environment.leaks(task, dialogue, e) for e in exchanges)
            return [
                Reply(
                    text=completion.text.strip(),
                    reasoning=completion.reasoning,
                    leak=leak.reason if leak else None,
                    scored=bool(completion.text.strip()) and (keep_leaks or not leak),
                )
                for completion, leak in zip(drawn, leaks, strict=True)
            ]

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
