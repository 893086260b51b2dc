"""The method: one task's dialogue, from its selection to its last turn."""

import random
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias, TypeVar

from odqs.concurrency import together
from odqs.environments import Environment
from odqs.errors import ContextOverflow
from odqs.play import Play
from odqs.recipe import Recipe
from odqs.records import Dialogue, Episode, Method, Score, Turn
from odqs.scoring.pass_at_k import SOLVED
from odqs.scoring.scorer import Scoring
from odqs.student import Student
from odqs.teacher import Teacher


@dataclass(frozen=True)
class Cast:
    recipe: Recipe
    environment: Environment
    student: Student
    teacher: Teacher
    scorer: Scoring


T = TypeVar("T")
# What a rollout actor does with a task: `play_episode`, or an audit's replay.
Script: TypeAlias = Callable[[Play, Cast], Awaitable[T]]


async def play_episode(play: Play, cast: Cast) -> Episode:
    """Play a task, or skip it with the reason. Any error is the caller's to record."""
    task, select, rules = play.task, cast.recipe.select, cast.recipe.dialogue
    record = partial(Episode, task.id, task.hash, dict(task.fields), play.number, usage=play.usage)

    if defect := await cast.environment.defect(task):
        return record("skipped", defect)
    try:
        method, score = await cast.scorer.begin(play)
        if select.student_score_below is not None and score.value >= select.student_score_below:
            return record("skipped", "student_solves", method, final=score)
        if select.teacher_solves and not await cast.teacher.solves(play):
            return record("skipped", "teacher_fails", method, final=score)
    except ContextOverflow:
        return record("skipped", "context_full")

    turns: list[Turn] = []
    dialogue: Dialogue = ()

    def done(reason: str, final: Score | None) -> Episode:
        return record("done", reason, method, tuple(turns), final)

    try:
        for _ in range(rules.turns):
            turn, carried = await play_turn(play, cast, method, dialogue, score)
            turns.append(turn)
            if turn.followed is None:
                return done("no_candidates", score)
            dialogue += turn.candidates[turn.followed].exchanges[:1]
            score = carried or await cast.scorer.baseline(play, method, dialogue)
            if rules.stop_when_solved and score.value >= SOLVED:
                return done("solved", score)
    except ContextOverflow:
        return done("context_full", score)
    return done("last_turn", score)


async def play_turn(
    play: Play, cast: Cast, method: Method, dialogue: Dialogue, baseline: Score
) -> tuple[Turn, Score | None]:
    """Ask several questions, and score each by the attempts that follow its reply.

    Also returns the followed candidate's score, where it can serve as the next baseline.
    """
    prompt, asked = await cast.student.ask(play, dialogue)
    candidates = await together(
        cast.teacher.reply(play, dialogue, candidate, i) for i, candidate in enumerate(asked)
    )
    answered = [i for i, candidate in enumerate(candidates) if candidate.exchanges]
    if not answered:
        return Turn(prompt, baseline, tuple(candidates)), None

    branches = [[(*dialogue, exchange) for exchange in candidates[i].exchanges] for i in answered]
    ranking = await cast.scorer.rank(play, method, branches)
    for i, score in zip(answered, ranking.scores, strict=True):
        candidates[i] = replace(candidates[i], score=score)

    dice = random.Random(play.seed("follow", len(dialogue)))
    others = [place for place in range(len(answered)) if place != ranking.best]
    explores = others and dice.random() < cast.recipe.dialogue.explore
    followed = dice.choice(others) if explores else ranking.best
    turn = Turn(prompt, baseline, tuple(candidates), answered[ranking.best], answered[followed])
    return turn, ranking.carried[followed]
