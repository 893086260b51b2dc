"""Public sets of math tasks with something left out, as tasks with facts."""

import re

from odqs.core.words import sentence_spans
from odqs.tasks import Layout, RowError, text_in
from odqs.tasks.layouts import Cells
from odqs.tasks.literals import unpacked
from odqs.tasks.shards import sharded

_VARIABLE = re.compile(r"\w+ = (.+?) \[(.+?)\.?\]", re.S)
# It would contradict the attempt's instruction, and often only the complete form has it.
_FORMAT = re.compile(r"\s*Format your response as follows:.*", re.S)
# LaTeX that was once read as JSON escapes: \frac has become a form feed and "rac".
_ESCAPED = re.compile(r"[\f\b]|\r(?=[a-z])|\t(?=ext|imes|heta|an\b|riangle|frac)")
_ESCAPES = {"\f": r"\f", "\b": r"\b", "\r": r"\r", "\t": r"\t"}


def _questbench(row: Cells) -> Cells:
    """`degraded_info` is as "Y = 10 [Number of years]", but the question has no Y."""
    fact = text_in(row, "degraded_info")
    if variable := _VARIABLE.fullmatch(fact):
        fact = f"{variable[2]}: {variable[1]}."
    return {
        "question": row["ori_question"],
        "answer": row["expected_answer"],
        "facts": [{"text": fact, "topic": _topic(row)}],
    }


def _askbench(row: Cells) -> Cells:
    """`degraded_info` discusses the edit, and may state the answer, so it is no reply."""
    request = _tidied(row, "degraded_question")
    facts = [{"text": _left_out(_tidied(row, "ori_question"), request), "topic": _topic(row)}]
    return {"question": request, "answer": row["expected_answer"], "facts": facts}


def _askbench_in_both_forms(row: Cells) -> Cells:
    cells = _askbench(row)
    return {**cells, "question": _tidied(row, "ori_question"), "incomplete": cells["question"]}


def _mip(row: Cells) -> Cells:
    if not (request := text_in(row, "insufficient_question")):
        raise RowError('"insufficient_question" has no value. Fill it in or remove the row.')
    return {"question": request, "facts": [_left_out(text_in(row, "question"), request)]}


def _topic(row: Cells) -> str:
    points = unpacked(row.get("required_points") or [])
    return "; ".join(map(str, points)) if isinstance(points, list) else str(points)


def _tidied(row: Cells, column: str) -> str:
    text = _FORMAT.sub("", text_in(row, column))
    return _ESCAPED.sub(lambda found: _ESCAPES[found[0]], text)


def _left_out(complete: str, request: str) -> str:
    """The sentences that the request lacks or has changed, if only by a sign.

    In some rows the two are the same. Then it is "", which is no fact, and the task is complete.
    """

    def tokens(text: str) -> str:
        found = re.findall(r"\d+(?:[.,]\d+)*|\w+|[^\s.,?'’\"]", text.casefold())
        return " ".join(["", *found, ""])

    sentences = (complete[start:end] for start, end in sentence_spans(complete))
    lacking = " ".join(text for text in sentences if tokens(text) not in tokens(request))
    return lacking or ("" if tokens(complete) == tokens(request) else complete)


_ASKBENCH = ("ori_question", "degraded_question", "expected_answer")
ASKBENCH = Layout("AskBench", _ASKBENCH, _askbench, "degraded_question")
ASKBENCH_IN_BOTH_FORMS = ASKBENCH._replace(rewrite=_askbench_in_both_forms)
QUESTBENCH = Layout(
    "QuestBench", ("ori_question", "degraded_info", "expected_answer"), _questbench, "ori_question"
)
MIP = Layout("MiP", ("question", "insufficient_question"), _mip, "insufficient_question")
SHARDS = sharded("math")
# AskBench is first, since its rows have QuestBench's columns too.
LAYOUTS = (ASKBENCH, QUESTBENCH, MIP, SHARDS)
