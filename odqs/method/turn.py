"""One turn: propose candidates, reply to them, rank them, and check those that may be exported.

One candidate may answer at once. It is scored by fresh attempts, whatever its own words are, so it
is ranked as a placeholder. Only then does it get a real message, which must fit its rank. The
second half of this module finds that message.
"""

import random
from collections.abc import Sequence
from dataclasses import replace

from odqs.core.concurrency import together
from odqs.core.engine import Completion
from odqs.core.records import ANSWER_NOW, Answer, Candidate, Dialogue, Flag, Turn, work_after
from odqs.core.scores import GOOD_ANSWER, Method, Score
from odqs.core.tool_calls import split_calls
from odqs.method.agents import Agents
from odqs.method.context import EpisodeContext
from odqs.method.facts import after
from odqs.method.ranking import Ranking, rank
from odqs.tasks import Task

# The search for a real answer draws attempts in batches of these sizes, until one fits.
_BATCHES = (1, 3, 4)


async def play_turn(
    context: EpisodeContext,
    agents: Agents,
    method: Method,
    dialogue: Dialogue,
    baseline: Score,
    earlier: Sequence[Turn] = (),
) -> tuple[Turn, Score | None]:
    """Ask several questions, and score each by the attempts that follow its replies.

    An agent first takes the steps that ask nothing, once for all candidates.
    Also returns the followed candidate's score, where it can serve as the next baseline.
    """
    work, first = await agents.student.work(context, earlier)
    context = replace(context, work=work_after(earlier).then(work))
    prompt, asked = await agents.student.ask(context, dialogue, first)
    candidates = await together(
        agents.teacher.reply(context, dialogue, candidate, i) for i, candidate in enumerate(asked)
    )
    # An evaluation's turn can give no pair, and is read only once.
    has_choice = len(candidates) > 1 or agents.recipe.ask.candidates > 1
    ranking, followed = await _ranked(context, agents, method, dialogue, candidates, has_choice)
    baseline = ranking.baseline or baseline
    turn = Turn(prompt, baseline, ranking.candidates, ranking.best, followed, work=work)
    if has_choice:
        turn = await _with_real_answer(context, agents, dialogue, turn)
        turn = await _with_checked_rivals(context, agents, dialogue, turn)
    return turn, None if followed is None else ranking.carried[followed]


async def _ranked(
    context: EpisodeContext,
    agents: Agents,
    method: Method,
    dialogue: Dialogue,
    candidates: list[Candidate],
    has_choice: bool,
) -> tuple[Ranking, int | None]:
    """The ranking, and the candidate that the dialogue follows.

    If that one or the best fails a second check, it is dropped, and the others are ranked again.
    """
    task, ranking = context.task, Ranking(())
    while True:
        ranking = await rank(context, agents, method, dialogue, candidates, ranking.entrants)
        dice, followed = random.Random(context.seed("follow")), ranking.leader
        others = [place for place in ranking.carried if place != followed]
        if others and dice.random() < agents.recipe.dialogue.explore:
            followed = dice.choice(others)
        candidates, is_sound = list(ranking.candidates), True
        for place in {ranking.best, followed}:
            if place is not None:
                candidate = candidates[place]
                if has_choice and not await agents.reader.certainty(task, dialogue, candidate):
                    candidate = candidate.dropped(Flag.DISPUTED)
                candidates[place] = await agents.teacher.with_leak_judge(task, dialogue, candidate)
                is_sound = is_sound and candidates[place].score is not None
        if is_sound:
            return ranking, followed
        candidates = [replace(candidate, score=None) for candidate in candidates]


async def _with_checked_rivals(
    context: EpisodeContext, agents: Agents, dialogue: Dialogue, turn: Turn
) -> Turn:
    """The turn, with each rival's confidence lowered by the doubt in both sides' readings.

    A rival that fails its second check is dropped. One that can be in no pair is not checked.
    """
    if turn.best is None or turn.candidates[turn.best].placeholder:
        return turn
    best, reader = turn.candidates[turn.best], agents.reader
    of_best = await reader.certainty(context.task, dialogue, best)

    async def checked(rival: Candidate) -> Candidate:
        if not (rival.score and rival.score.confidence and best.score) or rival.origin == "peer":
            return rival
        if (rival.score.rate, rival.score.cost) == (best.score.rate, best.score.cost):
            return rival
        if not (certainty := await reader.certainty(context.task, dialogue, rival)):
            return rival.dropped(Flag.DISPUTED)
        confidence = rival.score.confidence * certainty * of_best
        return replace(rival, score=replace(rival.score, confidence=confidence))

    return replace(turn, candidates=tuple(await together(map(checked, turn.candidates))))


# The candidate that answers at once


async def _with_real_answer(
    context: EpisodeContext, agents: Agents, dialogue: Dialogue, turn: Turn
) -> Turn:
    """The turn, with a real message for the candidate that answers at once, if a row needs one."""
    ask, candidates = agents.recipe.ask, list(turn.candidates)
    # A prompt that asks for fixed words in place of an answer must be followed by those.
    has_fixed_words = ANSWER_NOW in f"{ask.system} {ask.instruction}"
    # In mid-message, the episode's closing is the answer.
    if has_fixed_words or not agents.environment.graded or turn.prompt[-1]["role"] == "assistant":
        return turn
    for place, candidate in enumerate(candidates):
        if candidate.answers and candidate.is_live and candidate.score:
            candidates[place] = await _answered(context, agents, dialogue, turn, place)
    return replace(turn, candidates=tuple(candidates))


async def _answered(
    context: EpisodeContext, agents: Agents, dialogue: Dialogue, turn: Turn, place: int
) -> Candidate:
    """The candidate with an attempt that is right if it won, and wrong if it lost.

    The student's own messages of this turn come first. If nothing fits, it stays a placeholder.
    """
    student, task = agents.student, after(context.task, dialogue)
    candidate, won = replace(turn.candidates[place], placeholder=True), place == turn.best
    assert candidate.score
    if won and candidate.score.value < GOOD_ANSWER:
        # It is in no pair. An agent that only asked, and in vain, goes on with an attempt's first
        # step, since what it then sees may show it what to ask.
        if not turn.work or any(c.answers and c.call for c in turn.candidates):
            return candidate
        (attempt,) = await student.attempt(context, dialogue, draw=-1)
        return replace(candidate, action=attempt.calls[0]) if attempt.calls else candidate

    reference = _reference_call(agents, task)

    async def fitting(attempt: Completion) -> Candidate | None:
        if attempt.cut_off or not attempt.text.strip():
            return None
        grade = await agents.environment.grade(task, attempt.text.strip())
        if grade is None or (grade == 1) != won:
            return None
        action = student.answer_in(context, attempt, won=won)
        if isinstance(action, Answer) and action.is_broken:
            return None
        # The grader forgives a value's case and spacing, which a chosen side should not teach.
        if won and reference and isinstance(action, Answer):
            action = replace(action, calls=reference.calls)
        answered = replace(candidate, action=action, placeholder=False)
        # A side that asks would teach the wrong thing about asking.
        if (
            not answered.calls
            and await agents.reader.asks(task, dialogue, attempt.text) is not False
        ):
            return None
        return answered if await agents.reader.certainty(task, dialogue, answered) else None

    own = [student.attempt_in(context, c) for c in turn.candidates if c.origin == "student"]
    batches = () if student.guesses_freely(task) and not won else _BATCHES
    for draw, n in enumerate((0, *batches)):
        drawn = await student.attempt(context, dialogue, n, draw=-draw) if n else own
        if n and (tools := agents.environment.tool_schemas(task)):
            # Made to call, a weak student makes up a tool, which teaches nothing about asking.
            offered = {tool["function"]["name"] for tool in tools}
            drawn = [said for said in drawn if said and {c.name for c in said.calls} <= offered]
        # The student's own mistake is the better rejected side, so it gets one more try at that.
        by_rule = reference if draw == (0 if won else 1) else None
        for attempt in filter(None, (*drawn, by_rule)):
            if answered := await fitting(attempt):
                return answered
    return candidate


def _reference_call(agents: Agents, task: Task) -> Completion | None:
    """The task's own call, as far as the user has told it. It is wrong while that lacks a fact."""
    if not (tools := agents.environment.tool_schemas(task)):
        return None
    text = agents.environment.reference(task) or ""
    return Completion(text, calls=split_calls(text, tools)[1])
