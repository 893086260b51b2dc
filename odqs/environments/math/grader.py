"""Compare an attempt's final answer with the gold one."""

import re

from odqs.core.thinking import split_reasoning
from odqs.core.verdict import Verdict
from odqs.environments.math import offload
from odqs.environments.math.equivalence import equivalent
from odqs.environments.math.expressions import without_unit
from odqs.environments.math.final_answer import Stated, final_answer
from odqs.environments.math.gold import Gold, read_gold
from odqs.environments.math.notation import flatten
from odqs.environments.math.ordinals import as_cardinals, asks_for_position
from odqs.environments.math.retractions import without_retractions
from odqs.environments.math.task_text import TaskText, read_task

# The final answer is at the end, so a runaway attempt costs no more than this to read.
_TAIL_CHARACTERS = 16_000
# Where the gold answer is exact, "1/3 ≈ 0.33" states 1/3.
_ROUNDED = re.compile(r"(?<=[\d}iπ]) ?(?:≈|\\approx) ?-?\d++(?:\.\d++)?")
_OPTION = re.compile(r"(?<!\S)\([A-E]\) (?=-?\d)")


async def grade(response: str, answer: str, question: str = "") -> Verdict:
    """Whether `response` ends on `answer`. `question` helps to tell a result from a given.

    Raises ValueError if `answer` is unreadable, and EquivalenceError if math-verify can't run.
    """

    def read() -> tuple[Gold, TaskText, Stated]:
        gold, task = read_gold(answer), read_task(question)
        text = split_reasoning(response)[1].rstrip()[-_TAIL_CHARACTERS:]
        if "\\" in gold.formula or "/" in gold.formula:
            text = _ROUNDED.sub("", text)
        text = without_retractions(flatten(text), task)
        if gold.quantity:
            text = _OPTION.sub("", text)
            text = as_cardinals(text) if asks_for_position(task.final_question) else text
        return gold, task, final_answer(text, gold, task)

    gold, task, stated = await offload.read(read, response, answer, question)
    if stated.fault:
        return Verdict(False, stated.fault)
    if stated.number and gold.quantity:
        correct = task.reads_as(stated.number, gold.quantity)
        return _verdict(correct, stated.number.written, gold)
    if gold.words:
        correct = all(_same_words(formula, gold.words) for formula in stated.formulas)
        return _verdict(correct, stated.formulas[-1], gold)
    formulas = [without_unit(formula) for formula in stated.formulas]
    # Several formulas are the members of a list, or else each of them must be right.
    for formula in [", ".join(formulas)] if gold.is_list else formulas:
        if not await equivalent(gold.formula, formula):
            return _verdict(False, " or ".join(formulas), gold)
    return _verdict(True, ", ".join(formulas), gold)


def _same_words(stated: str, words: str) -> bool:
    if re.search(r"\b(?:or|not|neither)\b|n't", stated.lower().replace(words.lower(), "")):
        return False
    if len(words) == 1:
        return set(re.findall(r"\b(?:[B-HJ-Z]|[AI](?! [a-z]))\b", stated)) == {words}
    return bool(re.search(rf"\b{re.escape(words)}\b", stated, re.I))


def _verdict(correct: bool, stated: str, gold: Gold) -> Verdict:
    shown = stated if len(stated) <= 60 else f"{stated[:60]}…"
    return Verdict(correct, f"states {shown}" + ("" if correct else f", not {gold.formula}"))
