"""The cases here are model-labelled."""

import pytest

from odqs.environments.math import MathEnvironment, grade, states_answer
from odqs.tasks import Task
from tests.stage import recipe_with

STEM = "What is 6 times 7?"
QUESTIONS = [
    f"{STEM}\n(A) 36\n(B) 40\n(C) 42\n(D) 48",
    f"{STEM} A) 36, B) 40, C) 42, D) 48",
    f"{STEM}\nA. 36\nB. 40\nC. 42\nD. 48\nPick one.",
    STEM + r" $\textbf{(A)}\ 36\qquad\textbf{(B)}\ 40\qquad\textbf{(C) }42\qquad\textbf{(D)}\ 48$",
]
RIGHT = [
    *("Answer: C", "Answer: (C)", "Answer: 42", "Answer: C) 42", "C"),
    *(r"\boxed{\textbf{(C)}\ 42}", r"\boxed{\text{C}}", r"\boxed{C. 42}", "Answer: **C**"),
    *("Answer: C (42)", "Answer: (C) 42.0"),
]
WRONG = [
    *("Answer: B", "Answer: 40", "Answer: (B) 42", "Answer: (C) 40", "Answer: (C) 41", "Answer: 2"),
    *("Answer: A", ""),
]
UNREAD = [
    *("Answer: 42 (B)", "Answer: B or C", r"\boxed{B, C}", "It is not (C).", "It is option C."),
    *(r"\boxed{B} or \boxed{C}", "Answer: (C) 42 or (D) 48", "Answer: 40°C"),
]


@pytest.mark.parametrize("question", QUESTIONS)
@pytest.mark.parametrize("gold", ["C", r"\text{(C)}", "42", r"So $\boxed{\textbf{(C)}\ 42}$."])
async def test_letter_and_value_both_count_and_must_agree(question, gold):
    expected = dict.fromkeys(RIGHT, True) | dict.fromkeys(WRONG, False) | dict.fromkeys(UNREAD)
    assert {text: (await grade(text, gold, question)).holds for text in expected} == expected


async def test_gold_with_both_needs_no_options_in_the_task():
    texts = ["Answer: B", r"\boxed{\frac{2}{12}}", "Answer: A", r"\boxed{(B) \frac13}"]
    assert [text for text in texts if await grade(text, r"(B) \frac{1}{6}")] == texts[:2]


async def test_options_in_words_are_picked_by_their_letter_or_their_whole_text():
    question = "What does it do?\n(A) rises\n(B) rises, then falls\n(C) not A or B\n(D) (A) and (B)"
    options = {"A": "rises", "B": "Rises, then falls.", "C": "not A or B", "D": "(A) and (B)"}
    for gold in options:
        for letter, text in options.items():
            for said in (text, f"({letter}) {text}"):
                assert (await grade(f"Answer: {said}", gold, question)).holds == (letter == gold)


async def test_number_that_two_options_share_picks_neither():
    question = "Where is she? (A) 5 km north (B) 5 km south (C) 7 km east"
    texts = ["Answer: 5 km north", "Answer: 5 km south", "Answer: 5"]
    assert [text for text in texts if await grade(text, "A", question)] == texts[:1]


@pytest.mark.parametrize("gold", ["C", "42", "(C) 42"])
async def test_letter_and_value_both_leak(gold):
    leaks = ["The answer is (C).", "You should get 42.", "Look at 42 again."]
    hints = ["Add 7 six times.", "It is larger than 36.", "A table of sevens helps."]
    assert [text for text in leaks + hints if states_answer(text, gold, QUESTIONS[0])] == leaks
    assert states_answer("Is it 42?", gold, QUESTIONS[0])


def test_task_with_options_is_scored_by_attempts_since_its_letter_is_right_too():
    tasks = [Task("", "", {"question": text, "answer": "42"}) for text in (STEM, QUESTIONS[0])]
    assert [MathEnvironment(recipe_with()).short_answer(task) is None for task in tasks] == [
        False,
        True,
    ]
