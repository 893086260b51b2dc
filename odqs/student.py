"""The student proposes questions. Those not worth a reply are flagged before they cost one."""

import re
from collections.abc import Sequence

from odqs.engine import Completion, Engine
from odqs.environments import Environment
from odqs.play import Play, Sampler
from odqs.recipe import Recipe
from odqs.records import Candidate, Dialogue, Flag, Message

# Words, numbers and operators: "3 + 4?" and "3 * 4?" are different questions.
_TOKENS = re.compile(r"\d+(?:\.\d+)?|\w+|[-+*/^<>=%×÷−]")


def gist(question: str) -> str:
    """What is left of a question without its case, spacing, punctuation and emphasis."""
    return " ".join(_TOKENS.findall(question.replace("**", "").casefold())).strip("-* ")


class Student:
    def __init__(self, recipe: Recipe, environment: Environment, engine: Engine) -> None:
        self._recipe = recipe
        self._environment = environment
        self._questions = Sampler(engine, "ask", recipe.ask)

    async def ask(
        self, play: Play, dialogue: Dialogue
    ) -> tuple[tuple[Message, ...], list[Candidate]]:
        """The prompt, and all that was sampled from it in search of `ask.candidates` good ones."""
        prompt = self._environment.ask_prompt(play.task, dialogue)
        candidates: list[Candidate] = []
        for batch in range(1 + self._recipe.ask.resamples):
            usable = sum(self._recipe.dialogue.admits(c.flags) for c in candidates)
            if not (missing := self._recipe.ask.candidates - usable):
                break
            for drawn in await self._questions.sample(
                play, prompt, missing, (len(dialogue), batch)
            ):
                flag = await self._flag(play, dialogue, drawn, candidates)
                flags = (flag,) if flag else ()
                candidates.append(Candidate(drawn.text.strip(), drawn.reasoning, flags=flags))
        return tuple(prompt), candidates

    async def _flag(
        self, play: Play, dialogue: Dialogue, drawn: Completion, others: Sequence[Candidate]
    ) -> Flag | None:
        said = gist(drawn.text)
        if drawn.cut_off:
            return Flag.CUT_OFF
        if not said:
            return Flag.EMPTY
        if any(said == gist(exchange.question) for exchange in dialogue):
            return Flag.REPEAT
        if any(said == gist(c.question) for c in others if Flag.CUT_OFF not in c.flags):
            return Flag.DUPLICATE
        return await self._environment.question_flag(play.task, dialogue, drawn.text)
