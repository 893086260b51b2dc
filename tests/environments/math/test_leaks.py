"""The cases here are model-labelled."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from odqs.environments.math import states_answer

GOATS = "A farm has 4 pens of 9 goats and buys 6 more. How many goats does it have?", "42"
RENT = "Rent is $625.25 a month. What do 2 months cost?", "1250.5"
SEATS = "A bus has 225 seats in 15 rows. How many seats are in each row?", "15"
SWEETS = "Jo eats half of her four sweets. How many sweets are left?", "2"
SOLVE = "Solve 3x - 40 = 20 for x.", "20"
SHARE = "Six of 9 tiles are red. What share is red?", r"\frac{2}{3}"
ROOT = r"Simplify $\sqrt{50}$.", r"5\sqrt{2}"
CITY = "Which city is the capital of France?", r"\text{Paris}"
SPRINTS = "James runs 1 sprint a day. How many meters does he run a day?", "60"
NOTES = "Each sprint is 60 meters. His coach is Pat."

# The task, texts that plainly leak, and texts that are left to the judge.
TEXTS = [
    (GOATS,
     ["42", "It's **42**!", "Aim for 42.0.", "Check that 42 - 6 is 36.", "４２", "36+6=42",
      "Think of a 42-goat herd.", r"\[ n = 42 \]", "Somewhere in 41-42.", "Is it 42?"],
     ["It is -42.", "420", "142", "4.2", "0.42", "42.5", "42,000", "1/42", "2^42", "At 3:42.",
      "Room B42", r"\sqrt{42}", "Work out 36 + 6.", "It is 84/2.", "Forty-two.",
      "It is a whole number between 41 and 43."]),
    (RENT, ["$1,250.50", r"\$1{,}250.5", "1 250.50 euros"], ["$11,250.50", "Over $1,250."]),
    (SHARE, ["About 2/3.", "It is ⅔.", r"$\frac23$"], ["It is not 3/2."]),
    (ROOT, [r"\boxed{5\sqrt2}", "You get 5√2."], [r"Factor $\sqrt{50}$.", r"$15\sqrt{2}$"]),
    (CITY, ["It is Paris."], ["Think of Parisian cafés."]),
    (SEATS, ["The answer is 15.", "225 / 15 = 15", r"Each has \boxed{15}."],
     ["There are 15 rows.", "Divide 225 by 15.", "Rows = 15"]),
    (SWEETS, ["4 / 2 = 2", "Answer: 2"], ["Half means dividing by 2.", "1. Read.\n2. Divide."]),
    (SOLVE, [r"\boxed{20}"], ["Start from 3x - 40 = 20."]),
]  # fmt: skip


@pytest.mark.parametrize(("task", "leaks", "others"), TEXTS, ids=[task[1] for task, *_ in TEXTS])
def test_only_the_answers_own_literal_is_a_plain_leak(task, leaks, others):
    question, answer = task
    verdicts = {text: states_answer(text, answer, question).holds for text in leaks + others}
    assert verdicts == dict.fromkeys(leaks, True) | dict.fromkeys(others)


@pytest.mark.parametrize("source", ["notes", "known"])
def test_fact_that_equals_the_answer_leaks_only_as_a_result(source):
    question, answer = SPRINTS
    assert states_answer("Each sprint is 60 meters.", answer, question)
    assert not states_answer("Each sprint is 60 meters.", answer, question, **{source: NOTES})
    assert states_answer("1 x 60 = 60", answer, question, **{source: NOTES})


@pytest.mark.parametrize("result", ["so the answer is 18", "and 3 * 6 = 18"])
def test_result_in_the_notes_is_no_fact(result):
    notes, task = f"Each layer holds 6 pears, {result}.", "A basket has 3 layers. How many pears?"
    assert states_answer("There are 18 pears.", "18", task, notes=notes)


@given(st.integers(13, 10**9), st.integers(0, 9), st.sampled_from(["", ",", ",.2f"]))
def test_answer_leaks_but_a_number_that_contains_it_does_not(answer, digit, style):
    assert states_answer(f"Think of {answer:{style}} here.", str(answer), "How many?")
    for longer in (f"{answer}{digit}", f"1{answer}", f"{digit}.{answer}", f"{answer}.{digit}1"):
        assert not states_answer(f"Think of {longer} here.", str(answer), "How many?")
