"""`dialogue.may_answer` and `dialogue.question_cost`."""

from collections import Counter

import pytest

from odqs.core.records import ANSWER_NOW, Figure, Flag
from odqs.method.context import EpisodeContext
from odqs.method.episode import play_episode
from odqs.scoring.pairs import Pairing
from odqs.tasks import Task
from tests.stage import PEARS, Scripted, agents_of, recipe_with

FACT = "A layer has 6 pears."
GAPPED = Task(
    "gapped", "1", {"question": "A basket has 3 layers. How many?", "answer": "18", "notes": FACT}
)
GOOD, DULL = "What does a layer hold?", "Is it raining?"
METHODS = ["exact", "fixed", "adaptive"]


def knows(request):
    return "6 pears" in str(request.messages)


async def play(task, says=(GOOD, DULL), *, chance=lambda r: float(knows(r)), **keys):
    """`says` are the student's candidates, or a function from its request to them."""

    def say(request, i):
        if "one short question" in request.messages[-1]["content"]:
            return (says(request) if callable(says) else says)[i]
        return "Answer: 18" if i < chance(request) * request.n else "Answer: 9"

    rules = {"dialogue.may_answer": True, "dialogue.explore": 0, "ask.resamples": 0}
    recipe = recipe_with(rules | {"ask.candidates": 2} | keys)
    teacher = Scripted(lambda r, i: FACT if GOOD in r.messages[-1]["content"] else "No idea.")
    episode = await play_episode(
        EpisodeContext(task), agents_of(recipe, Scripted(say, chance), teacher)
    )
    pairing = Pairing(recipe.pairs)
    pairs = [(p.turn, p.chosen.question, p.rejected.question) for p in pairing.pairs(episode)]
    return episode, pairs, Counter(p.reasons[0] for p in pairing.comparisons(episode) if p.reasons)


@pytest.mark.parametrize("method", METHODS)
async def test_complete_task_teaches_holding_back(method):
    episode, pairs, _ = await play(PEARS, **{"score.method": method})

    assert pairs == [(0, ANSWER_NOW, GOOD), (0, ANSWER_NOW, DULL)]
    assert (episode.method, episode.reason) == (method, "answered")
    assert [c.score.cost for c in episode.turns[0].candidates] == [0, 0.2, 0.2]
    assert [bool(c.replies) for c in episode.turns[0].candidates] == [False, True, True]


@pytest.mark.parametrize("method", METHODS)
async def test_incomplete_task_teaches_asking_and_then_stopping(method):
    _, pairs, _ = await play(GAPPED, **{"score.method": method})
    assert pairs == [(0, GOOD, ANSWER_NOW), (0, GOOD, DULL), (1, ANSWER_NOW, DULL)]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("cost", "best"), [(0.1, GOOD), (0.7, ANSWER_NOW)])
async def test_question_wins_only_if_its_gain_is_above_its_cost(method, cost, best):
    keys = {"score.method": method, "dialogue.question_cost": cost}
    episode, _, _ = await play(GAPPED, chance=lambda r: 1 if knows(r) else 0.6, **keys)
    assert episode.turns[0].taken.question == best


@pytest.mark.parametrize("method", METHODS)
async def test_answering_is_a_wrong_attempt_where_it_loses_and_a_right_one_where_it_wins(method):
    episode, _, _ = await play(GAPPED, **{"score.method": method})
    assert [turn.candidates[0].completion for turn in episode.turns] == ["Answer: 9", "Answer: 18"]


async def test_answering_is_in_no_pair_unless_an_attempt_bears_its_score_out():
    student = Scripted(lambda r, i: GOOD if "question" in str(r.messages) else "9", lambda r: 0.9)
    recipe = recipe_with({"dialogue.may_answer": True, "ask.candidates": 2, "dialogue.explore": 0})
    agents = agents_of(recipe, student, Scripted(lambda r, i: "No idea."))
    (pair,) = Pairing(recipe.pairs).comparisons(await play_episode(EpisodeContext(PEARS), agents))
    assert pair.reasons[0] == "no_real_answer"


async def test_statement_is_dropped_and_is_no_ask_where_the_student_must_ask():
    keys = {"dialogue.may_answer": False, "ask.candidates": 1}
    episode, _, _ = await play(GAPPED, ("Please try clearing your cache.",), **keys)
    (turn,) = episode.turns
    assert (turn.candidates[0].flags, turn.asks) == ((Flag.STATEMENT,), False)
    assert "reply" not in episode.usage


async def test_free_question_gives_no_reason_to_hold_back():
    _, pairs, lost = await play(PEARS, **{"dialogue.question_cost": 0})
    assert (pairs, lost) == ([], {"tie": 2})


@pytest.mark.parametrize("method", METHODS)
async def test_answering_wrongly_is_never_taught(method):
    episode, pairs, lost = await play(GAPPED, (DULL, "Is it red?"), **{"score.method": method})
    assert (episode.reason, pairs, lost) == ("answered", [], {"poor_answer": 2})


async def test_student_that_says_it_can_answer_adds_no_second_such_candidate():
    episode, pairs, _ = await play(PEARS, ("Sure. I can answer now!", DULL))
    assert [c.flags for c in episode.turns[0].candidates] == [(), (Flag.DUPLICATE,), ()]
    assert pairs == [(0, ANSWER_NOW, DULL)]


@pytest.mark.parametrize(
    ("task", "first", "figures"),
    [
        (PEARS, ANSWER_NOW, {"Needless asks": Figure(0)}),
        (PEARS, DULL, {"Needless asks": Figure(1)}),
        (PEARS, "What is the answer?", {"Needless asks": Figure(1)}),
        (GAPPED, GOOD, {"Missed asks": Figure(0)}),
        (GAPPED, 'Is it like {"name": "a", "parameters": {}}?', {"Missed asks": Figure(0)}),
        (GAPPED, "I can answer now if you tell me. How many?", {"Missed asks": Figure(0)}),
        (GAPPED, "Try counting them.", {"Missed asks": Figure(1)}),
        (GAPPED, "Answer: 9", {"Missed asks": Figure(1)}),
    ],
)
async def test_one_candidate_leaves_the_choice_to_the_student(task, first, figures):
    def says(request):
        return [first if len(request.messages) == 1 else ANSWER_NOW]

    episode, pairs, _ = await play(task, says, **{"ask.candidates": 1})
    assert (episode.figures, pairs) == (figures, [])
    assert {c.origin for turn in episode.turns for c in turn.candidates} == {"student"}
