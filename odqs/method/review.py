"""After the last turn: the environment's own figures, and the student's closing words."""

from collections import defaultdict
from collections.abc import Sequence

from odqs.core.engine import Completion
from odqs.core.errors import ContextOverflow
from odqs.core.records import Closing, Dialogue, Figure, Turn
from odqs.method.agents import Agents
from odqs.method.context import EpisodeContext
from odqs.method.parts import Ending


async def review(
    context: EpisodeContext, agents: Agents, turns: Sequence[Turn], dialogue: Dialogue
) -> tuple[dict[str, Figure], Closing | None]:
    attempts: defaultdict[Dialogue, list[Completion]] = defaultdict(list)

    async def attempt(after: Dialogue) -> Completion:
        try:
            attempts[after] += await agents.student.attempt(
                context, after, draw=len(attempts[after])
            )
        except ContextOverflow:
            # Leaving the episode out of the figures would flatter a student that rambles.
            attempts[after].append(Completion("", cut_off=True))
        return attempts[after][-1]

    environment, asked = agents.environment, sum(turn.asks for turn in turns)
    try:
        figures = await environment.review(context.task, Ending(dialogue, asked, attempt))
    except ContextOverflow:  # the judge's
        return {}, None
    if attempts[dialogue] and not (last := attempts[dialogue][-1]).cut_off:
        prompt = tuple(environment.attempt_prompt(context.task, dialogue))
        if (
            prompt[-1]["role"] == "assistant"
            and await environment.grade(context.task, last.text) == 1
        ):
            return figures, Closing(prompt, last.text)
    return figures, None
