"""Scores a dialogue, and ranks the candidates that may follow it.

One method scores a whole episode. Nothing here reads `pairs.*`, so export may change those freely.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from odqs.core.concurrency import together
from odqs.core.errors import NoProbabilities
from odqs.core.records import Answer, Candidate, Dialogue, Flag
from odqs.core.scores import GOOD_ANSWER, Method, Score
from odqs.judging.matchers import names_topic
from odqs.method.agents import Agents
from odqs.method.context import EpisodeContext
from odqs.method.facts import after, needed, state_of, waste
from odqs.method.race import Attempts, Entrant, ReplyRace, StateRace
from odqs.recipe.keys import PASS_AT_K
from odqs.scoring.posterior import chance_of_lead

# A task is skipped only if its facts are seen not to help in this many rounds of attempts.
_ROUNDS_TO_SKIP = 2


@dataclass(frozen=True)
class Ranking:
    """A turn's candidates with their scores, and with any replies that sampling added.

    `leader` is the best of those that the dialogue can follow. `best` is the same, unless a logged
    answer wins. `carried` has each followable candidate's score as the next baseline, or None if
    that must be measured afresh. `baseline` is the turn's own, where ranking measured it better.
    """

    candidates: tuple[Candidate, ...]
    best: int | None = None
    leader: int | None = None
    carried: dict[int, Score | None] = field(default_factory=dict)
    baseline: Score | None = None
    entrants: Sequence[Entrant] = ()


async def first_score(context: EpisodeContext, agents: Agents) -> tuple[Method, Score | None]:
    """The method for this episode, and the score with no dialogue."""
    recipe, rules = agents.recipe, agents.recipe.score
    if rules.measure != PASS_AT_K:
        return "exact", await score_of(context, agents, "exact", ())
    may_be_exact = rules.method in ("auto", "exact") and not recipe.why_not_exact()
    if may_be_exact and agents.environment.short_answer(context.task):
        with suppress(NoProbabilities):
            return "exact", await score_of(context, agents, "exact", ())
    method: Method = rules.method if rules.method in ("fixed", "adaptive") else rules.otherwise
    enough = recipe.select.student_score_below if method == "adaptive" else None
    return method, await score_of(context, agents, method, (), enough)


async def score_of(
    context: EpisodeContext,
    agents: Agents,
    method: Method,
    dialogue: Dialogue,
    enough: float | None = None,
) -> Score | None:
    """The score of a dialogue as it stands, or None if no attempt after it can be read.

    Sampling ends after one round if the score is `enough`, even should all further attempts fail.
    """
    if agents.recipe.score.is_the_kinds_own:
        return Score.of_rate(await agents.environment.measure(context.task, dialogue), 1)
    if _is_by_state(context, agents):
        attempts = Attempts(context, agents, method, state_of(dialogue))
        await attempts.add_round()
    else:
        attempts = Attempts(context, agents, method, dialogue, ("baseline",))
        if enough:
            await attempts.add_round()
        if attempts.left and not (enough and attempts.least >= enough):
            await attempts.add(attempts.left)
    return attempts.score if attempts.grades else None


async def is_hopeless(context: EpisodeContext, agents: Agents, method: Method) -> bool:
    """Whether the task's facts leave the score too low, or raise it too little to repay a question.

    A turn would score the same states, so these attempts cost nothing where the task is played.
    """
    task, recipe, environment = context.task, agents.recipe, agents.environment
    floor, facts = recipe.select.score_with_facts_above, environment.known_facts(task) or ()
    # Holding back is learnt from complete tasks, so only a raised floor skips one.
    if floor is None or not (floor or needed(facts)) or not _is_by_state(context, agents):
        return False
    states = dict.fromkeys([frozenset[int](), needed(facts), frozenset(range(len(facts)))])
    tried = [Attempts(context, agents, method, state) for state in states]
    for _ in range(_ROUNDS_TO_SKIP):
        await together(attempts.add_round() for attempts in tried)
        if not all(attempts.grades for attempts in tried):  # The turn will count them as unread.
            return False
        scores = [attempts.score.value for attempts in tried]
        gains = max(scores) > scores[0] + recipe.dialogue.question_cost
        if max(scores) > floor and (gains or scores[0] >= GOOD_ANSWER):
            return False
    return True


async def rank(
    context: EpisodeContext,
    agents: Agents,
    method: Method,
    dialogue: Dialogue,
    candidates: Sequence[Candidate],
    earlier: Sequence[Entrant] = (),
) -> Ranking:
    """Score the candidates that follow `dialogue`. A question comes with its first replies.

    A candidate that was dropped comes back as it is. A logged answer is a given text, so it is
    graded once, and the dialogue never follows it. Entrants of an `earlier` race keep their draws.
    """
    ranked = await together(_graded_if_logged(context, agents, dialogue, c) for c in candidates)
    values = {i: np.array([c.score.rate]) for i, c in enumerate(ranked) if c.score}
    logged, leader, carried = list(values), None, {}

    kept = [entrant for entrant in earlier if ranked[entrant.place].is_live]
    live = kept or _entrants(context, agents, dialogue, ranked)
    sampled = StateRace if _is_by_state(context, agents) else ReplyRace
    race = sampled(context, agents, method, dialogue, live)
    if posterior := await race.run():
        leader = race.entrants[posterior.leader].place
        for i, entrant in enumerate(race.entrants):
            ranked[entrant.place], carried[entrant.place] = race.result(i)
            values[entrant.place] = posterior.values[i]
    for unread in (entrant for entrant in live if entrant.place not in carried):
        ranked[unread.place] = unread.candidate.flagged(Flag.UNREAD)

    best = leader
    for i in logged:
        if leader is None or _wins(context, agents, ranked[i], ranked[leader]):
            best = i
    for i, candidate in enumerate(ranked):
        if best is not None and i != best and candidate.score:
            confidence = chance_of_lead(values[best] - values[i])
            ranked[i] = replace(candidate, score=replace(candidate.score, confidence=confidence))
    return Ranking(tuple(ranked), best, leader, carried, race.baseline(), race.entrants)


def _entrants(
    context: EpisodeContext, agents: Agents, dialogue: Dialogue, candidates: Sequence[Candidate]
) -> list[Entrant]:
    """The candidates that can be scored, with their costs, in the order that settles a tie."""
    facts, entrants = agents.environment.known_facts(context.task), []
    for place, candidate in enumerate(candidates):
        if candidate.is_live:
            cost = 0.0 if candidate.answers else agents.recipe.dialogue.question_cost
            if facts and candidate.facts:
                cost += waste(facts, dialogue, candidate.replies[0])
            entrants.append(Entrant(place, candidate, cost))
    if facts is not None:
        untold = needed(facts) - state_of(dialogue)

        def precedence(entrant: Entrant) -> tuple[int, int, int]:
            """The question that gets the most wins a tie, then the plainest, then the shortest."""
            got, question = untold.intersection(entrant.candidate.facts), entrant.candidate.question
            named = sum(names_topic(question, facts[index].topic) for index in got)
            return -len(got), -named, len(question)

        entrants.sort(key=precedence)
    return entrants


async def _graded_if_logged(
    context: EpisodeContext, agents: Agents, dialogue: Dialogue, candidate: Candidate
) -> Candidate:
    if not (candidate.is_logged_answer and isinstance(candidate.action, Answer)):
        return candidate
    task = after(context.task, dialogue)
    if (grade := await agents.environment.grade(task, candidate.action.attempt)) is None:
        return candidate.flagged(Flag.UNREAD)
    return replace(candidate, score=Score.of_grade(grade, agents.recipe.k))


def _wins(context: EpisodeContext, agents: Agents, logged: Candidate, leader: Candidate) -> bool:
    """A right logged answer wins only where the student, too, does best by answering.

    Elsewhere it was a lucky guess or a stronger model's, and would teach the student to guess.
    """
    assert logged.score
    assert leader.score
    is_time_to_answer = leader.answers and not context.task.needs_asking
    return is_time_to_answer and logged.score.rate == 1 > leader.score.rate


def _is_by_state(context: EpisodeContext, agents: Agents) -> bool:
    has_facts = agents.environment.known_facts(context.task) is not None
    return has_facts and not agents.recipe.score.is_the_kinds_own
