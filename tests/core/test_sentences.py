import random

import pytest

from odqs.core.words import sentence_spans, sentences


@pytest.mark.parametrize(
    "expected",
    [
        ["Lena buys approx. 7 pens.", "Lena owns 3 cats."],
        ["Approx. $5 is left.", "It is 5 at max.", "Ann has 4.", "5 are red."],
        ["The trip starts on Jan. 3 and lasts 4 days.", "The car is red."],
        ["We send 6 parcels to the U.S. Virgin Islands.", "The order is No. 12."],
        ["Mr. J. Smith pays $2.50.", "Is it 3 lbs. of coffee?", "Yes!"],
        ["小丽买了7支笔。", "小丽有3只猫。"],
        ["Лена покупает 7 ручек.", "У Лены 3 кошки."],
        ["Lena kauft am 3. Mai 7 Hefte.", "Äpfel kauft sie nicht."],
        ["Er hat z. B. 3 Äpfel bzw. Nüsse.", "Das ist alles."],
        ["La Sra. López vive aquí.", "Tiene 3 niños."],
        ["मेरे पास 3 हैं।", "उसके पास 4 हैं।"],
        ["Zoë is 3.", "She has 4 cats."],
        [],
    ],
)
def test_text_is_cut_only_between_sentences(expected):
    assert sentences(" ".join(expected)) == expected


def test_sentences_hold_all_of_a_text_in_order():
    pieces = [
        "No.",
        "12",
        "a",
        "B",
        ".",
        "?",
        "!",
        "。",
        '"',
        "(",
        ")",
        " ",
        " ",
        "\n",
        "\r\n",
        "😀",
    ]
    draw = random.Random(0)
    for _ in range(2000):
        text = "".join(draw.choices(pieces, k=draw.randrange(20)))
        kept = "".join(text[start:end] for start, end in sentence_spans(text))
        assert "".join(kept.split()) == "".join(text.split())


def test_ms_is_a_title_and_milliseconds_end_a_sentence():
    text = "Ask Ms. Perez. It took 5 ms. Then it ended."
    assert sentences(text) == ["Ask Ms. Perez.", "It took 5 ms.", "Then it ended."]
