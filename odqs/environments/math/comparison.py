"""Whether a stated formula is the gold one. None means that these rules cannot tell.

Numbers, times and ratios are compared here, and other formulas by math-verify in a subprocess. One
thread owns the subprocess and makes one blocking call at a time. Nothing is tied to an event loop,
and a cancelled caller can't leave a reply behind for the next one to read.
"""

import asyncio
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from functools import cache, lru_cache
from pathlib import Path

from odqs.environments.math.gold import Gold, unknown_in
from odqs.environments.math.notation import members, plain_value, spelling, with_commas

# What math-verify would read as products of variables, or pass over: words, other scripts,
# approximations, and numbers that stand side by side.
_NO_FORMULA = re.compile(
    r"(?<![\\a-zA-Z{])(?<![+=] )(?<![+=])[a-zA-Z]{3,}+(?! ?\+)|[^ -~\n]"
    r"|\\(?:approx|dot\b|[pb]?mod)|[\"#?;@]"
    r"|\d [\d.(]|\.\d*+[.(]|\d'|[-+*/=]$"
)
_VARIABLE = re.compile(r"(?<![\\a-zA-Z])(?!x \d)[a-zA-Z]")
_TIME = re.compile(r"(\d\d?)(?::([0-5]\d)(?::([0-5]\d))?)? ?(?:([ap])\.? ?m\.?)?", re.I)
# A date, a range, a score or a ratio. As arithmetic, 1-2 would be 2-3.
_SERIES = re.compile(r"\d++(?:-\d++)+|\d++(?::\d++)+|\d++/\d++/\d++")
_SEPARATORS = str.maketrans("-:/", "   ")
_IN_BASE = re.compile(r"(\d[0-9A-F]*+|[A-F][0-9A-F]++)_\{?\d++\}?")

# -P keeps this folder off the child's path, where its modules would shadow others.
_COMMAND = [sys.executable, "-P", str(Path(__file__).with_name("verifier.py"))]
_REPLIES = {"equal": True, "different": False, "unreadable": None}


async def is_gold(formula: str, gold: Gold, task: str) -> bool | None:
    """`formula` and `task` are flat text, and the formula has no unit."""
    if spelling(formula) == spelling(gold.formula):
        return True
    if gold.is_text:
        word = formula.strip("()").casefold()
        if word == gold.formula.casefold():
            return True
        return False if word.isalpha() and word.isascii() == gold.formula.isascii() else None
    if gold.value is not None:
        return await _is_number(formula, gold, gold.value)
    about_ratios = any(word in task.casefold() for word in ("ratio", "odds", "proportion"))
    time = _TIME.fullmatch(gold.formula)
    if time and (time[4] or (time[2] and not about_ratios)):
        return _is_time(formula, time)
    if _SERIES.fullmatch(gold.formula) and _SERIES.fullmatch(spelling(formula)):
        return _is_series(spelling(formula), gold.formula)
    # math-verify drops the base, and so would take 52_9 for 52_8.
    if in_base := _IN_BASE.fullmatch(gold.formula):
        return formula == in_base[1] if formula.isalnum() or _IN_BASE.fullmatch(formula) else None
    formula = with_commas(formula)
    if _SERIES.fullmatch(gold.formula) and gold.formula.count(":") != 1:
        return None
    if _NO_FORMULA.search(formula) or _NO_FORMULA.search(gold.formula):
        return None
    return await _is_formula(formula, gold.formula)


async def _is_number(formula: str, gold: Gold, value: Fraction) -> bool | None:
    values = {plain_value(part) for part in with_commas(formula).split(", ")}
    if len(values) > 1 and None not in values:
        # "3 and 1/2" is one number.
        return None if " and " in formula else False
    if "=" in formula:
        if _NO_FORMULA.search(formula) or len(members(with_commas(formula))) > 1:
            return None
        named = unknown_in(formula)
        if gold.unknown and named.casefold() != gold.unknown.casefold():
            return False if named and "_" not in named and formula.count("=") == 1 else None
        formula = formula.rpartition("=")[2].strip()
    if (stated := plain_value(formula)) is not None:
        # In much of the world 70.000 is seventy thousand, and a gold's unit may be "million".
        has_thousands_point = formula[-4:-3] == "." and stated * 1000 == value
        is_scaled = gold.unit and value and stated / value in (10**3, 10**6, 10**9)
        if has_thousands_point or is_scaled:
            return None
        return stated == value or (gold.unit == "%" and stated * 100 == value)
    if _NO_FORMULA.search(formula) or _VARIABLE.search(formula) or len(members(formula)) > 1:
        return None
    if formula.startswith("- "):  # A sign, or a bullet.
        return None
    return await equivalent(rf"\frac{{{value.numerator}}}{{{value.denominator}}}", formula)


async def _is_formula(formula: str, gold: str) -> bool | None:
    if (r"\begin" in gold) != (r"\begin" in formula):
        return None
    unknowns = [unknown_in(member) for member in members(gold)]
    if "=" in gold and "=" not in formula:
        # math-verify would take 3 for x + y = 3.
        if not all(unknowns):
            return False if plain_value(formula) is not None else None
        if len(set(unknowns)) == len(unknowns) > 1:
            # The values of x and y, stated without their names, count in that order.
            values = [member.partition("=")[2] for member in members(gold)]
            stated = members(formula.removeprefix("(").removesuffix(")"))
            pairs = zip(values, stated, strict=False)
            equal = [await equivalent(*pair) for pair in pairs]
            return None if None in equal else len(stated) == len(unknowns) and all(equal)
    return await equivalent(gold, formula)


def _is_time(formula: str, gold: re.Match[str]) -> bool | None:
    """2:30 pm equals both 14:30 and 2:30."""
    if not (stated := _TIME.fullmatch(formula)):
        return None

    def parts(time: re.Match[str]) -> tuple[int, ...]:
        return tuple(int(part or 0) for part in time.groups()[:3])

    def hour_of_day(time: re.Match[str]) -> int:
        if not time[4]:
            return int(time[1])
        return int(time[1]) % 12 + (12 if time[4].lower() == "p" else 0)

    same_hour = hour_of_day(stated) == hour_of_day(gold) or (
        int(stated[1]) == int(gold[1]) and not (stated[4] and gold[4])
    )
    return same_hour and parts(stated)[1:] == parts(gold)[1:]


def _is_series(formula: str, gold: str) -> bool:
    """Ratios match in proportion, and any other series of numbers term by term."""
    stated, expected = (
        [int(term) for term in text.translate(_SEPARATORS).split()] for text in (formula, gold)
    )
    if ":" in gold and ":" in formula and any(stated):
        return [n * sum(expected) for n in stated] == [n * sum(stated) for n in expected]
    return stated == expected


class EquivalenceError(RuntimeError):
    """math-verify could not be run, so there is no verdict."""


async def equivalent(gold: str, formula: str) -> bool | None:
    """Whether two flat formulas are equal, or None if math-verify cannot parse one of them.

    A formula that is too costly to work out equals nothing.
    """
    verifier = _verifier(os.getpid())
    return await asyncio.wrap_future(verifier.thread.submit(verifier.compare, gold, formula))


class _Verifier:
    """The subprocess bounds each verdict by CPU time, and exits when this process does."""

    def __init__(self) -> None:
        self.thread = ThreadPoolExecutor(1, thread_name_prefix="math-verify")
        self.process: subprocess.Popen[bytes] | None = None
        self.compare = lru_cache(maxsize=4096)(self._compare)

    def _compare(self, gold: str, formula: str) -> bool | None:
        # It may have been killed from outside, so a fresh one gets one try.
        for _ in range(2):
            try:
                reply = self._exchange(json.dumps([gold, formula]))
            except OSError as error:
                reply = str(error)
            if reply in _REPLIES:
                return _REPLIES[reply]
            if self.process:
                self.process.communicate()
            self.process = None
        raise EquivalenceError(f"math-verify could not run: {reply or 'its process ended'}")

    def _exchange(self, request: str) -> str:
        self.process = self.process or subprocess.Popen(
            _COMMAND,
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONHASHSEED": "0"},  # sympy's choices follow set order.
        )
        assert self.process.stdin
        assert self.process.stdout
        self.process.stdin.write(f"{request}\n".encode())
        return self.process.stdout.readline().decode(errors="replace").strip()


@cache
def _verifier(pid: int) -> _Verifier:
    """One for each process, since a fork has no thread, and must not share the pipes."""
    return _Verifier()
