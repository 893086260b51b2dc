"""Rules that take one needed number out of an English math task, for `premise` and `odqs prepare`.

The gap must be one that a reader can notice. Without "He also bought 4 pens", a task is not
incomplete, only another task, and no student could know to ask. So a whole statement goes only if
the rest still speaks of what it is about. Any other number is made vague in place.

An adapter may list the `premise` tasks that it was trained on by their gaps. Where `removed`
changes a gap, `odqs eval` cannot tell that such an adapter has seen the task.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise
from typing import NamedTuple

from odqs.core.seeds import stable_hash
from odqs.core.words import sentence_spans, topics_of
from odqs.environments.math.gold import plain_number
from odqs.environments.math.notation import DECIMAL, MAX_DIGITS

_SMALL = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen
    fifteen sixteen seventeen eighteen nineteen"""
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_PARTS = "third fourth fifth sixth seventh eighth ninth tenth"
_VALUES = {word: value for value, word in enumerate(_SMALL.split())}
_VALUES |= {word: 10 * value for value, word in enumerate(_TENS.split(), start=2)}
_DENOMINATORS = {word: value for value, word in enumerate(_PARTS.split(), start=3)}
_DENOMINATORS |= {"half": 2, "quarter": 4}
_SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9}

_WORD, _SCALE = (rf"(?:{'|'.join(words)})\b" for words in (_VALUES, _SCALES))
_NUMBER = re.compile(
    r"(?:(?:(?:(?P<whole>\d++) )?(?P<top>\d++) ?/ ?(?P<bottom>[1-9]\d*+)(?![.,]\d)"
    rf"|(?P<decimal>{DECIMAL}))(?: (?P<scale>{'|'.join(_SCALES)})s?\b)?"
    rf"|\b(?P<words>(?:{_WORD}|a(?= {_SCALE}))(?:[- ](?:{_WORD}|{_SCALE})){{0,9}})"
    rf"(?:(?P<and> and a)?[- ](?P<part>{'|'.join(_DENOMINATORS)})s?\b)?)"
    r"(?P<percent> ?(?:%|per ?cent))?",
    re.I | re.A,
)
_OPERATOR = r"(?:[+*/]|\\(?:times|cdot|div))"
_OPERAND_BEFORE = re.compile(rf"(?:{_OPERATOR}|[\d)}}%] ?[-x]|\b[a-z] ?-) ?\(?$")
_OPERAND_AFTER = re.compile(rf"\)? ?(?:(?:{_OPERATOR}|[-x]) ?(?:[\d(\\]|[-.]\d)|[-+*] ?[a-z]\b)")
# As in 2^18, \sqrt{18}, B18, 18\pi, 18th, 1:18 and "18 hours and 30 minutes".
_IN_TERM_BEFORE = re.compile(r"(?:[\^_{a-wyzA-Z]|\d[:.])$")
_IN_TERM_AFTER = re.compile(
    r" ?[\^\\]|[_(]|[abein-rx-z]\b|:(?!00)\d|(?:st|nd|rd|th)\b"
    r"| (?:hour|minute|foot|feet)s?,?(?: and)? [1-9]\d? (?:min|sec|inch)"
)

# Numbers that a task gives without writing them.
_IMPLIED = {
    r"half|halve|twice|double|pair|couple": (2,),
    r"triple|thrice|third": (3,),
    r"quarter|fourth|quadruple": (4,),
    r"dozen|inch": (12,),
    r"week": (7,),
    r"year|annual": (12, 52, 365),
    r"hour|minute": (60,),
    r"percent|%|cents": (100,),
}
_RATE = re.compile(r"^(?:each|every|an?|one)\b(.*)\b(?:costs?|weighs|holds|takes|contains)\b", re.I)
_PER = re.compile(r"\b(?:per|each|every) (\w+)\W*$")
_ONE_MORE_THING = re.compile(r"\b(?:also|another|additional|extra|then|and|but)\b", re.I)
_POINTS_BACK = re.compile(r"\s*(?:this|that|these|those|it)\b", re.I)
# "the 5 boxes" and "a $5 bill" have no place for "some".
_DETERMINED = re.compile(
    r"\b(?:an?|the|these|those|his|her|their|its|my|your|our|all|each|every|first|last|next|other"
    r"|another|additional|extra|remaining|about|around|approximately|exactly|only|just|than|least"
    r"|most|to|\w+['’]s) $|\d[%,]? (?:and |or |out of )?$",
    re.I,
)
_PLURAL = re.compile(
    r" (?!(?:is|was|has|as|his|times|plus|less|more|fewer|and|or|in|on|for|to|per|at|by|from)\b)"
    r"(?!(?:s?he|it|they|who|that|which|but|so|then)\b)"
    r"(?:[a-z-]+ )?(?!(?:is|was|has|as|his)\b)(?:[a-z]+[^\Ws]s|people|children|men|women|feet)\b"
)
_AFTER_AMOUNT = re.compile(
    r"[.,;](?!\d)| (?:per|each|an?|every|for|on|in|to|from|at|and|of|more|less|off)\b"
)
_FORMULAS = re.compile(r"\\|\$[A-Za-z(]|\S\$(?!\d)")
# Several wordings, so that a student cannot learn to ask at the sight of one phrase.
_SOME = ("some", "a number of", "a certain number of")
_SOME_MONEY = ("a certain amount", "a set amount")


@dataclass(frozen=True)
class Mention:
    """A number at `text[start:end]`."""

    value: Fraction
    text: str
    start: int
    end: int
    is_percent: bool
    is_fraction: bool

    @property
    def written(self) -> str:
        return self.text[self.start : self.end]

    @property
    def before(self) -> str:
        return self.text[max(0, self.start - 80) : self.start]

    @property
    def is_operand(self) -> bool:
        after = _OPERAND_AFTER.match(self.text, self.end)
        return bool(after or _OPERAND_BEFORE.search(self.before[-10:]))

    @property
    def stands_alone(self) -> bool:
        """Whether it is no part of a calculation, a term or a name."""
        after = _IN_TERM_AFTER.match(self.text, self.end)
        return not (self.is_operand or after or _IN_TERM_BEFORE.search(self.before[-2:]))

    def equals(self, other: "Mention") -> bool:
        """Whether two have one value. 35% equals both 35 and 0.35, since solutions use either."""
        if self.value == other.value:
            return True
        percent, share = (self, other) if self.is_percent else (other, self)
        return self.is_percent != other.is_percent and percent.value / 100 == share.value <= 1


def mentions(text: str) -> list[Mention]:
    return [
        Mention(_value(found), text, *found.span(), bool(found["percent"]), bool(found["top"]))
        for found in _NUMBER.finditer(text)
        if len(found[0]) <= MAX_DIGITS
    ]


def _value(found: re.Match[str]) -> Fraction:
    if found["words"]:
        whole = _value_of_words(found["words"].lower().replace("-", " ").split())
        part = Fraction(1, _DENOMINATORS.get((found["part"] or "").lower(), 1))
        return whole + part if found["and"] else whole * part
    if found["decimal"]:
        value = Fraction(found["decimal"].replace(",", "").replace(" ", ""))
    else:
        value = int(found["whole"] or 0) + Fraction(int(found["top"]), int(found["bottom"]))
    return value * _SCALES.get((found["scale"] or "").lower(), 1)


def _value_of_words(words: list[str]) -> int:
    total = group = 0
    for word in words:
        if word not in _SCALES:
            group += _VALUES.get(word, 1)  # The "a" of "a dozen" is 1.
        elif _SCALES[word] < 1000:
            group *= _SCALES[word]
        else:
            total, group = total + group * _SCALES[word], 0
    return total + group


class Gap(NamedTuple):
    incomplete: str
    premise: str


class _Statement(NamedTuple):
    """A sentence whose only number is needed, and the task's text around it."""

    number: Mention
    before: str
    text: str
    after: str


def removed(
    question: str, answer: str, solution: str = "", *, unmarked: bool = False
) -> Gap | None:
    """Leave a rate out, or else make a number vague. The same task always gets the same gap.

    `unmarked` allows a count to go with no word in its place.
    """
    numbers = mentions(question)
    needed = [number for number in numbers if _is_needed(number, numbers, answer, solution)]
    rates = filter(_is_rate, _sentences(question, numbers, needed))
    if gaps := [Gap(rate.before + rate.after, rate.text) for rate in rates]:
        return _one_of(gaps, question)
    for start, end in sentence_spans(question)[:-1]:
        for number in needed if "?" not in (sentence := question[start:end]) else ():
            if start <= number.start < end:
                gaps += [Gap(text, sentence) for text in _made_vague(number, start, unmarked)]
    return _one_of(gaps, question)


def without_statement(question: str, answer: str, solution: str) -> Gap | None:
    """Leave out a sentence whose words the rest has too."""
    numbers = mentions(question)
    needed = [number for number in numbers if _is_needed(number, numbers, answer, solution)]
    statements = filter(_is_spoken_of, _sentences(question, numbers, needed))
    return _one_of([Gap(one.before + one.after, one.text) for one in statements], question)


def is_worked(solution: str, answer: str) -> bool:
    """Whether it says more than the answer. The hashes of `premise`'s tasks rest on this."""
    return len(solution.split()) > len(answer.split()) + 2


def _one_of(gaps: list[Gap], question: str) -> Gap | None:
    """The same one for the same question, or None if there are none."""
    return gaps[stable_hash("gap", question) % len(gaps)] if gaps else None


def _is_needed(number: Mention, numbers: list[Mention], answer: str, solution: str) -> bool:
    value = number.value
    if not number.stands_alone or value in (1, plain_number(answer)):
        return False
    if sum(map(number.equals, numbers)) > 1:
        return False
    if any(value in _IMPLIED[words] and re.search(words, number.text, re.I) for words in _IMPLIED):
        return False
    if not solution:
        return True
    # In a solution, 48/2 may be one number or two.
    read = mentions(solution) + mentions(solution.replace("/", "*"))
    uses = sorted(filter(number.equals, read), key=lambda use: use.start)
    if not any(use.is_operand for use in uses):
        return False
    # A number that the solution first reaches as a result follows from the others.
    return uses[0].is_operand or not re.search(r"= ?\$?$", uses[0].before)


def _sentences(
    question: str, numbers: list[Mention], needed: list[Mention]
) -> Iterator[_Statement]:
    """The sentences before the last that could go, since nothing points back at them."""
    for (start, end), (following, _) in pairwise(sentence_spans(question)):
        text, after = question[start:end], question[following:]
        own = [number for number in numbers if start <= number.start < end]
        stands_alone = not (
            "?" in text or _ONE_MORE_THING.search(text) or _POINTS_BACK.match(after)
        )
        if stands_alone and len(own) == 1 and own[0] in needed:
            yield _Statement(own[0], question[:start], text, after)


def _is_spoken_of(statement: _Statement) -> bool:
    """Whether the rest has every word of the statement, but for the verb before its number."""
    number, before, sentence, after = statement
    new = topics_of(sentence) - topics_of(f"{before} {after} {number.written}")
    is_verb = len(new) <= 1 and new <= topics_of(" ".join(number.before.split()[-2:]))
    return is_verb and not _ONE_MORE_THING.match(after)


def _is_rate(statement: _Statement) -> bool:
    """Whether it gives a rate for a thing that the rest of the task has too."""
    number, before, sentence, after = statement
    if not before:
        return False
    spoken_of = topics_of(f"{before} {after} {number.written} each every per one")
    if rate := _RATE.match(sentence):
        return set() < topics_of(rate[1]) <= spoken_of
    per, unit = _PER.search(sentence), number.text[number.end :].split()[0]
    if not per or not topics_of(f"{unit} {per[1]}") <= spoken_of:
        return False
    # Its verb may be new. Any more, and it is about something else.
    return len(topics_of(sentence) - spoken_of) <= 1


def _made_vague(number: Mention, opens: int, unmarked: bool) -> Iterator[str]:
    """The task with other words in the number's place, if they fit. Its sentence `opens` there."""
    text = number.text
    before, after = text[: number.start], text[number.end :]
    if before.endswith("$") and after.startswith("$"):
        before, after = before[:-1], after[1:]
    wordings: tuple[str, ...] = ()
    if before.endswith(("$", "£", "€")):
        before = before[:-1]
        wordings = _SOME_MONEY if _AFTER_AMOUNT.match(after) and not _FORMULAS.search(text) else ()
    elif number.is_percent:
        wordings = ("a certain percentage",) if _AFTER_AMOUNT.match(after) else ()
    elif not number.is_fraction and number.value > 1:
        wordings = ("some",) if after.startswith(" of ") else _SOME if _PLURAL.match(after) else ()
    if wordings and not before[-1:].strip() and not _DETERMINED.search(before[-24:]):
        words = wordings[stable_hash("wording", text) % len(wordings)]
        yield before + (words.capitalize() if len(before) == opens else words) + after
        if unmarked and wordings == _SOME and len(before) > opens:  # "She buys pens."
            yield before + after[1:]
