"""The method: one task's dialogue, from its selection to its last turn and its metrics."""

import json
import math
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from odqs.core.concurrency import together
from odqs.core.engine import Completion
from odqs.core.errors import ContextOverflow
from odqs.core.records import (
    Ask,
    Candidate,
    Closing,
    Dialogue,
    Episode,
    Exchange,
    Figure,
    Turn,
    Work,
    work_after,
)
from odqs.core.scores import SOLVED, Score
from odqs.method.acting import is_spent
from odqs.method.agents import Agents
from odqs.method.context import EpisodeContext
from odqs.method.environment import Ending
from odqs.method.ranking import first_score, is_hopeless, score_of
from odqs.method.student import next_step
from odqs.method.turn import play_turn
from odqs.recipe.keys import LIKELIHOOD

_ASSESSED_ATTEMPTS = 2


async def play_episode(
    context: EpisodeContext, agents: Agents, begun: Episode | None = None, seconds: float = math.inf
) -> Episode:
    """Play a task, or skip it with the reason. Any error is the caller's to record.

    After `seconds`, the episode comes back `unfinished` at the end of a turn. Give that as `begun`
    to go on with it.
    """
    context.charge(begun.usage if begun else {})
    episode = await _play(context, agents, begun, time.monotonic() + seconds)
    agents.charge_judge(context)
    return episode


async def _play(
    context: EpisodeContext, agents: Agents, begun: Episode | None, deadline: float
) -> Episode:
    rules = agents.recipe.dialogue
    episode = replace(begun or await _selected(context, agents), usage=context.usage)
    method, score, turns = episode.method, episode.final, list(episode.turns)
    if not (method and score):
        return episode

    dialogue, reason = episode.dialogue_at(len(turns)), None
    try:
        while not reason:
            context, due = context.at(len(turns)), len(turns) == rules.assess_after
            if assessment := await _assessment(context, agents, dialogue) if due else None:
                dialogue += (assessment,)
                if not (assessed := await score_of(context, agents, method, dialogue)):
                    reason = "unread"
                    break
                score = assessed
            turn, carried = await play_turn(context, agents, method, dialogue, score, turns)
            turns.append(replace(turn, assessment=assessment))
            if turn.work:
                context, score = replace(context, work=work_after(turns)), turn.baseline
            if turn.taken and turn.taken.exchanges:
                dialogue += turn.taken.exchanges[:1]
                if not (after := carried or await score_of(context, agents, method, dialogue)):
                    reason = "unread"
                    break
                score = after
            reason = _reason_to_end(context, agents, turns, dialogue, score)
            if not reason and time.monotonic() >= deadline:
                return replace(episode, turns=tuple(turns), final=score)
    except ContextOverflow:
        reason = "context_full"
    played = replace(episode, turns=tuple(turns), final=score, status="done", reason=reason)
    if reason != "unread":
        figures, closing = await _review(context, agents, turns, dialogue)
        return replace(played, figures=figures, closing=closing)
    # Only a question can be unmatched, so leaving it out would flatter a vague asker.
    if any(turn.asks for turn in turns):
        return replace(played, figures=agents.environment.asking_figures(context.task, asked=True))
    return played


async def _selected(context: EpisodeContext, agents: Agents) -> Episode:
    """An episode with no turn yet, or one that is skipped and has no final score."""
    task, select = context.task, agents.recipe.select
    facts = agents.environment.known_facts(task)
    count = None if facts is None else len(facts)
    record = partial(
        Episode,
        task.id,
        task.hash,
        dict(task.fields),
        context.play,
        usage=context.usage,
        facts=count,
        kept=dict(task.kept),
        task_facts=task.facts,
        complete=task.complete,
        system=task.system,
        family=task.family,
    )

    try:
        if defect := await agents.environment.defect(task):
            return record("skipped", defect)
        if agents.recipe.score.measure == LIKELIHOOD and not agents.environment.reference(task):
            return record("skipped", "no_reference")
        method, static = await first_score(context, agents)
        if not static:
            return record("skipped", "unread", method)
        if select.student_score_below is not None and static.value >= select.student_score_below:
            return record("skipped", "student_solves", method, static)
        if await is_hopeless(context, agents, method):
            return record("skipped", "student_fails", method, static)
        if select.teacher_solves and not (solved := await agents.teacher.solves(context)):
            why = "solution_cut_off" if solved is None else "teacher_fails"
            return record("skipped", why, method, static)
    except ContextOverflow:
        return record("skipped", "context_full")
    tools = json.dumps(schemas) if (schemas := agents.student.tools(task)) else ""
    return record("unfinished", "", method, static, final=static, tools=tools)


def _reason_to_end(
    context: EpisodeContext, agents: Agents, turns: list[Turn], dialogue: Dialogue, score: Score
) -> str | None:
    rules, taken = agents.recipe.dialogue, turns[-1].taken
    if turns[-1].is_unread:
        return "unread"
    if not taken and rules.stop_when_stuck:
        return "no_candidates"
    if taken and taken.answers and not next_step(turns[-1]):
        return "answered"
    if taken and taken.answers and is_spent(context.work, agents.recipe):
        return "last_step"
    if agents.environment.is_over(context.task, dialogue):
        return "game_over"
    if rules.stop_when_solved and score.value >= SOLVED:
        return "solved"
    return "last_turn" if len(turns) == rules.turns else None


async def _assessment(
    context: EpisodeContext, agents: Agents, dialogue: Dialogue
) -> Exchange | None:
    """The student's graded attempts and the teacher's feedback, or None if that has leaked."""
    attempts = [
        a.text.strip() for a in await agents.student.attempt(context, dialogue, _ASSESSED_ATTEMPTS)
    ]
    grades = await together(agents.environment.grade(context.task, attempt) for attempt in attempts)
    # An attempt that is marked correct is the answer, in every later prompt.
    keep_leaks = agents.recipe.dialogue.leaks == "keep"
    shown = [
        f"My attempt, marked {'correct' if grade == 1 else 'wrong'}:\n{attempt}"
        for attempt, grade in zip(attempts, grades, strict=True)
        if grade is not None and (grade < 1 or keep_leaks)
    ]
    if not shown:
        return None
    asking = Candidate(Ask("\n\n".join([*shown, agents.environment.prompts.feedback])))
    n = agents.recipe.reply.at_first
    feedback = await agents.teacher.reply_again(context, dialogue, asking, n, ("assessment",))
    feedback = await agents.teacher.with_leak_judge(context.task, dialogue, feedback)
    return feedback.exchanges[0] if feedback.exchanges else None


async def _review(
    context: EpisodeContext, agents: Agents, turns: Sequence[Turn], dialogue: Dialogue
) -> tuple[dict[str, Figure], Closing | None]:
    """The environment's metrics, and the student's closing words if it asked in mid-message."""
    attempts: defaultdict[Dialogue, list[Completion]] = defaultdict(list)
    work, recipe, student = work_after(turns), agents.recipe, agents.student
    # With one candidate, nobody but the student chose the calls that it ended with.
    is_unaided = recipe.ask.candidates == 1 and not (recipe.peer or recipe.solver)
    taken = turns[-1].taken if turns and is_unaided and student.tools(context.task) else None
    own = student.attempt_in(replace(context, work=work), taken) if taken else None

    async def attempt(after: Dialogue) -> Completion:
        at = replace(context, work=work if after == dialogue else Work())
        drawn = own if after == dialogue else None
        attempts[after].append(drawn or await _attempt(at, agents, after, len(attempts[after])))
        return attempts[after][-1]

    environment, asked = agents.environment, sum(turn.asks for turn in turns)
    try:
        first = (reply for turn in turns[:1] if turn.taken for reply in turn.taken.replies)
        ending = Ending(dialogue, asked, attempt, own, next(first, None))
        figures = await environment.review(context.task, ending)
        if recipe.dialogue.tools:
            figures |= _step_figures(work)
        if recipe.dialogue.tools and recipe.ask.candidates == 1 and environment.graded:
            final = attempts[dialogue][-1] if attempts[dialogue] else await attempt(dialogue)
            figures |= await _pass_rates(context, agents, final)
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


async def _attempt(
    context: EpisodeContext, agents: Agents, dialogue: Dialogue, draw: int
) -> Completion:
    try:
        return (await agents.student.attempt(context, dialogue, draw=draw))[0]
    except ContextOverflow:
        # Leaving the episode out of the figures would flatter a student that rambles.
        return Completion("", cut_off=True)


def _step_figures(work: Work) -> dict[str, Figure]:
    steps = work.without_questions().steps
    return {
        "Steps a task": Figure(len(steps), amount=True),
        "Steps with an error": Figure(sum(step.failed for step in steps), len(steps)),
    }


async def _pass_rates(
    context: EpisodeContext, agents: Agents, final: Completion
) -> dict[str, Figure]:
    """HiL-Bench's three conditions: the episode itself, and fresh attempts with nobody to ask."""
    task, afresh = context.task, replace(context, work=Work(), turn=None)
    conditions: dict[str, Dialogue] = {"Pass rate, no help": ()}
    if (facts := agents.environment.known_facts(task)) is not None:
        # The benchmark gives each resolution under its blocker's description.
        told = ("\n".join([*fact.topic.splitlines()[:1], fact.text]) for fact in facts)
        conditions["Pass rate, all facts"] = tuple(
            Exchange("", text, facts=(i,)) for i, text in enumerate(told)
        )
    others = await together(_attempt(afresh, agents, given, 0) for given in conditions.values())
    attempts = {"Pass rate": final, **dict(zip(conditions, others, strict=True))}
    grades = await together(agents.environment.grade(task, a.text) for a in attempts.values())
    read = {name: grade for name, grade in zip(attempts, grades, strict=True) if grade is not None}
    return {name: Figure(float(grade == 1)) for name, grade in read.items()}
