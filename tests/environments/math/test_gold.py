from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from odqs.environments.math.gold import gold_answer, plain_number


@pytest.mark.parametrize(
    ("cell", "answer"),
    [
        *[
            (cell, "18")
            for cell in ("18", " 18 ", "18.0", "$18", r"\$18.00", "+018", "18.", "$18$")
        ],
        ("She has 9 * 2 = <<9*2=18>>18.\r\n#### 18\r\n", "18"),
        ("Twice nine. The answer is 18.", "18"),
        *[(cell, "1350") for cell in ("1,350", "#### 1,350", r"1,\!350", "1 350", "1.35e3")],
        ("#### Answer: 18", "18"),
        (r"It is $\boxed{1\frac12}$ or $\boxed{\frac32}$.", r"\frac32"),
        (r"It is $\boxed 12$.", "12"),
        (r"It is $\boxed\pi$.", r"\pi"),
        ("So <|begin_of_box|>7<|end_of_box|>.", "7"),
        *[(cell, "2, 9") for cell in ("['2', '9']", '["$2$", "$9$"]', "['$2,9$']")],
        (r"['11000\n', '11,000']", "11000"),
        ("- 5", "-5"),
        ("−.50", "-0.5"),
        ("-0.0", "0"),
        ("1e-05", "0.00001"),
        (r"Half is $\boxed{\frac{1}{2}}$, as shown.", r"\frac{1}{2}"),
        (r"So $x = \boxed{1}$ or $x = \boxed{-2}$.", "1, -2"),
        (r"The roots are $\boxed{4,5}$.", "4, 5"),
        (r"$3\sqrt{2}$", r"3\sqrt{2}"),
        *[(cell, cell) for cell in ("1,-2", "-2,1", "3,5,7", "(4,5)", r"\text{east}", "35%")],
    ],
)
def test_cell_reads_as_its_bare_answer_and_stays_so(cell, answer):
    assert gold_answer(cell) == answer
    assert gold_answer(answer) == answer


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        *[(cell, "empty") for cell in ("", " \n", "NaN", "2 + 2 = 4\n#### ", r"\boxed{}")],
        *[(cell, "decimal or a list") for cell in ("4,5", "0,500", "1.234,56", "4,50 €", "12,5%")],
        ("She sells nine eggs at two dollars each and so makes 18 dollars.", "worked solution"),
        ("3 * 6 = 18\n18 - 2 = 16", "worked solution"),
        ("['2' '9']", "list that cannot be read"),
        *[(cell, "no result") for cell in ("proof", "notfound")],
        ("7" * 5_000, "too long"),
    ],
    ids=lambda value: value[:20],
)
def test_unusable_cell_is_refused_with_its_cause(cell, cause):
    with pytest.raises(ValueError, match=cause):
        gold_answer(cell)


def test_only_integers_and_decimals_are_plain_numbers():
    assert plain_number("#### 1,350") == 1350
    assert plain_number("-4.50") == Fraction(-9, 2)
    assert [plain_number(gold) for gold in (r"\frac{1}{2}", "1/2", "35%", "1,-2")] == [None] * 4


@given(st.decimals(-(10**12), 10**12, places=4))
def test_spellings_of_a_number_share_one_gold_with_its_value(number):
    golds = {gold_answer(cell) for cell in (f"{number}", f"#### {number:,}", f" ${number}00 ")}
    assert [plain_number(gold) for gold in golds] == [Fraction(number)]
