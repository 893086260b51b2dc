"""Whether a stated formula is the gold one, where equal values are not enough."""

import re

from odqs.environments.math.clock import gold_time, stated_time
from odqs.environments.math.equivalence import equivalent
from odqs.environments.math.expressions import members, spelling, unknown_in
from odqs.environments.math.gold import Gold
from odqs.environments.math.task_text import TaskText

# A date, a range or a score. As arithmetic, 1-2 would be 2-3.
_NO_ARITHMETIC = re.compile(r"\d+(?:-\d+)+|\d+/\d+/\d+")
_AS_SUCH = re.compile(r"\d+(?: ?(?:[-:]|to) ?\d+)+|\d+/\d+/\d+")
# Minutes and seconds. As a ratio, 50:20 would be 25:10.
_DURATION = re.compile(r"\d+:[0-5]\d")
_ASKS_DURATION = re.compile(r"(?is)(?!.*\bratio\b).*\b(?:time|minutes|how long)\b")
_STEP = re.compile(r"\\(?:[a-zA-Z]*arrow|implies|iff|therefore|to)\b|[-=]>|[⇒⟹→∴&]")
_SEVERAL_TERMS = re.compile(r"[^=]*[a-z][^=]*?[-+][^=]*[a-z][^=]*= ?-?\d+")


async def is_gold(formula: str, gold: Gold, task: TaskText) -> bool:
    if time := gold_time(gold.formula, task.final_question):
        stated = stated_time(formula)
        return stated is not None and stated.equals(time)
    if _NO_ARITHMETIC.fullmatch(gold.formula):
        return bool(_AS_SUCH.fullmatch(formula)) and _digits(formula) == _digits(gold.formula)
    if _DURATION.fullmatch(gold.formula) and _ASKS_DURATION.match(task.final_question):
        return _digits(formula) == _digits(gold.formula)
    if gold.formula.count(":") > 1:
        return await _in_proportion(gold.formula.split(":"), formula.split(":"))
    if gold.quantity and names_another(formula, gold):
        return False
    # math-verify would take 3 for x + y = 3.
    if "=" not in formula and _SEVERAL_TERMS.fullmatch(gold.formula):
        return False
    unknowns = [unknown_in(member) for member in members(gold.formula)]
    if "=" not in formula and all(unknowns) and len(set(unknowns)) == len(unknowns) > 1:
        # The values of x and y, stated without their names, count in that order.
        values = [member.partition("=")[2] for member in members(gold.formula)]
        return await _pairwise(values, members(re.sub(r"^\((.*)\)$", r"\1", formula)))
    return await equivalent(gold.formula, formula)


def names_another(formula: str, gold: Gold) -> bool:
    """Whether an equation gives the value of something other than the gold's unknown."""
    sides = [spelling(side).casefold() for side in _STEP.split(formula)[-1].split("=")]
    named = [side for side in sides if re.search(r"[a-z]", _without_operators(side))]
    # The least k may be written with a subscript.
    names = {*named, *(name.partition("_")[0] for name in named)}
    return bool(gold.unknown and sides[1:] and named) and gold.unknown.casefold() not in names


def _without_operators(side: str) -> str:
    return re.sub(r"\\(?:frac|sqrt|times|cdot|div)|(?<=\d)x(?=\d)", "", side)


def _digits(formula: str) -> list[str]:
    return [number.lstrip("0") for number in re.findall(r"\d+", formula)]


async def _in_proportion(expected: list[str], stated: list[str]) -> bool:
    def shares(terms: list[str]) -> list[str]:
        return [rf"\frac{{{term}}}{{{'+'.join(terms)}}}" for term in terms]

    return len(expected) == len(stated) and await _pairwise(shares(expected), shares(stated))


async def _pairwise(expected: list[str], stated: list[str]) -> bool:
    if len(expected) != len(stated):
        return False
    return all([await equivalent(*pair) for pair in zip(expected, stated, strict=True)])
