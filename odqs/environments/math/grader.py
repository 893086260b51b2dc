"""Compare an attempt's final answer with the gold one."""

import re
from dataclasses import dataclass
from itertools import accumulate

from odqs.core.markdown import final_answer, split_reasoning
from odqs.core.task import Verdict
from odqs.environments.grading import AnswerForm
from odqs.environments.math.choices import Choice, read_choice
from odqs.environments.math.comparison import is_gold
from odqs.environments.math.gold import Gold, read_gold
from odqs.environments.math.notation import (
    NUMBER,
    UNIT_SYMBOLS,
    flatten,
    plain_value,
    spelling,
    split_unit,
)
from odqs.judging.judge import FewShot, Judge

_FORM = AnswerForm(
    "Write only the answer, with no sentence. Keep its unit if it has one, and never add one. "
    "Write a number in full, in the digits 0 to 9, with a decimal point and no thousands "
    "separator. Write a formula in LaTeX, and a chosen option as its letter.\n\n"
    'For "Es sind zwölf Äpfel. Probe: 12 - 5 = 7", write: 12 Äpfel\n'
    'For "I get 4. No, I missed some: it is 1.500,5", write: 1500.5\n'
    'For "result: 31. Hope that helps!", write: 31\n'
    'For "It is 5, or maybe 6", write: SEVERAL\n'
    'For "It cannot be 7", write: NONE',
    verbatim=False,
)
_KEEPS_VALUE = FewShot(
    'An answer to a task has a number and some words. Reply "yes" if the words only name what the '
    'task asks for, in any language. Reply "no" if they name another unit, or change the number.',
    "Verdict:",
    [
        ("Task: How many litres fit in the tank?\nAnswer: 40 gallons", "no"),
        ("Task: How many apples are left?\nAnswer: 12 Äpfel", "yes"),
        ("Task: How many people live there?\nAnswer: 5 thousand", "no"),
        ("Task: How much does she pay?\nAnswer: 7 euros in total", "yes"),
        ("Task: How many metres long is the rope?\nAnswer: 3 centimetres", "no"),
    ],
)
_SURE = 0.8
_MAX_CHARACTERS = 1_000
_MAX_UNIT_WORDS = 4
_POWERS = {"square": "^2", "cubic": "^3"}
# Whatever may be a unit after a plain number: words, with no digit but a power.
_AFTER_NUMBER = re.compile(r" ?(%|!|[^\W\d_]++(?:[ /][^\W\d_]++){0,11}(?:\^\{?[23]\}?)?)")


async def grade(
    response: str, answer: str, question: str = "", judge: Judge | None = None
) -> Verdict:
    """Whether `response` ends on `answer`. With no `judge`, one in another form stays unread.

    Raises ValueError if `answer` is unreadable, and EquivalenceError if math-verify can't run.
    """
    grader = _Grader(read_gold(answer), read_choice(answer, question), question, judge)
    marked = flatten(final_answer(split_reasoning(response)[1]) or "").rstrip(" .,")
    value, unit = _with_unit(marked, grader.gold)
    # Here only the unit can be in doubt, and a copy might leave that out.
    copier = None if unit and plain_value(value) is not None else judge
    return await _FORM.graded(copier, response, grader.verdict)


@dataclass(frozen=True)
class _Grader:
    gold: Gold
    choice: Choice | None
    question: str
    judge: Judge | None

    async def verdict(self, text: str) -> Verdict:
        if (answer := final_answer(text)) is None:
            return Verdict(None, "does not end on one marked answer")
        # A student may copy the brackets of "Answer: <answer>".
        answer = answer[1:-1] if answer.startswith("<") and answer.endswith(">") else answer
        if not (stated := flatten(answer).rstrip(" .,")):
            return Verdict(False, "states no answer")
        if len(stated) > _MAX_CHARACTERS:
            is_number = stated.isdecimal()
            return Verdict(False if is_number else None, "its answer is too long to compare")
        if self.choice:
            correct, expected = await self._picks(stated, self.choice), self.choice.letter
        else:
            correct, expected = await self._states(stated, self.gold), self.gold.formula
        shown = stated if len(stated) <= 60 else f"{stated[:60]}…"
        if correct is None:
            return Verdict(None, f'cannot compare "{shown}" with {expected}')
        return Verdict(correct, f"states {shown}" if correct else f"states {shown}, not {expected}")

    async def _picks(self, stated: str, choice: Choice) -> bool | None:
        """A letter and a value both count, and must agree."""
        letter, rest = choice.split(stated)
        if not rest:
            return letter == choice.letter
        if quoted := choice.quoted_by(rest):
            is_right: bool | None = choice.letter in quoted
        else:
            is_right = await self._states(rest, choice.value) if choice.value else None
        return is_right and letter in ("", choice.letter)

    async def _states(self, stated: str, gold: Gold) -> bool | None:
        formula, unit = (stated, "") if gold.is_text else _with_unit(stated, gold)
        correct = await is_gold(formula, gold, self.question)
        if unit == "%" and (percent := plain_value(formula)) is not None:
            if gold.unit == "%":
                return percent == gold.value
            if not correct:
                is_share = await is_gold(str(percent / 100), gold, self.question)
                # 3500% is no way to write 35, but 150% may be 1.5.
                return None if is_share and percent > 100 else is_share
        if unit == "!" and not correct:
            return await is_gold(stated, gold, self.question)
        if correct is None or not unit or self._is_known(unit, gold):
            return correct
        if not self.judge:
            return None
        case = f"Task: {self.question}\nAnswer: {stated}"
        weights = await self.judge.weigh(_KEEPS_VALUE, case, ("yes", "no")) or {"yes": 0, "no": 0}
        if weights["yes"] >= _SURE:
            return correct
        # Another value than the gold's may yet be the right amount, in another unit.
        return False if correct and weights["no"] >= _SURE else None

    def _is_known(self, unit: str, gold: Gold) -> bool:
        return spelling(unit.casefold()) in map(
            spelling, (gold.unit.casefold(), *units_asked_for(self.question))
        )


def units_asked_for(question: str) -> tuple[str, ...]:
    """The units that a task's last sentence names, as "How many hours" and "in km" do."""
    task = question.casefold()
    words = [word.strip("?.,") for word in task.rstrip().rpartition(". ")[2].split()]
    units = {"%"} if any(sign in task for sign in ("%", "percent", "per cent")) else set()
    for index, word in enumerate(words[:-1]):
        if word == "in" or f"{words[index - 1]} {word}" in ("how many", "number of"):
            following = words[index + 1 : index + 1 + _MAX_UNIT_WORDS]
            units.update(accumulate(following, "{} {}".format))
            power = _POWERS.get(following[0], "")
            for name in following[1:2] if power else following[:1]:
                symbols = [symbol for symbol, stem in UNIT_SYMBOLS.items() if name.startswith(stem)]
                units.update(f"{written}{power}" for written in (name, *symbols))
    return tuple(sorted(units))


def _with_unit(stated: str, gold: Gold) -> tuple[str, str]:
    """The value and the unit of an answer. Next to a number, any letters may be a unit."""
    stated = stated.replace("°", "").replace(f"({gold.unit})", gold.unit)
    number = NUMBER.match(stated) if gold.value is not None else None
    if number and (unit := _AFTER_NUMBER.fullmatch(stated, number.end())):
        # A numeral such as 万 is part of the number, which only the judge can read.
        has_numeral = any(map(str.isnumeric, unit[1].partition("^")[0]))
        return (stated, "") if has_numeral else (number[0], unit[1])
    if stated.endswith("%"):
        return stated[:-1].rstrip(), "%"
    return split_unit(stated)
