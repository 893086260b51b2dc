"""Separate formulas from the prose around them, in flat text (see `notation`)."""

import re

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
    depth = 0
    for character in formula.removeprefix(r"\{").removesuffix(r"\}"):
        depth += (character in "([{") - (character in ")]}")
        if character == "," and depth == 0:
            return True
    return r"\pm" in formula


def _trim(stretch: str) -> str:
    """Drop the punctuation that belongs to the sentence, brackets of an aside included."""
    formula = stretch.lstrip(" ,)").rstrip(" ,(-")
    opened = sum(map(formula.count, "([")) - sum(map(formula.count, ")]"))
    if opened > 0:
        return formula.rpartition(" (")[0].rstrip(" ,") or formula.removeprefix("(")
    return formula.removesuffix(")") if opened < 0 else formula
