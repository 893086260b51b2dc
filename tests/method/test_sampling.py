"""With facts, a turn draws only what it lacks, and a question ends where it ends."""

import pytest

from odqs.core.engine import Completion
from odqs.scoring.pairs import Pairing
from odqs_workers.engines.sampled import up_to_stop
from tests.method.test_facts import inputs_of
from tests.method.test_recall import CUPS, KEYS, PENS, ROW
from tests.stage import Scripted, played

LOST, ODD = "What is the weather like?", "Is it Monday?"
ONE_GAP, TWO_GAPS, COMPLETE = {"needed": [1]}, {"needed": [1, 2]}, {"complete": True}


def writing(*messages):
    """Writes these in turn, each up to the request's stop, and attempts wrongly."""
    left = list(messages)

    def say(request, i):
        if request.lead:
            return "Answer: 0"
        text, stop = up_to_stop(left.pop(0), request.stop)
        return Completion(text, stop=stop)

    return Scripted(say)


def play(tmp_path, row, student, keys=None, **engines):
    given = KEYS | {"ask.candidates": 5, "ask.resamples": 2, "dialogue.turns": 1} | (keys or {})
    inputs = inputs_of(tmp_path, [ROW | row], given, teacher=None)
    (episode,) = played(inputs, student=student, **engines)
    return episode.turns[0], Pairing(inputs.recipe.pairs).pairs(episode)


def batches(engine):
    return [request.n for request in engine.requests if not request.lead]


@pytest.mark.parametrize(
    ("row", "messages", "keys", "expected"),
    [
        (ONE_GAP, [PENS, LOST], {}, [2]),
        (ONE_GAP, [LOST, CUPS, ODD, PENS], {}, [2, 2]),
        (ONE_GAP, [LOST, LOST, LOST, LOST, LOST, ODD, CUPS, PENS], {}, [2, 2, 4]),
        (ONE_GAP, [PENS, PENS, LOST], {"dialogue.may_answer": False}, [2, 1]),
        (ONE_GAP, [PENS, LOST, ODD, CUPS, LOST], {"ask.resamples": 0}, [5]),
        (TWO_GAPS, [PENS, CUPS, LOST, ODD, ODD], {}, [2, 2, 1]),
        (COMPLETE, [LOST], {}, [1]),
        (COMPLETE, ["Answer: 0", LOST], {}, [1, 1]),
    ],
)
def test_questions_are_drawn_until_there_is_a_winner_and_a_loser(
    tmp_path, row, messages, keys, expected
):
    _, pairs = play(tmp_path, row, student := writing(*messages), keys)
    assert batches(student) == expected
    assert pairs


@pytest.mark.parametrize("hindsight", [True, False])
@pytest.mark.parametrize(
    ("row", "second", "is_asked"),
    [(ONE_GAP, PENS, False), (ONE_GAP, CUPS, True), (COMPLETE, ODD, False)],
)
def test_peer_is_asked_only_if_the_student_has_no_winner(
    tmp_path, hindsight, row, second, is_asked
):
    keys = {"peer.model": "large", "ask.hindsight": hindsight, "ask.peer_candidates": 1}
    keys |= {"ask.candidates": 2, "ask.resamples": 0}
    peer = writing(PENS)
    turn, _ = play(tmp_path, row, writing(LOST, second), keys, peer=peer)
    assert bool(peer.requests) == is_asked == (turn.candidates[turn.best].origin == "peer")


@pytest.mark.parametrize(
    ("row", "keys", "kept"),
    [
        (ONE_GAP, {}, PENS),
        (TWO_GAPS, {}, f"{PENS} {ODD}"),
        (ONE_GAP, {"ask.candidates": 1}, f"{PENS} {ODD}\n\nThank you."),
        (ONE_GAP, {"ask.thinking": True}, f"{PENS} {ODD}\n\nThank you."),
        (ONE_GAP, {"student.engine": "openai"}, f"{PENS} {ODD}\n\nThank you."),
    ],
)
def test_message_ends_with_its_question_where_that_is_safe(tmp_path, row, keys, kept):
    student = writing(*[f"{PENS} {ODD}\n\nThank you."] * 9)
    turn, _ = play(tmp_path, row, student, keys)
    assert {c.completion for c in turn.candidates if c.origin == "student"} == {kept}


def test_answer_that_was_stopped_at_a_question_mark_is_no_side_of_a_pair(tmp_path):
    _, pairs = play(tmp_path, ONE_GAP, writing("Answer: 3. Or is it? No, 4.", PENS))
    assert [pair.rejected.completion for pair in pairs if pair.rejected.answers] != []
    assert "Or is it" not in str([pair.rejected for pair in pairs])


def test_sample_that_was_stopped_inside_its_reasoning_is_drawn_whole(tmp_path):
    def say(request, i):
        return Completion("", "What is missing", stop="? ") if request.stop else [PENS, LOST][i]

    _, pairs = play(tmp_path, ONE_GAP, Scripted(say))
    assert {pair.chosen.question for pair in pairs} == {PENS}
