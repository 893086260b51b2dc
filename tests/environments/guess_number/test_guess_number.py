import json
import math
from collections import Counter
from itertools import permutations

import pyarrow.parquet as pq
import pytest

from odqs.core.errors import InputError
from odqs.core.records import Exchange, Figure
from odqs.environments.guess_number import INVALID
from odqs_pipelines.inputs import find_recipe, read_inputs
from tests.examples import recipe_named
from tests.stage import Scripted, played, recipe_with, stored_run

ALL = ["".join(digits) for digits in permutations("0123456789", 4)]


def counts(secret, guess):
    exact = sum(a == b for a, b in zip(secret, guess, strict=True))
    return exact, len(set(secret) & set(guess)) - exact


def game(tmp_path, secrets=("0472",), keys=None, recipe="guess-number"):
    path = tmp_path / "secrets.json"
    path.write_text(json.dumps(secrets, indent=1), encoding="utf-8-sig", newline="\r\n")
    return read_inputs(
        find_recipe(recipe_named(recipe), {"tasks.source": str(path), **(keys or {})})
    )


def saying(*texts, answer="Answer: 9999"):
    queue = list(texts)
    return Scripted(lambda request, i: answer if request.lead else queue.pop(0))


def secrets_of(keys):
    return [t.fields["secret"] for t in read_inputs(find_recipe("guess-number", keys)).tasks]


def test_generated_secrets_survive_a_higher_limit_and_another_run_seed():
    few = secrets_of({"tasks.limit": 5})
    assert secrets_of({"tasks.limit": 20, "seed": 7})[:5] == few
    assert secrets_of({"tasks.limit": 5, "tasks.options.seed": 1}) != few


def test_array_of_strings_keeps_leading_zeros_and_the_secret_out_of_the_question(tmp_path):
    first, second = game(tmp_path, ["0472", "9135"]).tasks
    assert (first.fields["secret"], second.fields["secret"]) == ("0472", "9135")
    assert first.fields["question"] == second.fields["question"]


@pytest.mark.parametrize("secret", ["472", "1123", "12345", "abcd"])
def test_bad_secret_is_refused_with_its_place(tmp_path, secret):
    with pytest.raises(InputError, match=r"item 2: .*secret"):
        game(tmp_path, ["0472", secret])


@pytest.mark.parametrize("text", ['["0472"]', '["", "a"]'])
def test_other_kinds_refuse_an_array_of_strings(tmp_path, text):
    (path := tmp_path / "tasks.json").write_text(text)
    with pytest.raises(InputError, match='no "question" column'):
        read_inputs(recipe_with({"tasks.source": str(path)}))


@pytest.mark.parametrize(
    ("said", "reply"),
    [
        ("0427", "2 exact, 2 misplaced."),
        ("1234 missed, so I try 5689.", "0 exact, 0 misplaced."),
        ("**Guess:** [4, 0, 7, 1], unlike 5689", "1 exact, 2 misplaced."),
        ("Guess: 0472", "4 exact, 0 misplaced. You found it."),
        ("Guess: 0072", INVALID),
        ("After 1234, my guess: 04721", INVALID),
        ("Is it even?", INVALID),
    ],
)
async def test_referee_reads_the_guess_out_of_messy_text(tmp_path, said, reply):
    inputs = game(tmp_path)
    (task,), environment = inputs.tasks, inputs.environment
    assert await environment.reply(task, (), environment.question_in(said), "") == reply


@pytest.mark.parametrize("guess", ["5678", "1243", "0472"])
async def test_guess_is_worth_its_expected_information_whatever_its_luck(tmp_path, guess):
    inputs = game(tmp_path)
    (task,), environment = inputs.tasks, inputs.environment
    left = [s for s in ALL if counts(s, "1234") == counts("0472", "1234")]
    groups = Counter(counts(s, guess) for s in left).values()
    expected = sum(n / len(left) * math.log(5040 / n, 5040) for n in groups)

    before = (Exchange("Guess: 1234", ""),)
    assert await environment.measure(task, before) == pytest.approx(1 - math.log(len(left), 5040))
    assert await environment.worth(task, (*before, Exchange(guess, ""))) == pytest.approx(expected)


def test_shipped_recipe_pairs_valid_guesses_over_invalid_and_idle_ones(tmp_path):
    inputs = game(tmp_path, keys={"ask.candidates": 2, "dialogue.explore": 0})
    student = saying("Hmm.", "Guess: 1356", "Guess: 6531", "Guess: 0472")
    (episode,) = played(inputs, student=student)

    assert episode.reason == "game_over"
    assert episode.figures["Exact match"] == episode.figures["Information gained"] == Figure(1)
    assert not any("0472" in str(request.messages) for request in student.requests)
    rows = pq.read_table(stored_run(tmp_path / "run", inputs.recipe, [episode]) / "dpo").to_pylist()
    assert [(r["chosen"][0]["content"], r["rejected"][0]["content"]) for r in rows] == [
        ("Guess: 1356", "Hmm."),
        ("Guess: 0472", "Guess: 6531"),
    ]


@pytest.mark.parametrize(("answer", "right"), [("Answer: 0472", 1), ("Answer: 0427", 0)])
def test_unfinished_game_is_decided_by_the_last_attempt(tmp_path, answer, right):
    inputs = game(tmp_path, keys={"ask.candidates": 1, "ask.resamples": 0, "dialogue.turns": 7})
    guesses = ["1356", "1356", "1111", "6531", "5613", "3165", "0427"]
    figures = played(inputs, student=saying(*guesses, answer=answer))[0].figures

    assert figures["Exact match"] == Figure(right)
    assert figures["Process score"] == Figure(0.75)
    assert figures["Valid new guesses"] == Figure(5, 7)
    assert figures["Gain a guess, guesses 1-5"] == Figure(pytest.approx(math.log(14, 5040)), 5)
    assert figures["Gain a guess, guesses 6-10"].count == 1


def test_proactive_baseline_keeps_its_analysis_out_of_the_dialogue(tmp_path):
    inputs = game(tmp_path, keys={"ask.candidates": 1}, recipe="guess-number-proactive")
    thought = "Nothing is known, so 9876 or any other will do.\nGuess: 1234"
    (episode,) = played(inputs, student=saying(thought, "Guess: 0472"))

    assert "choose an action" in episode.turns[0].prompt[-1]["content"]
    assert episode.turns[0].taken.completion == thought
    assert episode.turns[1].prompt[1]["content"] == "Guess: 1234"
