"""Detect an answer that is leaked indirectly: as a sum, or as equal to a given number."""

import re
from fractions import Fraction
from itertools import permutations

from odqs.environments.math.arithmetic import Sum, in_symbols, sums
from odqs.environments.math.quantities import Mention, Quantity, mentions
from odqs.environments.math.task_text import TaskText, content_words, keywords

_MAX_KNOWN = 30
_ANNOUNCED = (
    r"(?:⟦|#### ?|^it(?:'s| is) |\banswer(?: is:?|:| would be| will be)(?: just| simply)? ?)"
)
_SAME_AS = re.compile(
    r"\b(?:same(?: \w+){0,3}? as|as many(?: \w+){0,2}? as|equal to|equals|matches) "
    r"(?:the (?:number|count) of|there are) (?P<thing>\w+)(?=[,.!:;]| \(| -|$)",
    re.I,
)


def disguised_sum(text: str, answer: Quantity, task: TaskText, known: frozenset[Fraction]) -> str:
    r"""A sum that only respells the answer, as \frac{36}{2} does 18.

    One that is made of numbers which the student has is the method, unless it is called the answer.
    """
    text = in_symbols(text)
    for found in sums(text):
        if found.value != answer.value:
            continue
        worked_out = {n.quantity.value for n in mentions(text.replace(found.written, "?"))}
        is_announced = re.search(_ANNOUNCED + re.escape(found.written), text, re.I)
        if is_announced or not _is_method(found, task, known | worked_out):
            return found.written
    return ""


def equated_given(sentence: str, givens: list[Mention], task: TaskText) -> str:
    """The phrase that equates the answer with a given, as in "as many cones as there are teams"."""
    same = _SAME_AS.search(sentence)
    if not same or all(keywords(given.unit) != keywords(same["thing"]) for given in givens):
        return ""
    subject = content_words(sentence[: same.start()])
    return same[0] if subject <= {"answer", "result", *keywords(task.wanted)} else ""


def _is_method(found: Sum, task: TaskText, known: frozenset[Fraction]) -> bool:
    """Whether it uses a known number, and no number that is over one step from those."""
    new = {n for n in found.operands - known if not task.implies(Quantity(n))}
    if new == found.operands:
        return False
    for one, other in permutations(sorted(known - {0})[:_MAX_KNOWN], 2):
        new -= {one + other, one - other, one * other, one / other, one / 100}
    return not new
