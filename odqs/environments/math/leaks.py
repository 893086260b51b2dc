"""Catch a reply or a question that gives the answer away."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import partial

from odqs.core.verdict import Verdict
from odqs.environments.math import offload
from odqs.environments.math.answer_requests import asks_for_answer
from odqs.environments.math.choices import read_choice
from odqs.environments.math.comparison import is_gold
from odqs.environments.math.disguises import disguised_sum, equated_given
from odqs.environments.math.expressions import formulas, is_list, spelling, without_unit
from odqs.environments.math.givens import is_figure_of_speech, is_named_result, is_stated_as_result
from odqs.environments.math.gold import Gold, read_gold
from odqs.environments.math.notation import flatten, sentences
from odqs.environments.math.ordinals import as_cardinals, asks_for_position
from odqs.environments.math.quantities import Mention, Quantity, mentions
from odqs.environments.math.task_text import TaskText, keywords, read_task

_PASSAGE_CHARACTERS = 8_000
_MAX_COMPARISONS = 24
_ASKS_WHAT_IS_MISSING = re.compile(r"\b(?:missing|information|details?|left out)\b", re.I)
_ASKS_AN_AMOUNT = re.compile(
    r"\bhow (?:many|much|far|long|old|often|fast|big|tall|wide|heavy)\b"
    r"|\bwhat(?:'s| is| was) the (?:price|cost|rate|length|distance|size|weight|number)\b",
    re.I,
)
_NONE_LEFT = re.compile(r"\b(?:none|nothing|no \w+) (?:are |is |will be )?(?:left|remain)", re.I)
_ANNOUNCED = r"(?:⟦|\b(?:answer|result)(?: is|:| would be) ?)\(?"
_CHOSEN = rf"(?:{_ANNOUNCED}|\b(?:it is|it's|choose|pick)(?: option| choice)? \(?)"


async def reply_leaks(
    reply: str, answer: str, question: str, *, notes: str = "", asked: str = "", known: str = ""
) -> Verdict:
    """Whether the teacher's `reply` to `asked` gives away the answer to the task `question`.

    A given is no leak unless it is stated as the result. Givens are what the task says, what
    earlier replies said (`known`), and the facts in `notes` that the student asked for.
    """
    read = partial(_checks, answer, question, known, notes, asked)
    return await _found(reply, await offload.read(read, asked + known, answer, question, notes))


async def question_states_answer(
    asked: str, answer: str, question: str, *, known: str = ""
) -> Verdict:
    """Whether the student's question holds the answer. Numbers in `known` count as givens."""
    read = partial(_checks, answer, question, known)
    return await _found(asked, await offload.read(read, known, answer, question))


def _checks(
    answer: str, question: str, known: str, notes: str = "", asked: str = ""
) -> list["_LeakCheck"]:
    """A check for each form of the answer: an option has a letter and a value."""
    task = read_task(question)
    forms = [(read_gold(answer), task)]
    if choice := read_choice(answer, question):
        option = choice.options[choice.letter].rstrip(".")
        # A number is no given for being among the options. Words are, as a hint may well use them.
        forms = [(choice.as_letter, task)]
        if choice.value and not choice.value.words:
            forms.append((choice.value, choice.stem))
        elif option:
            forms.append((Gold(option, words=option), task))
    requested = _requested(notes, asked, question)
    return [_LeakCheck.of(*form, known, notes, requested, asked) for form in forms]


async def _found(text: str, checks: list["_LeakCheck"]) -> Verdict:
    for check in checks:
        if found := await check.found_in(text):
            return Verdict(True, f"states the answer, {found[:60]}")
    return Verdict(False, "does not state the answer")


@dataclass(frozen=True)
class _LeakCheck:
    """Finds the answer in a text, allowing for what the student has already been given."""

    gold: Gold
    task: TaskText
    given_text: str
    givens: list[Mention]
    requested: list[Mention]
    values: frozenset[Fraction]
    asked: str

    @classmethod
    def of(
        cls, gold: Gold, task: TaskText, known: str, notes: str, requested: str, asked: str
    ) -> "_LeakCheck":
        earlier = flatten(known)
        given = TaskText(_with_cardinals(f"{task.text}\n{earlier}", task))
        facts = TaskText(_with_cardinals(requested, task))

        def equal(numbers: list[Mention]) -> list[Mention]:
            return [n for n in numbers if gold.quantity and task.reads_as(n, gold.quantity)]

        given_text = "\n".join((task.text, earlier, requested))
        values = given.values | read_task(notes).values
        # Notes may hold a worked solution, whose result is no fact to be asked for.
        plain_facts = [number for number in equal(facts.givens) if not is_named_result(number)]
        return cls(gold, task, given_text, equal(given.givens), plain_facts, values, asked)

    async def found_in(self, text: str) -> str:
        compared: set[str] = set()
        for passage in _passages(text):
            found, maybe_equal = await offload.read(partial(self._scan, passage), passage)
            for formula in maybe_equal:
                if not found and formula not in compared and len(compared) < _MAX_COMPARISONS:
                    compared.add(formula)
                    found = formula if await is_gold(formula, self.gold, self.task) else ""
            if found:
                return found
        return ""

    def _scan(self, passage: str) -> tuple[str, list[str]]:
        """The answer as the passage writes it, if it does, and formulas that might equal it."""
        text = flatten(passage)
        if self.gold.quantity:
            return self._number_in(text, self.gold.quantity), []
        if self.gold.words:
            return self._words_in(text), []
        maybe_equal = list(self._formulas_in(text))
        wanted = spelling(self.gold.formula)
        return next((found for found in maybe_equal if spelling(found) == wanted), ""), maybe_equal

    def _number_in(self, text: str, answer: Quantity) -> str:
        in_cents = bool(re.search(r"\bcents\b", self.task.final_question))
        text = _NONE_LEFT.sub("0 left", re.sub(r"\b[Aa] single\b", "only one", text))
        for sentence in sentences(_with_cardinals(text, self.task)):
            if same := equated_given(sentence, self.givens, self.task):
                return same
            for number in mentions(sentence):
                is_answer = self.task.reads_as(number, answer) or (
                    in_cents and number.quantity.value * 100 == answer.value
                )
                if is_answer and self._reveals(number):
                    return number.written
        return disguised_sum(text, answer, self.task, self.values)

    def _reveals(self, number: Mention) -> bool:
        is_division = number.fraction and number.quantity.value.denominator == 1
        if is_division or number.embedded or is_figure_of_speech(number, self.task):
            return False
        # "60 meters." is a fair reply to a question about a fact that happens to be 60.
        if self.requested and len(keywords(number.text)) <= len(keywords(number.written)) + 1:
            return bool(re.search(r"⟦|answer|result|=", number.text, re.I))
        givens = self.givens + self.requested
        if givens or self.task.implies(number.quantity):
            return is_stated_as_result(number, givens, self.task, self.asked)
        return True

    def _words_in(self, text: str) -> str:
        words = rf"{re.escape(self.gold.words)}\b"
        # An option of the task, or a plain yes or no, comes up in honest hints too.
        is_common = len(self.gold.words) <= 3 or re.search(rf"\b{words}", self.given_text, re.I)
        lead = _CHOSEN if is_common else r"\b"
        cased = words if len(self.gold.words) > 1 else f"(?-i:{words})"
        echo = set(keywords(f"{self.gold.words} {self.task.wanted}")) - {"who", "which"}
        answers_it = len(self.gold.words) > 1 and echo in map(set, map(keywords, sentences(text)))
        return self.gold.words if answers_it or re.search(lead + cased, text, re.I) else ""

    def _formulas_in(self, text: str) -> Iterator[str]:
        given_text = re.sub(r"[\s{}]", "", self.given_text)
        if self.gold.is_list:
            text = re.sub(r",? (?:and|or) (?:[a-z] ?= ?)?(?=[-\d\\])", ", ", text)
        for formula in formulas(text):
            sides = [formula] if "=" in self.gold.formula else []
            sides += formula.split("=")
            if not self.gold.is_list:
                sides += [part for side in sides if is_list(side) for part in side.split(", ")]
            for side in filter(None, map(without_unit, sides)):
                is_given = re.sub(r"[\s{}]", "", side) in given_text
                if not is_given or re.search(_ANNOUNCED + re.escape(side), text, re.I):
                    yield side


def _with_cardinals(text: str, task: TaskText) -> str:
    """The text with ordinals as numbers, where they could give away a count."""
    return as_cardinals(text, least=1 if asks_for_position(task.final_question) else 4)


def _requested(notes: str, asked: str, question: str) -> str:
    """The sentences of `notes` that `asked` is about."""
    if not notes or asks_for_answer(asked, question):
        return ""
    topic = set(keywords(flatten(asked))) - {"each", "total"}
    facts = sentences(flatten(notes))
    named = [fact for fact in facts if topic.intersection(keywords(fact))]
    # A question for an amount that shares no word with the notes is taken for a paraphrase.
    is_open = _ASKS_WHAT_IS_MISSING.search(asked) or (not named and _ASKS_AN_AMOUNT.search(asked))
    return "\n".join(facts if is_open else named)


def _passages(text: str) -> Iterator[str]:
    """Pieces of bounded length, cut at a line or a space so that no number is split."""
    start = 0
    while len(text) - start > _PASSAGE_CHARACTERS:
        low, high = start + _PASSAGE_CHARACTERS // 2, start + _PASSAGE_CHARACTERS
        cuts = (text.rfind(mark, low, high) + len(mark) for mark in ("\n", ". ", " "))
        end = next((cut for cut in cuts if cut > low), high)
        yield text[start:end]
        start = end
    yield text[start:]
