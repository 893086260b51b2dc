"""Read "18th" and "eighteenth" as 18, in flat text."""

import re

from odqs.environments.math import number_words

_IRREGULAR = {"first": "one", "second": "two", "third": "three", "fifth": "five"}
_IRREGULAR |= {"eighth": "eight", "ninth": "nine", "twelfth": "twelve"}
# After "a" or "one" it is a fraction, and "First," only orders the steps.
_ORDINAL = re.compile(
    r"(?<!\ba )(?<!\ban )(?<!\bone[ -])(?<!\bper )(?<![\d/.])\b(?:(?P<digits>\d++)(?:st|nd|rd|th)"
    rf"|(?P<tens>[a-z]{{3,5}}ty[ -])?(?P<word>{'|'.join(_IRREGULAR)}|[a-z]{{3,9}}th))\b"
    r"(?!(?<=first),)",
    re.I | re.A,
)
_CARDINAL = re.compile(number_words.PATTERN)
_ASKS_A_POSITION = re.compile(
    r"\b(?:(?:in|on|at|during) (?:which|what)"
    r"|(?:which|what)(?: is| was)?(?: \w+)? (?:place|position|rank|floor|day|week|month|grade))\b",
    re.I,
)


def asks_for_position(question: str) -> bool:
    return bool(_ASKS_A_POSITION.search(question))


def as_cardinals(text: str, *, least: int = 1) -> str:
    """Turn "18th" into 18. Those below `least` stay, as "the second number" is seldom a count."""

    def cardinal(ordinal: re.Match[str]) -> str:
        if digits := ordinal["digits"]:
            return digits if len(digits) > 1 or int(digits) >= least else ordinal[0]
        word = ordinal["word"].lower()
        word = _IRREGULAR.get(word) or re.sub("ie$", "y", word.removesuffix("th"))
        words = (ordinal["tens"] or "").lower() + word
        is_number = _CARDINAL.fullmatch(words) and number_words.value_of(words) >= least
        return words if is_number else ordinal[0]

    return _ORDINAL.sub(cardinal, text)
