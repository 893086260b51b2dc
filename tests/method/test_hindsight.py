"""`ask.hindsight`: the peer writes questions from the facts."""

import pytest

from odqs import InputError
from odqs.core.records import ANSWER_NOW
from odqs.judging.matchers import EmbeddingMatcher, Match, Question
from odqs.method.hindsight import gives_away, hindsight_prompts, is_as_meant
from odqs.scoring.pairs import Pairing
from odqs.tasks import Fact, Task
from odqs_pipelines.jobs.plan import prompts_for
from tests.method.test_facts import inputs_of
from tests.method.test_recall import CUPS, KEYS, PENS, ROW
from tests.stage import Scripted, played

HINDSIGHT = KEYS | {"peer.model": "large", "ask.hindsight": True, "ask.peer_candidates": 1}
LOST = "What is the weather like?"


def thing_in(request):
    return request.messages[-1]["content"].split()[-1]


def play(tmp_path, row, wording="How many {} does Mia have?", keys=None):
    inputs = inputs_of(tmp_path, [ROW | row], HINDSIGHT | (keys or {}), teacher=None)
    peer = Scripted(lambda request, i: wording.format(thing_in(request)))
    (episode,) = played(inputs, student=Scripted(lambda request, i: LOST), peer=peer)
    return episode, Pairing(inputs.recipe.pairs).pairs(episode), peer


def test_student_that_never_finds_the_gap_gets_pairs(tmp_path):
    episode, pairs, _ = play(tmp_path, {"needed": [1]})
    assert {(pair.chosen.question, pair.chosen.origin) for pair in pairs} == {(PENS, "peer")}
    assert {pair.rejected.question for pair in pairs} == {LOST, ANSWER_NOW}
    assert "8 pens" not in str(episode.turns[0].prompt)


def test_only_needed_facts_are_shown_and_only_until_they_are_told(tmp_path):
    episode, _, peer = play(tmp_path, {"needed": [1, 2]}, keys={"dialogue.turns": 2})
    assert [turn.taken.question for turn in episode.turns] == [PENS, CUPS]
    assert sorted(map(thing_in, peer.requests)) == ["cups", "cups", "pens"]


def test_dry_run_shows_the_prompt_that_the_peer_gets(tmp_path):
    *_, peer = play(tmp_path, row := {"needed": [1]})
    inputs = inputs_of(tmp_path, [ROW | row], HINDSIGHT, teacher=None)
    shown = prompts_for(inputs.environment, *inputs.tasks)["hindsight"]
    assert shown == list(peer.requests[0].messages)


def test_complete_task_costs_the_peer_nothing(tmp_path):
    _, pairs, peer = play(tmp_path, {"complete": True})
    assert not peer.requests
    assert {pair.chosen.question for pair in pairs} == {ANSWER_NOW}


def test_question_that_knows_its_answer_is_no_candidate(tmp_path):
    episode, pairs, _ = play(tmp_path, {"needed": [1]}, "Does Mia have 8 {}?")
    assert not pairs
    assert "peer" not in {candidate.origin for candidate in episode.turns[0].candidates}


@pytest.mark.parametrize(
    ("question", "is_kept"),
    [
        ("What is the city and the arrival day?", True),
        ("What is the city, the arrival day and the room type?", False),
        ("What is the city, the arrival day and the first day?", False),
        ("What is the city and the arrival or departure day?", False),
    ],
)
async def test_padded_list_passes_neither_second_check(question, is_kept):
    topics = (
        "city: Where the hotel is",
        "arrival day: First day of the stay",
        "departure day: End",
    )
    facts, match = [Fact("Rome", topic=topics[0]), Fact("May 1", topic=topics[1])], Match((0, 1))
    asked = Question(question, "Book a hotel.", "", ("Rome", "May 1"), topics)
    assert is_as_meant(asked, match, facts, ()) is is_kept
    assert bool(await EmbeddingMatcher(encoder=None).confirm(asked, match)) is is_kept


@pytest.mark.parametrize(("others", "is_kept"), [(0, False), (1, True)])
async def test_needless_ask_that_only_the_words_show_fails_the_second_check(others, is_kept):
    topics = ("origin: Where the trip starts", "destination: Where it ends")
    asked = Question("What is the origin or the destination?", "To Rome.", "", ("Oslo",), topics)
    assert bool(await EmbeddingMatcher(encoder=None).confirm(asked, Match((0,), others))) is is_kept


@pytest.mark.parametrize(
    ("question", "fact", "expected"),
    [
        ("How many of the 12 pies did she sell?", "She sold 5 of the 12 pies.", False),
        ("Did she sell 5?", "She sold 5 of the 12 pies.", True),
        ("Does Ana have 12 pies?", "Ana has 12 pies.", True),
        ("How many pies does Ana have?", "Ana has 12 pies.", False),
        ("Should the report be a CSV file?", "The report is a CSV file.", True),
        ("What kind of file is the report?", "The report is a CSV file.", False),
    ],
)
def test_what_gives_a_fact_away(question, fact, expected):
    assert gives_away(question, fact, "Ana has 12 pies. Write the report.") is expected


@pytest.mark.parametrize(
    ("fact", "end"),
    [
        ("Ana has 12 pies and 16 cups of tea in all.", "\nAnswer: 16 cups of tea"),
        ("Each of the 12 pies costs $2.50, she says.", "\nAnswer: $2.50"),
        ("Ana has nine of the pies.", "\nAnswer: nine of the pies"),
        ("The output is a CSV file.", "CSV file."),
    ],
)
def test_peer_is_told_which_part_of_the_fact_is_new(fact, end):
    task = Task("t", "0", {"question": "Ana has 12 pies."})
    ((prompt, _),) = hindsight_prompts(task, (), [Fact(fact)])
    assert prompt[-1]["content"].endswith(end)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"peer": None}, "Set peer.model"),
        ({"reply.matcher": "none", "score.measure": "pass_at_k"}, "takes replies from facts"),
        ({"dialogue.tools": True}, "no dialogue.tools"),
        ({"ask.scaffold": True}, "or ask.scaffold"),
    ],
)
def test_hindsight_is_refused_where_it_could_do_nothing(tmp_path, keys, message):
    with pytest.raises(InputError, match=message):
        inputs_of(tmp_path, [ROW], HINDSIGHT | keys)
