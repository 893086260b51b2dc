"""Statements that can be left out of a math task, and those that cannot."""

import pytest

from odqs.environments.premise.removal import without_statement

SOLUTION = "It is 6 * 2 = 12."


@pytest.mark.parametrize(
    ("question", "incomplete", "premise"),
    [
        (
            "Ida has 6 cats. Tom has twice as many cats as Ida. How many has Tom?",
            "Tom has twice as many cats as Ida. How many has Tom?",
            "Ida has 6 cats.",
        ),
        (
            "J. Cole has 6 cats. Al has twice J. Cole's cats. How many?",
            "Al has twice J. Cole's cats. How many?",
            "J. Cole has 6 cats.",
        ),
        (
            "Pens cost $6. He buys a pair of pens. What does he pay?",
            "He buys a pair of pens. What does he pay?",
            "Pens cost $6.",
        ),
        (
            "Six pens were sold. Al doubles his pens sold. How many pens is that?",
            "Al doubles his pens sold. How many pens is that?",
            "Six pens were sold.",
        ),
    ],
)
def test_statement_goes_if_the_rest_still_speaks_of_all_that_it_does(question, incomplete, premise):
    assert without_statement(question, "12", SOLUTION) == (incomplete, premise)


@pytest.mark.parametrize(
    "question",
    [
        pytest.param("Ida has 6 pears. Tom has a plum. How much fruit is it?", id="another task"),
        pytest.param("Ida has cats. Ida also has 6 cats. How many cats?", id="one more thing"),
        pytest.param("Ida has 6 cats and 2 dogs. How many cats and dogs has Ida?", id="two"),
        pytest.param("Ida has 9 cats. How many cats has Ida?", id="not in the solution"),
        pytest.param("Ida has 6 cats. That is half of Ida's cats. How many?", id="pointed at"),
        pytest.param("Ida owns 6 hens. Her hens lay twice a day. How many eggs?", id="a name"),
    ],
)
def test_statement_stays(question):
    assert without_statement(question, "12", SOLUTION) is None
