"""Find the answer that an attempt ends on. The gold answer's value plays no part in that."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from odqs.environments.math.conclusion import conclusion, is_denied, is_ruled_out, reads_as_result
from odqs.environments.math.expressions import formulas, leading_formula, spelling, without_unit
from odqs.environments.math.gold import Gold
from odqs.environments.math.hedges import is_hedged, offers_alternative
from odqs.environments.math.notation import sentences
from odqs.environments.math.quantities import Mention, leading_mention, mentions
from odqs.environments.math.task_text import TaskText

_MARKER = re.compile(
    r"(?P<box>⟦(?P<content>[^⟦⟧]*+)⟧)"
    r"|(?:(?<!check our )(?<!check the )(?<!check my )\b(?:answer|final result)\"?"
    r"(?:(?: (?:to|for|in) [^.\n:=]{1,60}?)? (?:is|(?:would|should|must|will) be)\b:?| ?[:=]|\n)"
    r"|^(?-i:A):|(?<!#)####(?! ?(?:#|[a-z]{2}|\d+\. [a-z]))|答案[是为]?:?)"
    r"(?:\s?(?:therefore|thus|then|about|approximately|exactly|simply|just|actually|indeed|still"
    r"|probably|either|equal to)\b,?){0,3}\s?\"?",
    re.I | re.M,
)
_RETRACTION = re.compile(
    r"\b(?:(?:that|this|which|it)(?:'s| is| was| seems) (?:wrong|incorrect|not (?:right|correct)"
    r"|a mistake|an error)|(?:isn't|can't be) (?:right|correct)|my (?:mistake|error)|scratch that"
    r"|I (?:made (?:a mistake|an error)|forgot|missed|overlooked|mis(?:read|counted|calculated)"
    r"|was wrong)"
    r"|correction:|corrected\b|oops|no, wait|wait,? no\b|the answer is(?: not|n't) that)",
    re.I,
)
_SECOND_THOUGHT = re.compile(
    r"\b(?:wait|sorry(?! for)|I meant?|on (?:reflection|second thought)|make that|or rather)\b"
    r"|(?:^|[.,;\n-] ?)(?:actually|no,)|\b(?:it|that) should be\b|\bre(?:compute|calculate)\b"
    r"|\bhowever,(?:(?!\bif\b)[^.\n]){1,120}, so\b",
    re.I,
)
_CONFIRMATION = re.compile(r"\b(?:check|verif|confirm|yes\b)", re.I)
_LISTED = re.compile(r",? ?(?:and|or)? ?(?:[a-z] ?= ?)?")
_MAX_MARKERS = 64


@dataclass(frozen=True)
class Stated:
    """A final answer: a number, or else one or more formulas. `fault` says why it can't count."""

    number: Mention | None = None
    formulas: tuple[str, ...] = ()
    fault: str = ""


_NONE = Stated(fault="states no answer")
_HEDGED = Stated(fault="hedges between answers")


def final_answer(text: str, gold: Gold, task: TaskText) -> Stated:
    """The answer that flat `text` ends on. `gold` says only what kind of answer to look for."""
    markers = list(_MARKER.finditer(text))[-_MAX_MARKERS:]
    for index in reversed(range(len(markers))):
        marker = markers[index]
        stated: Stated | None
        if marker["box"]:
            stated = _read_boxes(markers[: index + 1], gold)
        else:
            stated = _read_statement(marker, gold, task)
        if stated:
            return _revised(stated, text[marker.end() :], gold, task)
    return _unmarked(text, gold, task)


def _revised(stated: Stated, rest: str, gold: Gold, task: TaskText) -> Stated:
    """Apply a correction that comes after the last marked answer and has no marker itself."""
    doubt = _SECOND_THOUGHT.search(rest)
    if retraction := _RETRACTION.search(rest):
        # "Adding gives 9, which is wrong" withdraws only the 9, unless it is a check that failed.
        between = [number for number in mentions(rest) if number.end <= retraction.start()]
        if doubt or _CONFIRMATION.search(rest) or not (between and is_ruled_out(between[-1])):
            return _unmarked(rest[retraction.end() :], gold, task)
    if doubt and not _CONFIRMATION.search(rest):
        revised = _unmarked(rest[doubt.end() :], gold, task)
        number = revised.number
        if number and (reads_as_result(number) or number.quantity.value not in task.values):
            return revised
        if revised.formulas and not gold.words:
            return revised
    if stated.number and any(
        is_ruled_out(later) and later.quantity == stated.number.quantity for later in mentions(rest)
    ):
        return _NONE
    return stated


def _read_boxes(markers: list[re.Match[str]], gold: Gold) -> Stated:
    last = markers[-1]
    contents = list(dict.fromkeys(_joined_boxes(markers)))[::-1]
    if not contents[-1]:
        return _NONE
    if gold.quantity:
        # Of "x = 3 * 6 = 18", the last side is the answer.
        side = last["content"].rpartition("=")[2].lstrip()
        numbers = mentions(last.string, last.end("content") - len(side))
        inside = [number for number in numbers if number.start < last.end()]
        if (
            inside
            and inside[0].alone
            and not re.search(r"[\d\\(\[]", side.partition(inside[0].written)[0])
        ):
            return _claim(inside[0])
    parts = [part for content in contents for part in re.split(r",? (?:or|and) ", content)]
    return Stated(formulas=tuple(parts if not gold.words else contents))


def _joined_boxes(markers: list[re.Match[str]]) -> Iterator[str]:
    """The last box's content, then that of each box that "or", "and" or a comma ties to it."""
    following = None
    for marker in reversed(markers):
        if not marker["box"]:
            continue
        gap = marker.string[marker.end() : following.start()] if following else ""
        if not (_LISTED.fullmatch(gap) or offers_alternative(gap)):
            return
        yield " ".join(marker["content"].split())
        following = marker


def _read_statement(marker: re.Match[str], gold: Gold, task: TaskText) -> Stated | None:
    """What follows "the answer is", or None for talk such as "the answer is reasonable"."""
    rest = marker.string[marker.end() :]
    sentence = (sentences(rest) or [""])[0]
    if gold.words:
        is_talk = "⟦" in marker.string[: marker.start()] and len(sentence.split()) > 3
        return None if is_talk or not sentence else Stated(formulas=(sentence,))
    if not gold.quantity:
        listed = _listed_formulas(sentence)
        return Stated(formulas=listed) if listed else None
    number, formula = leading_mention(rest), leading_formula(sentence)
    is_working = "=" in formula or (number and _leads_into_working(number, sentence, task))
    if number and number.alone and not number.pronoun and not is_working:
        # Read in place, so that "The answer is 17, or the answer is 18" shows as a hedge.
        start, end = marker.end(), marker.end() + number.end
        return _claim(replace(number, text=marker.string, start=start, end=end))
    if number and not number.alone and formula == number.written:
        return _NONE  # Words carry it on, as in "2 hours 30 minutes".
    if formula and not is_working and re.search(r"\d|\\", formula):
        return Stated(formulas=_listed_formulas(sentence))
    if ":" in marker[0] and (found := conclusion(rest, task)):
        return _claim(found)
    return _unmarked(sentence, gold, task) if is_working else None


def _leads_into_working(number: Mention, sentence: str, task: TaskText) -> bool:
    """Whether the first number is only a step, as in "Answer: 3 layers of 6 make 18"."""
    clause = re.split(r"[,;:(—]\D| - |\b(?:because|since|as|which|if|when)\b", sentence)[0]
    if "=" not in clause and number.quantity.value not in task.values:
        return False
    return any(reads_as_result(later) for later in mentions(clause)[1:])


def _listed_formulas(sentence: str) -> tuple[str, ...]:
    listed = []
    for part in re.split(r",? (?:or(?: maybe| perhaps| possibly)?|and) ", sentence):
        if not (formula := leading_formula(part)):
            break
        listed.append(formula)
        if spelling(formula) != spelling(without_unit(part)):
            break
    return tuple(listed)


def _unmarked(text: str, gold: Gold, task: TaskText) -> Stated:
    parts = sentences(text)
    if gold.words:
        return Stated(formulas=(parts[-1],)) if parts else _NONE
    if gold.quantity and (number := conclusion(text, task)):
        return _claim(number)
    if gold.quantity:
        # Only a formula that is the whole attempt counts: any other is unfinished working.
        is_formula = len(parts) == 1 and leading_formula(text) == text.rstrip(".") != ""
        return Stated(formulas=(text,)) if is_formula and re.search(r"\d", text) else _NONE
    for sentence in reversed(parts):
        found = formulas(sentence)
        if found := [formula for formula in found if formula not in task.text] or found:
            before = sentence[: sentence.rfind(found[-1])]
            if before.endswith(("not ", "n't ")):
                return _NONE
            return Stated(formulas=tuple(found[-2 if before.endswith((" or ", " and ")) else -1 :]))
    return _NONE


def _claim(number: Mention) -> Stated:
    if is_denied(number):
        return _NONE
    return _HEDGED if is_hedged(number) else Stated(number=number)
