"""Find unevaluated arithmetic in flat text (see `notation`), and evaluate it exactly."""

import contextlib
import math
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

from odqs.environments.math import number_words
from odqs.environments.math.expressions import formulas
from odqs.environments.math.quantities import DECIMAL, decimal_value

# With these, no sum is deep or large enough to be costly.
_MAX_CHARACTERS = 80
_MAX_BITS = 2_000

_SPELLED = re.compile(number_words.PATTERN, re.I | re.A)
_TERM = r"(?<![\d.,])(\d{1,15}+(?:[.,]\d{1,9}){0,3}+)"
_IN_SYMBOLS = [
    (re.compile(pattern, re.I), replacement)
    for pattern, replacement in [
        (rf"{_TERM} (?:less|fewer) than {_TERM}", r"\2 - \1"),
        (r"(?<=\d) (?:plus|more than) (?=\d)", " + "),
        (r"(?<=\d) minus (?=\d)", " - "),
        (r"\\times|\\cdot|(?<=[\d)]) ?(?:x|times|multiplied by) ?(?=[\d(])", " * "),
        (r"\\div|(?<=\d) (?:divided by|over) (?=\d)", " / "),
        (r"\b(?:twice|double) (?=\d)", "2 * "),
        (rf"\bhalf of {_TERM}", r"\1 / 2"),
        (r"\bthe square root of (?=\d)", r"\\sqrt "),
        (r"  +", " "),
    ]
]
_TOKEN = re.compile(rf"{DECIMAL}|\\[a-z]+|\S", re.A)
_CLOSING = {"(": ")", "{": "}"}


@dataclass(frozen=True)
class Sum:
    written: str
    value: Fraction
    operands: frozenset[Fraction]


def in_symbols(text: str) -> str:
    """The text with "one more than seventeen" as "1 + 17"."""
    text = _SPELLED.sub(lambda words: str(number_words.value_of(words[0])), text)
    for pattern, replacement in _IN_SYMBOLS:
        text = pattern.sub(replacement, text)
    return text


def sums(text: str) -> Iterator[Sum]:
    """Each side of a formula that has only numbers and operators. `text` is in symbols."""
    for formula in formulas(text):
        for side in map(str.strip, re.split(r"=|, ", formula)):
            if len(side) > _MAX_CHARACTERS or not re.search(r"[\d)] ?[-+*/^]|\\frac|\\sqrt", side):
                continue
            tokens = _TOKEN.findall(side)
            with contextlib.suppress(ValueError, IndexError, ZeroDivisionError):
                value = _sum(unread := deque(tokens))
                if not unread:
                    operands = (decimal_value(token) for token in tokens if token[-1].isdigit())
                    yield Sum(side, value, frozenset(operands))


def _sum(tokens: deque[str]) -> Fraction:
    value = _product(tokens)
    while tokens and tokens[0] in ("+", "-"):
        value += _product(tokens) if tokens.popleft() == "+" else -_product(tokens)
    return value


def _product(tokens: deque[str]) -> Fraction:
    value = _power(tokens)
    while tokens and tokens[0] in ("*", "/"):
        value *= _power(tokens) if tokens.popleft() == "*" else 1 / _power(tokens)
    return value


def _power(tokens: deque[str]) -> Fraction:
    base = _term(tokens)
    if not (tokens and tokens[0] == "^"):
        return base
    tokens.popleft()
    exponent = _power(tokens)
    bits = (base.numerator * base.denominator).bit_length()
    if exponent.denominator != 1 or abs(exponent) * bits > _MAX_BITS:
        raise ValueError("not a small whole power")
    return base**exponent.numerator


def _term(tokens: deque[str]) -> Fraction:
    match token := tokens.popleft():
        case "-":
            return -_power(tokens)
        case r"\frac":
            return _term(tokens) / _term(tokens)
        case r"\sqrt":
            square = _term(tokens)
            root = Fraction(math.isqrt(square.numerator), math.isqrt(square.denominator))
            if root * root != square:
                raise ValueError("an irrational root")
            return root
        case "(" | "{":
            value = _sum(tokens)
            if tokens.popleft() != _CLOSING[token]:
                raise ValueError("an unclosed bracket")
            return value
    return decimal_value(token)
