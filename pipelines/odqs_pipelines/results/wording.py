"""How results are put into words: numbers, names, and the reasons for what was dropped."""

import re
from collections.abc import Iterable
from typing import Literal, TypeAlias

from odqs.core.statistics import Estimate
from odqs.tasks import is_hub_id

Unit: TypeAlias = Literal["share", "score", "change"]

HIDDEN = "(not shown)"
# With fewer tasks, an interval spans most of its scale, and no check warns.
MIN_TASKS = 10

# The format, and the one for a value that it would round to an end of the scale.
_FORMATS: dict[Unit, tuple[str, str]] = {
    "share": (".0%", ".1%"),
    "score": (".2f", ".3f"),
    "change": ("+z.2f", "+z.3f"),
}
_FINEST = 0.001
# Sums of floats miss 0 and 1 by less than this.
_ROUNDING = 1e-12

_MEANINGS = {
    # Why a task is skipped.
    "student_solves": "the task is too easy, since the student already solves it",
    "student_fails": "the task is too hard, since its facts do not help the student enough",
    "teacher_fails": "the task is too hard, since the teacher does not solve it",
    "solution_cut_off": "the teacher's solution was cut off",
    "reference_fails": "the task's own reference fails its tests",
    "empty_program_passes": "a program that does nothing passes the task's tests",
    "empty_reference": "the reference query finds no rows, so a wrong query could match it",
    "no_reference": "the task has no reference, which the likelihood measure needs",
    "no_premise": "no number could be taken out of the task",
    "judge_fails": "the judge does not solve the complete task",
    "fact_not_needed": "the judge solves the task without the fact that was removed",
    "excluded": "you excluded the task",
    "filtered": "your filter (--where or pairs.where) left it out",
    "context_full": "the dialogue is too long for a model's context",
    # Why an episode ends.
    "solved": "the task was solved",
    "last_turn": "the last turn was reached",
    "last_step": "the agent had no steps left",
    "answered": "the student was ready to answer",
    "game_over": "the game ended",
    "no_candidates": "every candidate of a turn was dropped",
    # Why a candidate is dropped.
    "empty": "the message is empty",
    "cut_off": "the message was cut off at the token limit",
    "duplicate": "another candidate of this turn is the same",
    "repeat": "the question was asked in an earlier turn",
    "states_answer": "the question states the answer",
    "asks_answer": "the question only asks for the answer",
    "statement": "the message asks nothing",
    "leak": "the reply leaks the answer",
    "reply_cut_off": "the reply was cut off at the token limit",
    "no_reply": "the reply is empty",
    "bad_call": "the call names an unknown tool, or has invalid arguments",
    "unscorable": "this kind of task cannot score a logged reply",
    "unread": "the message, or every attempt after it, could not be read",
    "unmatched": "it is not clear which fact the question asks for",
    "disputed": "a second check disagreed on what the message does",
    "unread_reply": "the judge did not say whether the reply leaks the answer",
    # Why a comparison with a turn's best candidate gives no pair.
    "peers_question": "a peer's question is never the rejected side",
    "not_worst": "pairs.rule pairs the best candidate only with the worst",
    "tie": "the two candidates did equally well",
    "log_ahead": "the logged answer scored higher, so it is not rejected",
    "no_gain": "the best question does not raise the score",
    "unsure_gain": "the best question's gain in score could be luck",
    "poor_answer": "answering at once scored best, but is mostly wrong",
    "small_margin": "the scores are closer than pairs.min_margin",
    "low_confidence": "the order could be luck, as the confidence is below pairs.min_confidence",
    "no_real_answer": "the student wrote no answer that could be a side of the pair",
    "over_answer_share": "too many pairs prefer answering for pairs.max_answer_share",
    "other_type": "the chosen question's type is not in pairs.types",
    "unlabelled": "the chosen question has no type yet, which pairs.types needs",
    "over_task_cap": "the task already has as many pairs as pairs.max_per_task allows",
    "repeated_pair": "the same pair is already written",
    "rejected_in_review": "a review rejected the pair",
    "not_accepted": "no review has accepted the pair, which --accepted-only requires",
    # Why `odqs prepare` drops a task.
    "has_notes": "the task already has notes or facts",
    "no_solution": "the answer has no worked solution, which the rules need",
    "no_statement": "no whole sentence can be removed, which prepare.statements_only requires",
    "no_detail": "the rules found no number or constant that the task is shown to need",
    "unreadable": "the teacher's draft could not be read",
    "no_question": "the draft lost the question, or made a fact of it",
    "invents": "the draft has a number that is not in the task",
    "gives_away": "the new request still says what its facts say",
    "loses_detail": "a number or a value is in neither the new request nor its facts",
    "not_noticed": "the teacher, shown the new request, asks for none of its facts",
    "not_solved": "the teacher does not solve the task even with all its facts",
    "not_needed": "the teacher still solves the task when any one fact is left out",
    "telltale": "the request's wording shows that something was left out",
    "no_argument": "no required argument is given by the request alone",
    "bad_row": "the call does not fit the tools, or the result is no valid task",
    "no_call": "the log has no tool call",
    "no_request": "no message of the user's asks for what was called",
    "no_acceptance": "the log does not end with a call or an answer that was accepted",
    "not_said": "a value or a fact is not found in the user's own words",
    "changed_mind": "the user changed a value that the request gives",
    "long_log": "the user has more than 25 messages",
    # What the assistant did in a log that `odqs prepare` keeps.
    "guessed": "the assistant guessed, and was corrected",
    "misread": "the assistant was corrected on what it had been told",
    "asked": "the assistant asked, and was told more",
    "asked_needlessly": "the assistant asked, and learnt nothing new",
    "went_well": "the assistant's first call or answer was accepted",
}


def meaning(reason: str) -> str:
    """A stored reason or flag as a clause. An environment's own reason stays as it is."""
    return _MEANINGS.get(reason, reason)


def number(value: float, unit: Unit) -> str:
    """A share or a score shows as none or as all only if it is, and a small change gets a digit."""
    plain, fine = _FORMATS[unit]
    text = format(value, plain)
    if unit == "change":
        is_small = text == format(0, plain) and abs(value) >= _FINEST
        return format(value, fine) if is_small else text
    at_an_end = text in (format(0, plain), format(1, plain))
    if not (at_an_end and _ROUNDING < value < 1 - _ROUNDING):
        return text
    shown = min(max(value, _FINEST), 1 - _FINEST)
    if value == shown:
        return format(shown, fine)
    return f"{'<' if value < shown else '>'}{shown:{fine}}"


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def not_said_in(warnings: Iterable[str], verdict: object) -> list[str]:
    """The warnings that have a sentence which the verdict lacks."""
    said = str(verdict)
    return [text for text in warnings if not all(part in said for part in text.split(". "))]


def abridged(text: str, most: int) -> str:
    """Both ends of a long text, since a task's question or its options come last."""
    return text if len(text) <= most else f"{text[: most // 2]} [...] {text[-most // 2 :]}"


def interval(estimate: Estimate, unit: Unit) -> str:
    return f"{number(estimate.low, unit)} to {number(estimate.high, unit)}"


def with_interval(estimate: Estimate, unit: Unit) -> str:
    return f"{number(estimate.value, unit)} (95% interval {interval(estimate, unit)})"


def described_estimate(estimate: Estimate, unit: Unit, size: str, *, tasks: int) -> str:
    """An estimate with the size of its sample and, if that has enough tasks, its interval."""
    if tasks >= MIN_TASKS:
        return f"{with_interval(estimate, unit)}, n = {size}"
    return f"{number(estimate.value, unit)}, n = {size} (too few tasks for an interval)"


def public_name(location: str) -> str:
    """A name that reveals no host or path: a Hub id as it is, and else only the file's own name."""
    if "://" in location:
        # What comes before the first slash is a host or a bucket.
        path = location.replace("#", "?").partition("?")[0].rpartition("://")[2].partition("/")[2]
    elif is_hub_id(location) or re.fullmatch(r"\w[^/\\]*/[^/\\]+", location):
        return location
    else:
        path = location
    return path.replace("\\", "/").rstrip("/").rpartition("/")[2] or HIDDEN
