"""Find the result in flat text (see `notation`) that has no box or "Answer:" to mark it."""

import re

from odqs.environments.math.notation import sentences
from odqs.environments.math.quantities import Mention, mentions
from odqs.environments.math.task_text import TaskText

_RESULT = re.compile(
    r"(?:=|⟦|\b(?:is|are|was|were|be|it's|equals?|ha[sd]|have|(?:make|get|give|cost|leave|take|need"
    r"|hold|earn|pay|spend)s?|made|paid|spent|total(?: of|s|:)?|left with|comes to))"
    r"(?: (?:about|only|just|exactly|actually|now|still))? ?$",
    re.I,
)
_CIRCUMSTANCE = re.compile(
    r"\b(?:for|in|after|over|per|each|all|of|at|from|on|among|across)(?: the| those)? $", re.I
)
_ASIDE = re.compile(r"\([^)]*$|\b(?:because|since|after|out of)\b[^,]*$", re.I)
_DENIED = re.compile(
    r"(?:(?:\bnot|n't|\bcannot|\bnever)(?: be| equal| equal to| exactly| get)?|\\neq?|≠| !="
    r"|\b(?:rather than|instead of|neither|nor)) ?⟦?$",
    re.I,
)
_BOUND = re.compile(
    r"(?:<|(?<![-=>])>|\b(?:than|at least|at most|between(?: \S+ and)?)"
    r"|(?:^|: |\bis )(?:under|over|below|above|up to)) ?$",
    re.I,
)
_OPEN_ENDED = re.compile(r"⟧?(?: \w+)? or (?:more|less|fewer|higher|lower|above|below)(?! \w)")
_EXPLAINS = re.compile(r"(?:explanation|reasoning|working|here(?:'s| is) (?:why|how)[\w ]*):", re.I)
_OFFERS_HELP = re.compile(r"let me know|feel free|would you like|if you(?:'d)? (?:like|want)", re.I)
_REJECTED = re.compile(
    r"⟧?(?:(?: \w+)?,? (?:which|but th(?:at|is)))?(?:'s| is| was| would be) "
    r"(?:wrong|incorrect|not (?:right|correct|the ans))"
)
_CHECK = re.compile(
    r"^(?:(?:to|let me|let's|we can|as a|quick) )?(?:double.)?(?:check|verif|note\b)", re.I
)
_GIVES_UP = re.compile(
    r"\b(?:cannot|can't|unable to|impossible to) (?:be )?(?:solv|determin|answer|tell|say)"
    r"|\bdo(?: not|n't) know|\bnot enough information",
    re.I,
)
_QUESTION = re.compile(r"(?:is|are|do|does|did|was|were|should|could|what|how)\b.*\?", re.I)
_WHAT_IF = re.compile(r"(?:even if|had|if (?:\w+ ){1,3}(?:were|had been|instead))\b", re.I)


def conclusion(text: str, task: TaskText) -> Mention | None:
    """The last number that reads as a result, passing over closing remarks about the givens."""
    if text.endswith(("+", " *", "/", "=", " -", r"\times")):
        return None  # Cut off in the middle of a calculation.
    parts = sentences(text)
    # The result may come first, and its explanation after it.
    explained = len(parts) > 1 and _EXPLAINS.match(parts[1]) and "=" not in parts[0]
    first = _last_result(parts[:1], task) if explained else None
    if first and first.quantity.value not in task.values:
        return first
    checks = [index for index, part in enumerate(parts) if index and _CHECK.match(part)]
    if checks and (found := _last_result(parts[: checks[0]], task)):
        # A check that leads on to a new "So ..." was a step of the working.
        resumed = len(parts) - 1 > checks[-1] and re.match(r"So\b|Therefore|Thus", parts[-1])
        return (resumed and _last_result(parts[-1:], task)) or found
    return _last_result(parts, task)


def is_denied(mention: Mention) -> bool:
    """Whether the text rules the number out, or gives it only as a bound."""
    is_bound = _BOUND.search(mention.before[-32:]) or _OPEN_ENDED.match(mention.after)
    return is_ruled_out(mention) or bool(is_bound)


def is_ruled_out(mention: Mention) -> bool:
    return bool(_DENIED.search(mention.before[-24:]) or _REJECTED.match(mention.after))


def reads_as_result(mention: Mention) -> bool:
    return bool(_RESULT.search(mention.before[-24:]))


def _last_result(parts: list[str], task: TaskText) -> Mention | None:
    last_resort = None
    for sentence in reversed(parts):
        if _GIVES_UP.search(sentence):
            return None
        if _QUESTION.fullmatch(sentence) or _OFFERS_HELP.match(sentence):
            continue
        numbers = [number for number in mentions(sentence) if not number.pronoun]
        claims = [number for number in numbers if number.alone and not is_denied(number)]
        if not claims:
            if numbers and numbers[-1].operand:
                break  # The working stops in the middle of a calculation.
            continue
        best = max(claims, key=lambda claim: _weight(claim, task))
        is_new = best.quantity.value not in task.values and not best.spelled
        is_remark = _WHAT_IF.match(sentence) and "=" not in sentence
        if (is_new or reads_as_result(best)) and not is_remark:
            return best
        last_resort = last_resort or best
    return last_resort


def _weight(claim: Mention, task: TaskText) -> tuple[bool, bool, int, int]:
    is_new = claim.quantity.value not in task.values or claim.before.rstrip().endswith("=")
    wording = 1 if reads_as_result(claim) else -bool(_CIRCUMSTANCE.search(claim.before[-16:]))
    return not _ASIDE.search(claim.before), is_new and not claim.spelled, wording, claim.start
