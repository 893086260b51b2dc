"""Find the numbers in flat text (see `notation`), with their exact values and their context."""

import re
from dataclasses import dataclass
from fractions import Fraction

from odqs.environments.math import number_words

MAX_DIGITS = 400
DECIMAL = (
    r"(?:[1-9]\d{0,2}(?:(?:,\d{3}){1,99}|(?: \d{3}){1,99}|(?:,\d\d){1,4},\d{3})(?!\d)"
    r"|\d++|(?=\.\d))(?:\.\d++)?"
)
_FRACTION = (
    r"(?:(?P<whole>\d++)(?: (?=\d++/)| ?(?=\\frac)))?"
    r"(?:\\frac ?(?P<top>\d|\{-?\d++\}) ?(?P<bottom>\d|\{-?\d++\})"
    r"|(?P<over>\d++) ?/ ?(?P<under>\d++)(?![.,]\d))"
)
_POWER = r"(?:e| ?(?:\\times|\\cdot|[x*]) ?10\^\{?)(?P<power>[-+]?\d{1,3})(?!\d)\}?"
_NUMBER = re.compile(
    r"(?P<sign>(?<![\w)}%-])(?<![\d)}] )-(?: (?=\\frac))?|(?<!\d )\b(?:minus|negative) )?"
    rf"(?=[\d.\\])(?:{_FRACTION}|(?P<decimal>{DECIMAL})(?:{_POWER})?)"
    rf"(?: (?P<scale>{'|'.join(number_words.SCALES)})s?\b|(?P<kilo>k\b))?"
    rf"|(?P<words>{number_words.PATTERN})",
    re.I | re.A,
)
_PERCENT = re.compile(r" ?(?:%|per ?cent)", re.I)
_BELOW_ZERO = re.compile(r"(?: ?° ?[CF]?| degrees?(?: [CF]\w*)?)? below (?:zero|0)\b", re.I)
_UNIT = re.compile(r"⟧?[ -]?([a-zA-Z]+)")

_OPERATOR = r"(?:[+*/]|\\(?:times|cdot|div|pm))"
# "2 hours 30 minutes" is a sum.
_LARGER_UNITS = "hour|hr|minute|foot|feet|ft|pound|lb|dollar|year"
_SMALLER_UNITS = "min|sec|inch|ounce|oz|cent|month"
_OPERAND_BEFORE = re.compile(rf"(?:{_OPERATOR}|[\d)}}%] ?[-x]|\b[a-z] ?-) ?\(?$")
_OPERAND_AFTER = re.compile(
    rf"%?\)? ?(?:(?:{_OPERATOR}|[-x]) ?(?:[\d(\\]|[-.]\d)|[+*] ?[a-z]\b|- [a-z]\b)"
    r"| ?(?:[+*]|\\times)$"
    # 9L is nine litres, and so is 9 L/100 km, but in 9L/10 the letter is a variable.
    r"| ?(?!x|of|in|by|to|is|or|at)[a-zA-Z]{1,2}(?:\^\{?\d\}?)?"
    r"(?: ?(?:[+*/]|\\cdot|\\times) ?|-)\d++(?! ?[a-zA-Z])"
    r"|/[abknrxyz]\b|-[a-z]\b(?!-)| \([a-z] ?[-+] ?\w\)| ?(?:[<>]|\\[lg]eq?) ?[a-z]\b"
    r"| (?:remainder \d|over \d++(?! ?[a-zA-Z]))"
    rf"| (?:{_LARGER_UNITS})s?,?(?: and)? [1-9]\d? (?:{_SMALLER_UNITS})"
)
_EMBEDDED_BEFORE = re.compile(
    r"(?:[\^_]\(?|\{ ?|\\(?:sqrt|log|ln|sin|cos|tan) ?[(\[]?|\d[:.]"
    r"|(?<![\\a-z])(?!x)[a-zA-Z]|[a-z]\()$"
)
_EMBEDDED_AFTER = re.compile(
    r" ?(?:\^|\\(?!times|cdot|div|pm|\\|[lg]eq?\b|neq?\b|[Rr]ightarrow|implies|to\b))"
    r"|[_(]|[abein-rx-z]\b|:(?!00)\d|\.\d|!(?= ?[⟧=/*)])|(?:st|nd|rd|th)\b"
    r"|(?:ab|ac|bc|abc|xy|xz|yz|xyz|mn|pq)\b| [bnqrxyz](?:⟧|\.?$|\.?\n)|[α-λν-ω‰]"
    r"| ?(?:sin|cos|tan|ln|log)(?:\(| [\dx]\b)|\.(?:\\overline|\\bar|\\dot|\(\d+\))"
)
_PRONOUN_ONE = re.compile(r"\b(?:no|each|every|any|the|this|that|which|another|by) $", re.I)
_LABEL = re.compile(
    r"(?:\b(?:step|part|hint|tip|option|method|question|problem|case) "
    r"|\bsteps \d (?:and|to) |(?<!#)#)$",
    re.I,
)


@dataclass(frozen=True)
class Quantity:
    value: Fraction
    percent: bool = False

    def equals(self, other: "Quantity") -> bool:
        """Whether two are equal. 35% equals both 35 and 0.35, since tasks ask for either."""
        if self.value == other.value:
            return True
        percent, share = (self, other) if self.percent else (other, self)
        return self.percent != other.percent and percent.value / 100 == share.value <= 1


@dataclass(frozen=True)
class Mention:
    """A number at `text[start:end]`."""

    quantity: Quantity
    text: str
    start: int
    end: int
    spelled: bool = False
    fraction: bool = False
    scale: str = ""

    @property
    def written(self) -> str:
        return self.text[self.start : self.end]

    @property
    def before(self) -> str:
        return self.text[max(0, self.start - 80) : self.start]

    @property
    def after(self) -> str:
        return self.text[self.end : self.end + 48]

    @property
    def unit(self) -> str:
        """The word that follows, which names what is counted if anything does."""
        word = _UNIT.match(self.after)
        return word[1].lower() if word else ""

    @property
    def embedded(self) -> bool:
        r"""Whether it is only part of a term or a name: 2^18, \sqrt{18}, 18\pi, Step 18."""
        before = self.before[-14:]
        return bool(
            _EMBEDDED_BEFORE.search(before)
            or _EMBEDDED_AFTER.match(self.after)
            or _LABEL.search(before)
        )

    @property
    def pronoun(self) -> bool:
        """Whether this is the "one" of "no one" or "one of them"."""
        return self.written.lower() == "one" and bool(
            _PRONOUN_ONE.search(self.before) or self.unit in ("of", "by", "at", "can", "must")
        )

    @property
    def operand(self) -> bool:
        return bool(_OPERAND_BEFORE.search(self.before[-10:]) or _OPERAND_AFTER.match(self.after))

    @property
    def alone(self) -> bool:
        return not (self.embedded or self.operand)


def mentions(text: str, start: int = 0) -> list[Mention]:
    numbers: list[Mention] = []
    for match in _NUMBER.finditer(text, start):
        # The zero of "6 below zero" is part of the number before it.
        if (not numbers or match.start() >= numbers[-1].end) and (found := _mention(match)):
            numbers.append(found)
    return numbers


def leading_mention(text: str) -> Mention | None:
    match = _NUMBER.match(text)
    return _mention(match) if match else None


def decimal_value(digits: str) -> Fraction:
    return Fraction(digits.replace(",", "").replace(" ", ""))


def _mention(match: re.Match[str]) -> Mention | None:
    if len(match[0]) > MAX_DIGITS:
        return None
    try:
        value = _value(match)
    except ZeroDivisionError:
        return None
    percent = _PERCENT.match(match.string, match.end())
    below_zero = _BELOW_ZERO.match(match.string, match.end())
    return Mention(
        Quantity(-abs(value) if below_zero else value, percent=bool(percent)),
        match.string,
        match.start(),
        (percent or below_zero or match).end(),
        spelled=bool(match["words"]),
        fraction=bool(match["top"] or match["over"]),
        scale=(match["scale"] or "").lower(),
    )


def _value(match: re.Match[str]) -> Fraction:
    if match["words"]:
        return number_words.value_of(match["words"])
    if match["decimal"]:
        value = decimal_value(match["decimal"])
    else:
        top, bottom = match["top"] or match["over"], match["bottom"] or match["under"]
        value = int(match["whole"] or 0) + Fraction(int(top.strip("{}")), int(bottom.strip("{}")))
    if match["power"]:
        value *= Fraction(10) ** int(match["power"])
    if match["scale"] or match["kilo"]:
        value *= number_words.SCALES[(match["scale"] or "thousand").lower()]
    return -value if match["sign"] else value
