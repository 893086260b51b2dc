import pytest

from odqs.method.questions import (
    breadth,
    is_question,
    lists_several,
    opens_as_question,
    says_it_answers,
)

FACTS = ["An apple costs $2.", "A pear costs $3.", "The shop sells pens and pencils at $1 each."]


@pytest.mark.parametrize(
    "text",
    [
        "When did it arrive?",
        "**Which size is it?**",
        "what is the order number",
        "Is it open",
        "Thanks for writing. Please provide your order number.",
        "Tell me the date of delivery.",
        "I need to know which plan you are on.",
        "Does `sort()` have to be stable?",
        "Would it help if I knew the size?",
        "Please send your order number.",
        "I need your order number.",
        "请问是什么颜色？",
        "¿Cuándo llegó?",
    ],
)
def test_text_that_asks_for_something_is_a_question(text):
    assert is_question(text)


@pytest.mark.parametrize(
    "text",
    [
        "Please try clearing your cache",
        "Do not wash it hot.",
        "What you need is a new filter.",
        "Try clearing your cache. Does that help?",
        "You get store credit. Is there anything else I can help you with?",
        "Restart it. Let me know if that works.",
        "Shipping is $14. Is there anything else you need?",
        "Give it a few minutes and try again.",
        "State sales tax applies, so the total is $14.",
        "Your refund is approved. Let me know when it arrives.",
        "See https://example.com/help?topic=cache for the steps.",
        "```sql\nSELECT * FROM t WHERE id = ?\n```",
        "I can answer now.",
    ],
)
def test_advice_or_an_answer_is_no_question(text):
    assert not is_question(text)


@pytest.mark.parametrize(
    ("text", "answers"),
    [
        ("How many in all? 3 * 6 = 18.\nAnswer: 18", True),
        ("The answer is 18.", True),
        ("The answer is 18, right?", False),
        ("I can answer now. But how big is a layer?", False),
    ],
)
def test_answer_counts_unless_a_question_follows_it(text, answers):
    assert says_it_answers(text) is answers


@pytest.mark.parametrize(
    ("question", "several"),
    [
        ("What does an apple cost? How many does she buy?", True),
        ("What does an apple cost, and when does the shop open?", True),
        ("How much is an apple and is it ripe?", True),
        ("What are the prices of an apple and a pear?", True),
        ("What does an apple cost?", False),
        ("Could you clarify? What does an apple cost?", False),
        ("What does an apple cost? Is it $2?", False),
        ("She buys apples and pears. What does a pear cost?", False),
        ("What do pens and pencils cost?", False),
        ("When she buys a pear, how much does she pay?", False),
        ("Is it red or green?", False),
        ("Is it an apple, a pear, or a pen?", False),
        ("What is the price of an apple, a pear, a pen?", True),
        ("What does it cost, how many does she buy?", True),
        ("How many eggs does she use, when she bakes muffins?", False),
        ("What is the price of a pen, which Tom bought on Monday?", False),
        ("Is the discount applied before tax, where applicable?", False),
        ("To find how much she pays, what does an apple cost?", False),
        ("I need to know what an apple costs. Can you tell me how much it is?", False),
        ("What does a pear cost, so I can add up the apples and pears?", False),
        ("I need to know what it costs and how many she buys. Can you tell me?", True),
    ],
)
def test_question_that_plainly_asks_two_things_is_told_from_one_that_does_not(question, several):
    assert lists_several(question, FACTS) is several


def test_narrower_question_comes_first_even_if_it_is_longer():
    assert breadth("Could you tell me what the size is?") < breadth("Size and so on?")
    assert breadth("In which city should it be delivered?") < breadth("Your city, card, size?")


@pytest.mark.parametrize(
    ("text", "opens"),
    [
        ("I see. To work it out, what price per", True),
        ("Which of the two", True),
        ("She has 3 layers of 6 pears, so", False),
    ],
)
def test_text_that_is_cut_off_may_be_on_the_way_to_a_question(text, opens):
    assert opens_as_question(text) is opens
