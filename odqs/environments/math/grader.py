"""Compare an attempt's final answer with the gold one."""

import re
from functools import partial

from odqs.core.thinking import split_reasoning
from odqs.core.verdict import Verdict
from odqs.environments.math import offload
from odqs.environments.math.choices import read_choice
from odqs.environments.math.comparison import is_gold, names_another
from odqs.environments.math.expressions import formulas, without_unit
from odqs.environments.math.final_answer import Stated, final_answer
from odqs.environments.math.gold import Gold, read_gold
from odqs.environments.math.notation import flatten
from odqs.environments.math.ordinals import as_cardinals, asks_for_position
from odqs.environments.math.phrases import phrase_around
from odqs.environments.math.quantities import Mention
from odqs.environments.math.retractions import without_retractions
from odqs.environments.math.task_text import TaskText, read_task

# The final answer is at the end, so a runaway attempt costs no more than this to read.
_TAIL_CHARACTERS = 16_000
# Where the gold answer is exact, "1/3 ≈ 0.33" states 1/3.
_ROUNDED = re.compile(r"(?<=[\d}iπ]) ?(?:≈|\\approx) ?-?\d++(?:\.\d++)?")
_OPTION = re.compile(r"(?<![^\s⟦])\([A-E]\) ?(?=-?[\d\\])")


async def grade(response: str, answer: str, question: str = "") -> Verdict:
    """Whether `response` ends on `answer`. `question` helps to tell a result from a given.

    Raises ValueError if `answer` is unreadable, and EquivalenceError if math-verify can't run.
    """

    gold, task, stated = await offload.read(
        partial(_read, response, answer, question), response, answer, question
    )
    if isinstance(stated, Verdict):
        return stated
    if stated.fault:
        return Verdict(False, stated.fault)
    if (number := stated.number) and gold.quantity:
        if gold.unknown and names_another(equation := _equation_around(number), gold):
            return _verdict(False, equation, gold)
        if phrase := phrase_around(number, task):
            return _verdict(False, phrase, gold)
        correct = task.reads_as(number, gold.quantity) and not task.is_coefficient(number)
        return _verdict(correct, number.written, gold)
    if gold.words:
        correct = all(_same_words(formula, gold.words) for formula in stated.formulas)
        return _verdict(correct, stated.formulas[-1], gold)
    found = [without_unit(formula) for formula in stated.formulas]
    # Several formulas are the members of a list, or else each of them must be right.
    for formula in [", ".join(found)] if gold.is_list else found:
        if not await is_gold(formula, gold, task):
            return _verdict(False, " or ".join(found), gold)
    return _verdict(True, ", ".join(found), gold)


def _read(response: str, answer: str, question: str) -> tuple[Gold, TaskText, Stated | Verdict]:
    """The gold, the task and the final answer, or the verdict where an option is picked."""
    gold, task = read_gold(answer), read_task(question)
    text = split_reasoning(response)[1].rstrip()[-_TAIL_CHARACTERS:]
    if choice := read_choice(answer, question):
        task = choice.stem
        picked = final_answer(without_retractions(flatten(text), task), choice.as_letter, task)
        said = " or ".join(picked.formulas)
        if said and (correct := choice.is_picked_by(said)) is not None:
            return gold, task, _verdict(correct, said, choice.as_letter)
        if not choice.value:
            return gold, task, Verdict(False, "picks no option")
        gold = choice.value
    if "\\" in gold.formula or "/" in gold.formula:
        text = _ROUNDED.sub("", text)
    text = without_retractions(flatten(text), task)
    if not gold.words:
        text = _OPTION.sub("", text)
    if gold.quantity and asks_for_position(task.final_question):
        text = as_cardinals(text)
    return gold, task, final_answer(text, gold, task)


def _equation_around(number: Mention) -> str:
    before, after = number.before.rstrip("⟦ "), number.after.lstrip("⟧ ")
    left = formulas(before)[-1].rpartition(", ")[2] if before.endswith("=") else ""
    right = formulas(after)[0].partition(", ")[0] if after.startswith("=") else ""
    return f"{left} {number.written} {right}".strip()


def _same_words(stated: str, words: str) -> bool:
    if re.search(r"\b(?:or|not|neither)\b|n't", stated.lower().replace(words.lower(), "")):
        return False
    if len(words) == 1:
        return set(re.findall(r"\b(?:[B-HJ-Z]|[AI](?! [a-z]))\b", stated)) == {words}
    return bool(re.search(rf"\b{re.escape(words)}\b", stated, re.I))


def _verdict(correct: bool, stated: str, gold: Gold) -> Verdict:
    right = f"{gold.unknown} = " * bool(gold.unknown) + gold.formula
    shown = stated if len(stated) <= 60 else f"{stated[:60]}…"
    return Verdict(correct, f"states {shown}" + ("" if correct else f", not {right}"))
