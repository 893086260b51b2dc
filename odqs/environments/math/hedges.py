"""Detect a hedge: a second answer offered beside the first."""

import re

from odqs.environments.math.conclusion import is_denied
from odqs.environments.math.quantities import Mention, mentions
from odqs.environments.math.task_text import stem

_MAYBE = r"(?:maybe|perhaps|possibly|alternatively|(?:could|might|may)(?: also| even)? be)"
_ALTERNATIVE = re.compile(
    rf"(?: ?[a-z]+){{0,2}}?[,.;?]?\s?\(?(?:(?:but|though|although|and) )?"
    rf"(?:\bor\b|(?:it |the answer )?{_MAYBE}),?"
    rf"(?: (?:{_MAYBE}|it|is|it's|else|even|about|the answer|[a-z] ?=)){{0,4}} ?",
    re.I,
)
# Matches the words between two numbers, a bar, and the words after the second.
_OTHERWISE = re.compile(
    r"[^.|]{0,60}\botherwise\b[^.|]{0,20}\|.*|[^.|]{0,12} if [^.|]{1,50}\|⟧? (?:otherwise|if)\b.*",
    re.I | re.S,
)
_LIST_OR_RANGE = re.compile(r" ?(?:[,;/]|,? ?and|to)? ?")
# In "2x = 84, or x = 42", the "or" leads to the next step.
_UNSOLVED = re.compile(r"(?:[\d})]|[\d^*/+-] ?[a-z]) ?= ?$")
_NOT_UNITS = {"", "or", "and", "to", "if", "but", "otherwise", "depending", "when", "in", "for"}


def offers_alternative(gap: str) -> bool:
    """Whether the words between two answers put both forward."""
    return len(gap) < 60 and bool(_ALTERNATIVE.fullmatch(_unboxed(gap)))


def is_hedged(claim: Mention) -> bool:
    """Whether a different number is joined to this one by "or", or in a list or a range."""
    numbers = mentions(claim.text)
    earlier = [number for number in numbers if number.end <= claim.start][::-1]
    later = [number for number in numbers if number.start >= claim.end]
    return _has_rival(claim, earlier) or _has_rival(claim, later)


def _has_rival(claim: Mention, neighbours: list[Mention]) -> bool:
    for other in neighbours:
        first, second = (claim, other) if claim.start < other.start else (other, claim)
        gap = claim.text[first.end : second.start]
        if not other.alone or is_denied(other) or _is_conversion(claim, other):
            return False
        if gap.rstrip(" ⟦").endswith("=") and _UNSOLVED.search(first.before):
            return False
        conditional = _OTHERWISE.fullmatch(f"{gap}|{second.after}")
        if not (conditional or offers_alternative(gap) or _is_listed(first, gap, second)):
            return False
        if not other.quantity.equals(claim.quantity):
            return True
        claim = other
    return False


def _is_listed(first: Mention, gap: str, second: Mention) -> bool:
    if not _LIST_OR_RANGE.fullmatch(_unboxed(gap)):
        return False
    if "⟧" in gap and "⟦" in gap:
        return True
    # "18, 6 in each layer" goes on to explain, and "from 12 to 18" tells of a change.
    explains = "to" not in gap and second.unit not in ("", "and", "or")
    return not (explains or "⟦" in gap or first.before.endswith("from "))


def _is_conversion(one: Mention, other: Mention) -> bool:
    """Whether two numbers are one answer in two units, as in "120 minutes, or 2 hours"."""
    units = {one.unit, other.unit}
    return len(set(map(stem, units))) == 2 and units.isdisjoint(_NOT_UNITS)


def _unboxed(gap: str) -> str:
    return gap.replace("⟦", "").replace("⟧", "")
