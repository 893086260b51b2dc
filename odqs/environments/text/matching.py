"""Exact match, apart from what a model adds around an answer."""

import re
import unicodedata

from odqs.environments.text.mark import Mark
from odqs.environments.text.request import Request

_LABEL = re.compile(r"(?<![^\W_])answer[ *_]*:", re.I)
_PHRASE = re.compile(r"\bthe (?:final )?answer is\b:?", re.I)
# A cell that holds 3.0 or 19.00 is read as 3 or 19, so an attempt must be too.
_WHOLE_NUMBER = re.compile(r"^(-?\d+)\.00?$")
_FENCED = re.compile(r"```\w*\n(.*)```", re.S)
_WRAPPING = " *`\"'“”‘’"


def matched(request: Request, attempt: str) -> Mark:
    """Right if the whole attempt, or what follows its last "Answer:", is a reference."""
    label = _LABEL if _LABEL.search(attempt) else _PHRASE
    stated = label.split(attempt)[-1].lstrip("*_ \n")
    readings = [attempt, stated]
    if label.search(attempt):
        readings.append(stated.partition("\n")[0])
    if {*map(_bare, readings)} & {*map(_bare, request.references)} - {""}:
        return Mark(1.0, "matches the reference")
    return Mark(0.0, f'states "{_bare(readings[-1]):.60}", not "{request.references[0]:.60}"')


def is_reference(request: Request, attempt: str) -> bool:
    """Whether the attempt is a reference and nothing more."""
    return _bare(attempt) in {*map(_bare, request.references)} - {""}


def _bare(text: str) -> str:
    """Normalise an answer. Signs and inner punctuation stay: -5 is not 5, and C++ is not C."""
    fenced = _FENCED.fullmatch(text.strip())
    plain = " ".join(
        unicodedata.normalize("NFKC", fenced[1] if fenced else text).casefold().split()
    )
    return _WHOLE_NUMBER.sub(r"\1", plain.lstrip(_WRAPPING).rstrip(_WRAPPING + ".!。") or plain)
