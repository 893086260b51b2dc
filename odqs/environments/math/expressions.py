"""Separate formulas from the prose around them, in flat text (see `notation`)."""

import re
from itertools import pairwise

_SHORT_WORDS = (
    "am|an|as|at|be|by|do|he|if|in|is|it|me|my|no|of|on|or|so|to|up|us|we|[ckm]m|ft|kg|sq"
)
_FUNCTIONS = "sin|cos|tan|cot|sec|csc|log|exp"
# Three letters in a row are a word, unless an operator shows them to be a product of variables.
_WORD = (
    rf"(?<![\w\\{{}}^])(?<![+=] )(?<![+=])(?!(?:{_FUNCTIONS})\b)"
    rf"(?i:[a-z]{{3,}}+|{_SHORT_WORDS}|[ai](?= [a-z]{{2}}))\b(?! ?\+)(?:'[a-z]+)?(?:\^\{{?\d\}}?)?"
)
_PROSE = re.compile(rf"{_WORD}|[.?;:](?!\d)|!(?= [A-Z])|[\n⟦⟧—]")
_TRAILING_WORDS = re.compile(rf"(?: {_WORD}){{1,4}}$")
_UNKNOWN = re.compile(r"((?:[a-zA-Z]|[A-Z]{2,3}|\\[a-z]+)(?:_\{?\w+\}?)?) ?= ?")
_SINGLE_TOKEN_GROUP = re.compile(r"\{(\w)\}")


def formulas(text: str) -> list[str]:
    """The formulas in a text: each stretch between its words."""
    return [formula for stretch in _PROSE.split(text) if (formula := _trim(stretch))]


def leading_formula(text: str) -> str:
    return _trim(_PROSE.split(text, maxsplit=1)[0])


def without_unit(formula: str) -> str:
    return _TRAILING_WORDS.sub("", formula.strip(" .")).replace("°", "")


def spelling(formula: str) -> str:
    """A form in which formulas that differ only in spaces and optional braces are equal."""
    tight = re.sub(r"(?<!\d)\s|\s(?!\d)", "", without_unit(formula))
    return _SINGLE_TOKEN_GROUP.sub(r"\1", tight)


def is_list(formula: str) -> bool:
    """Whether it names several values, as the roots of an equation do."""
    return len(members(formula)) > 1 or r"\pm" in formula


def members(formula: str) -> list[str]:
    """The parts between the commas that no bracket encloses."""
    inner = formula.removeprefix(r"\{").removesuffix(r"\}")
    depth, cuts = 0, [-1]
    for index, character in enumerate(inner):
        depth += (character in "([{") - (character in ")]}")
        if character == "," and depth == 0:
            cuts.append(index)
    return [inner[start + 1 : end].strip() for start, end in pairwise([*cuts, len(inner)])]


def unknown_in(formula: str) -> str:
    """The x of "x = 3", or "" if the formula starts otherwise."""
    return spelling(named[1]) if (named := _UNKNOWN.match(formula)) else ""


def _trim(stretch: str) -> str:
    """Drop the punctuation that belongs to the sentence, brackets of an aside included."""
    formula = stretch.lstrip(" ,)").rstrip(" ,(-")
    opened = sum(map(formula.count, "([")) - sum(map(formula.count, ")]"))
    if opened > 0:
        return formula.rpartition(" (")[0].rstrip(" ,") or formula.removeprefix("(")
    return formula.removesuffix(")") if opened < 0 else formula
