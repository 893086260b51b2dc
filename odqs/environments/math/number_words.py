"""English number words: "two hundred and forty", "three quarters", "half a dozen"."""

import re
from fractions import Fraction

_SMALL = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen
    fifteen sixteen seventeen eighteen nineteen"""
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_PARTS = "third fourth fifth sixth seventh eighth ninth tenth"

_VALUES = {word: value for value, word in enumerate(_SMALL.split())}
_VALUES |= {word: 10 * value for value, word in enumerate(_TENS.split(), start=2)}
_DENOMINATORS = {word: value for value, word in enumerate(_PARTS.split(), start=3)}
_DENOMINATORS |= {"half": 2, "quarter": 4}
SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9}


def _any_of(words: list[str]) -> str:
    return rf"(?:{'|'.join(words)})\b"


_DIGIT = _any_of(_SMALL.split()[:10])
_BELOW_100 = rf"(?:{_any_of(_TENS.split())}(?:[- ]{_DIGIT})?|{_any_of(_SMALL.split())})"
_SCALE = _any_of(list(SCALES))
_WHOLE = (
    rf"(?:{_BELOW_100}|a(?= {_SCALE}))"
    rf"(?:(?:[- ]{_SCALE}){{1,2}}(?:(?:,| and)?[- ]{_BELOW_100})?){{0,6}}"
)
_PART = rf"(?:{'|'.join(_DENOMINATORS)})s?\b"
PATTERN = (
    rf"\b(?:(?:minus|negative) )?(?:(?:a )?half[- ](?:a[- ])?{_SCALE}|{_WHOLE}"
    rf"(?:(?: point(?: {_DIGIT}){{1,9}}|(?: and (?:a|{_DIGIT}))?[- ]{_PART})(?: {_SCALE})?)?)"
)


def value_of(phrase: str) -> Fraction:
    """The value of a match of PATTERN."""
    words = re.split("[-, ]+", phrase.casefold())
    if words[0] in ("minus", "negative"):
        return -value_of(" ".join(words[1:]))
    if words[0] == "half":
        return Fraction(SCALES[words[-1]], 2)
    if words[-1] in SCALES and (part := value_of(" ".join(words[:-1]))).denominator > 1:
        return part * SCALES[words[-1]]
    if "point" in words:
        point = words.index("point")
        digits = "".join(str(_VALUES[word]) for word in words[point + 1 :])
        return _whole(words[:point]) + Fraction(f"0.{digits}")
    if denominator := _DENOMINATORS.get(words[-1].removesuffix("s")):
        if words[-3:-2] == ["and"]:
            # The half of "a dozen and a half" is half a dozen.
            unit = SCALES.get(words[-4], 1) if words[-2] == "a" else 1
            return _whole(words[:-3]) + unit * Fraction(_whole(words[-2:-1]), denominator)
        return Fraction(_whole(words[:-1]), denominator)
    return Fraction(_whole(words))


def _whole(words: list[str]) -> int:
    total = group = 0
    for word in words:
        if word not in SCALES:
            group += 1 if word == "a" else _VALUES.get(word, 0)
        elif SCALES[word] < 1000:
            group *= SCALES[word]
        else:
            total, group = total + group * SCALES[word], 0
    return total + group
