"""A real answer for the candidate that answers at once, to stand in its training rows."""

from dataclasses import replace

from odqs.core.concurrency import together
from odqs.core.records import Candidate, Dialogue
from odqs.method.agents import Agents
from odqs.method.context import EpisodeContext
from odqs.method.pairs import GOOD_ANSWER
from odqs.method.questions import is_question

# Attempts in each try. A winner is right half the time or more, so one is nearly always found.
BATCHES = (1, 3, 4)


async def with_answer(
    context: EpisodeContext, agents: Agents, dialogue: Dialogue, candidate: Candidate, *, won: bool
) -> Candidate:
    """The candidate with an attempt that was graded right if it `won`, and wrong if it lost."""
    assert candidate.score
    if won and candidate.score.value < GOOD_ANSWER:
        return replace(candidate, answer="")
    for draw, n in enumerate(BATCHES):
        attempts = await agents.student.attempt(context, dialogue, n, draw=-1 - draw)
        texts = [attempt.text.strip() for attempt in attempts if not attempt.cut_off]
        grades = await together(agents.environment.grade(context.task, text) for text in texts)
        for text, grade in zip(texts, grades, strict=True):
            # A rejected side that asks would teach the student not to.
            if text and (grade == 1 if won else grade < 1 and not is_question(text)):
                return replace(candidate, answer=text)
    return replace(candidate, answer="")
