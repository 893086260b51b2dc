"""A real answer for the candidate that answers at once, to stand in its training rows."""

from dataclasses import replace

from odqs.core.concurrency import together
from odqs.core.records import Candidate, Dialogue, Turn
from odqs.method.agents import Agents
from odqs.method.context import EpisodeContext
from odqs.method.pairs import GOOD_ANSWER
from odqs.method.prompts import ANSWER_NOW
from odqs.method.questions import is_question

# Attempts in each try. A winner is right half the time or more, so one is nearly always found.
BATCHES = (1, 3, 4)


async def with_answers(
    context: EpisodeContext, agents: Agents, dialogue: Dialogue, turn: Turn
) -> Turn:
    """The scored turn, with a real answer wherever a pair may need one."""
    candidates = list(turn.candidates)
    # Without a rival it is in no pair, and in mid-message the closing is the answer.
    may_pair = sum(bool(c.score) for c in candidates) > 1 and turn.prompt[-1]["role"] == "user"
    for i, candidate in enumerate(candidates if may_pair and _answers_in_full(agents) else ()):
        if candidate.answers and candidate.is_live:
            won = i == turn.best
            candidates[i] = await _with_answer(context, agents, dialogue, candidate, won=won)
    return replace(turn, candidates=tuple(candidates))


def _answers_in_full(agents: Agents) -> bool:
    """A prompt that asks for fixed words in place of an answer must be followed by those."""
    instruction = agents.recipe.ask.instruction or ""
    return agents.environment.can_grade() and ANSWER_NOW not in instruction


async def _with_answer(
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
