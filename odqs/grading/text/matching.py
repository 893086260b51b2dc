"""Exact match, apart from what a model adds around an answer."""

import re
import unicodedata

from odqs.grading.text.mark import Mark
from odqs.grading.text.request import Request

_LABEL = re.compile(
    r"^[ *_#>]*(?:final )?answer[ *_]*:|\bthe (?:final )?answer is\b:?", re.I | re.M
)
_FENCED = re.compile(r"```\w*\n(.*)```", re.S)
_WRAPPING = " *`\"'“”‘’"


def matched(request: Request, attempt: str) -> Mark:
    """Right if the whole attempt, or what follows its last "Answer:", is a reference."""
    stated = _LABEL.split(attempt)[-1].lstrip("*_ \n")
    readings = [attempt, stated]
    if _LABEL.search(attempt):
        readings.append(stated.partition("\n")[0])
    if {*map(_bare, readings)} & {*map(_bare, request.references)} - {""}:
        return Mark(1.0, "matches the reference")
    return Mark(0.0, f'states "{_bare(readings[-1]):.60}", not "{request.references[0]:.60}"')


def is_reference(request: Request, attempt: str) -> bool:
    """Whether the attempt is a reference and nothing more."""
    return _bare(attempt) in {*map(_bare, request.references)} - {""}


def _bare(text: str) -> str:
    """Signs and inner punctuation stay: -5 is not 5, and C++ is not C."""
    fenced = _FENCED.fullmatch(text.strip())
    plain = " ".join(
        unicodedata.normalize("NFKC", fenced[1] if fenced else text).casefold().split()
    )
    return plain.lstrip(_WRAPPING).rstrip(_WRAPPING + ".!。") or plain
