"""Questions raced over the replies of a teacher who writes freely."""

import itertools
import random
from collections import Counter
from statistics import fmean

import pytest

from benchmarks.judge import reading
from benchmarks.trust import ADAPTIVE, ONE_REPLY, simulate, wrong
from odqs import InputError
from odqs.core.records import Flag
from odqs.method.context import EpisodeContext
from odqs.method.reader import LEAKS
from odqs.scoring.posterior import chance_of_lead
from odqs.scoring.replies import Observation, Question, ReplyModel
from odqs_pipelines import export
from tests.exported import rows_of
from tests.method.test_episode import DULL, GOOD, HINT, ODD, last, pairs_of, play, student, teacher
from tests.stage import PEARS, Scripted, agents_of, recipe_with, simulated_run

METHODS = ["exact", "adaptive", "fixed"]


def varying(helps):
    """Never repeats itself. `helps(question, n)` says whether its n-th reply to that one helps."""
    counts, serial = Counter(), itertools.count(1000)

    def say(request, i):
        question = next(q for q in (GOOD, DULL, ODD) if q in last(request))
        counts[question] += 1
        said = HINT if helps(question, counts[question]) else "No idea."
        return f"{said} Note {chr(next(serial))}."

    return Scripted(say)


@pytest.mark.parametrize("method", METHODS)
async def test_question_whose_first_reply_was_lucky_gives_no_pair(method):
    def lucky():
        return varying(lambda question, n: (question, n) == (ODD, 1))

    keys = {"score.method": method}
    once = await play(student(DULL, GOOD, ODD), lucky(), keys | {"reply.samples": 1})
    raced = await play(student(DULL, GOOD, ODD), lucky(), keys)

    assert [(p.chosen.question, p.covers_reply) for p in pairs_of(once)] == [(ODD, False)] * 2
    assert pairs_of(raced) == []


@pytest.mark.parametrize("method", METHODS)
async def test_question_whose_replies_all_help_is_chosen_with_less_than_certainty(method):
    replying = varying(lambda question, n: question == GOOD)
    episode = await play(student(DULL, GOOD, ODD), replying, {"score.method": method})
    pairs = pairs_of(episode)

    assert [(p.chosen.question, p.covers_reply) for p in pairs] == [(GOOD, True)] * 2
    assert all(0.95 <= p.confidence < 1 for p in pairs)
    assert all(0.5 < p.expected_margin < p.score_chosen - p.score_rejected + 0.02 for p in pairs)


@pytest.mark.parametrize(("own", "asked"), [({ODD: "Who knows."}, 2), ({}, 4)])
async def test_steady_teacher_is_asked_twice_or_for_a_shared_text_four_times(own, asked):
    asking = student(DULL, GOOD, ODD)
    episode = await play(asking, teacher(own), {"score.method": "exact"})

    assert len(pairs_of(episode)) == 2
    assert max(len(candidate.replies) for candidate in episode.turns[0].candidates) == asked
    assert episode.usage["attempt"].requests == 1 + 3


@pytest.mark.parametrize("method", ["exact", "adaptive"])
async def test_stock_replies_that_come_whatever_is_asked_give_next_to_no_pair(method):
    dice, pairs = random.Random(0), []
    for _ in range(40):
        tossing = Scripted(lambda request, i: dice.choice([HINT, "No idea."]))
        pairs += pairs_of(await play(student(DULL, GOOD, ODD), tossing, {"score.method": method}))
    assert len(pairs) <= 4


def test_exact_rates_within_one_cell_of_the_grid_keep_their_order():
    questions = [Question([Observation(rate, None)] * 5) for rate in (0.44, 0.56)]
    model = ReplyModel(questions, reply_luck=True)
    assert chance_of_lead(model.draws[1] - model.draws[0]) > 0.95
    assert fmean(model.belief(1)) == pytest.approx(0.56, abs=0.01)


async def test_teacher_solves_greedily_where_replies_are_raced():
    replying = Scripted(lambda request, i: f"Answer: {0 if request.temperature else 18}")
    agents = agents_of(recipe_with({"select.teacher_solves": True}), None, replying)
    assert await agents.teacher.solves(EpisodeContext(PEARS))


async def test_turn_in_which_nothing_helps_gets_no_second_reply():
    asking = student(DULL, GOOD, ODD, odds=lambda request: 0.0)
    episode = await play(asking, varying(lambda question, n: False), {"score.method": "exact"})
    assert episode.usage["reply"].samples == 3


async def test_dialogue_goes_on_from_the_median_reply():
    rates = {"first": 0.9, "second": 0.1, "third": 0.4}
    asking = student(GOOD, odds=lambda r: next((p for k, p in rates.items() if k in last(r)), 0))
    replying = Scripted(lambda r, i: f"The {list(rates)[i]} idea.")
    keys = {"score.method": "exact", "reply.samples": 3, "ask.candidates": 1, "score.k": 2}
    episode = await play(asking, replying, keys)
    score = episode.turns[0].taken.score

    assert episode.dialogue_at(1)[0].reply == "The third idea."
    assert episode.final.rate == 0.4
    assert [each.rate for each in score.by_reply] == [0.4, 0.9, 0.1]
    assert score.value == score.pass_at(2) == pytest.approx((0.99 + 0.19 + 0.64) / 3)


async def test_later_reply_that_leaks_is_left_out_and_the_question_stays():
    said = iter([HINT, "The answer is 18.", "The answer is 18.", *[f"{HINT} Go on."] * 3])
    episode = await play(
        student(GOOD), Scripted(lambda r, i: next(said, HINT)), {"ask.candidates": 1}
    )
    (candidate,) = episode.turns[0].candidates

    assert Flag.LEAK not in candidate.flags
    assert sum(reply.leak is not None for reply in candidate.replies) == 2
    assert len(candidate.score.by_reply) == len(candidate.exchanges) == 5
    assert not any("18" in exchange.reply for exchange in candidate.exchanges)


@pytest.mark.parametrize("method", METHODS)
async def test_race_goes_on_without_a_winner_that_leaks_and_repeats_no_request(method):
    helping = varying(lambda question, n: question != DULL)

    def say(request, i):
        if request.lead == LEAKS.lead:
            return f"{LEAKS.lead} {'yes' if GOOD in last(request) else 'no'}"
        return reading(request.messages) or helping.say(request, i)

    asking, replying = student(GOOD, ODD, DULL), Scripted(say, reads=False)
    episode = await play(asking, replying, {"score.method": method})
    sent = [repr(request) for request in (*asking.requests, *replying.requests)]

    assert episode.turns[0].candidates[0].flags == (Flag.LEAK,)
    assert [(p.chosen.question, p.rejected.question) for p in pairs_of(episode)] == [(ODD, DULL)]
    assert len(sent) == len(set(sent))


async def test_answering_at_once_is_raced_without_a_reply():
    keys = {"dialogue.may_answer": True, "ask.instruction": "Ask me.", "score.method": "adaptive"}
    episode = await play(student(DULL, GOOD, ODD), varying(lambda q, n: q == GOOD), keys)
    answering = episode.turns[0].candidates[0]

    assert (answering.answers, answering.replies) == (True, ())
    assert answering.completion in [pair.rejected.completion for pair in pairs_of(episode)]


@pytest.mark.parametrize(
    ("keys", "samples", "temperature"),
    [
        ({}, "auto", 0.8),
        ({"reply.temperature": 1.2}, "auto", 1.2),
        ({"reply.samples": "Auto"}, "auto", 0.8),
        ({"reply.samples": 3}, 3, 0.8),
        ({"reply.samples": 1}, 1, 0),
        ({"reply.temperature": 0}, 1, 0),
        ({"tasks.kind": "text"}, 1, 0),
        ({"tasks.kind": "text", "reply.matcher": "none"}, "auto", 0.8),
    ],
)
def test_replies_are_raced_unless_the_recipe_asks_for_one_or_has_facts(keys, samples, temperature):
    reply = recipe_with(keys).reply
    assert (reply.samples, reply.temperature) == (samples, temperature)


@pytest.mark.parametrize("samples", [0, "many", True, 1.5])
def test_number_of_replies_that_is_none_is_refused(samples):
    with pytest.raises(InputError, match=r"reply\.samples: expected auto, or a whole number"):
        recipe_with({"reply.samples": samples})


@pytest.mark.parametrize("keys", [{}, ONE_REPLY])
def test_pairs_from_one_reply_are_marked_in_their_column_and_on_the_card(tmp_path, keys):
    run = simulated_run(tmp_path, keys | {"dialogue.turns": 1}, tasks=12, luck=1)
    rows = rows_of(run, "dpo")

    assert {row["covers_reply"] for row in rows} == {not keys}
    assert export(run).one_reply_pairs == len(rows) * bool(keys)
    assert ("`covers_reply` false" in (run / "README.md").read_text()) == bool(keys)
    assert all(0 < row["expected_margin"] <= 1 for row in rows)


async def test_pairs_are_right_where_luck_is_as_wide_as_merit():
    ours = await simulate(60, ADAPTIVE, spread=2, luck=2)
    assert len(ours.pairs()) > 35
    assert wrong(ours.pairs()) < 5
    assert ours.replies <= 25
