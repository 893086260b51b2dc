"""Notice a second answer offered beside the first."""

import re

from odqs.grading.math.conclusion import is_denied
from odqs.grading.math.quantities import Mention, mentions

_MAYBE = r"(?:maybe|perhaps|possibly|alternatively|(?:could|might|may)(?: also| even)? be)"
_ALTERNATIVE = re.compile(
    rf"(?: ?[a-z]+){{0,2}}?[,.;?]?\s?\(?(?:(?:but|though|although|and) )?"
    rf"(?:\bor\b|(?:it |the answer )?{_MAYBE}),?"
    rf"(?: (?:{_MAYBE}|it|is|it's|else|even|about|the answer|[a-z] ?=)){{0,4}} ?",
    re.I,
)
_LIST_OR_RANGE = re.compile(r" ?(?:[,;/]|,? ?and|to)? ?")
_MEASURES = re.compile(
    r"(?:second|minute|hour|day|week|month|year|cent|dollar|inch|inche|foot|feet|yard|mile|ounce"
    r"|pound|(?:kilo|centi|milli)?(?:met(?:er|re)|gram|lit(?:er|re))|[ckm]?m|k?g)s?"
)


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
        if not (offers_alternative(gap) or _is_listed(first, gap, second)):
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
    """ "120 minutes, or 2 hours" is one answer."""
    units = {one.unit.removesuffix("s"), other.unit.removesuffix("s")}
    return len(units) == 2 and all(map(_MEASURES.fullmatch, units))


def _unboxed(gap: str) -> str:
    return gap.replace("⟦", "").replace("⟧", "")
