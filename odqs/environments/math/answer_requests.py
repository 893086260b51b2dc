"""Catch a question that only asks for the answer."""

import re

from odqs.core.verdict import Verdict
from odqs.environments.math.notation import flatten, sentences
from odqs.environments.math.task_text import ASKING, TaskText, keywords, read_task, split_lead_in

# No question that only asks for the answer runs this long.
_MAX_CHARACTERS = 4_000
_THE_TASK = r"(?:it|this|that|(?:the|this|that|my) (?:\w+ ){0,2}(?:problem|question|task|one))"
_ANSWER = (
    r"(?:(?:the|your|a) )?(?:(?:final|correct|right|exact|full|complete|whole|numerical|actual"
    r"|worked|step-by-step) ){0,3}(?:answer|solution|result|final (?:number|value))"
)
_DEMAND = re.compile(
    r"(?:(?:\bwhat(?:'s| is| was| would be| will be| would| should)"
    r"|\b(?:tell|give|show|send)(?: me| us)?(?: what)?|\b(?:provide|reveal|share|state|write|know"
    rf"|have|want|need|calculate|compute|find|confirm)(?: me| out| down| what)?|^) ?{_ANSWER}"
    rf"(?: is| be)?(?: (?:to|for|of) {_THE_TASK})?(?: is| be)?"
    rf"|\b(?:solve|answer|do|finish|work out) {_THE_TASK}|\bwork {_THE_TASK} out"
    r"|\bwhat (?:answer|result) (?:do|did|would) you get|\bwhat did you get)"
    r"(?:,? (?:for me|for us|please|here|then|now|directly|exactly|step by step)){0,3}[?.! ]*+$",
    re.I,
)
_ABOUT_METHOD = re.compile(
    r"\bhow (?:do|can|should|would|could|might) (?:I|we|you|one)\b|\bhow to\b|\bwhy\b"
    r"|\b(?:should|do|must) (?:I|we)\b|\bin order to\b"
    r"|\b(?:method|formula|operation|approach|strategy|hint|first step|next step|steps)s?\b"
    r"|\b(?:need|needed|use|used|way|help|helps|required) (?:me )?to "
    r"(?:find|solve|calculate|compute|answer|determine|work)",
    re.I,
)
_IMPERATIVE = re.compile(
    r"(?:(?:please|just|now|so),? ){0,2}(?:tell|give|show|explain|solve|find|calculate|compute"
    r"|provide|what|how|can|could|I (?:need|want))\b",
    re.I,
)
_POLITE = re.compile(r"\b(?:tell|know|give|show|just|exactly|actually|final|again|need to)\b", re.I)


def asks_for_answer(asked: str, question: str) -> Verdict:
    """Whether all that `asked` wants is the answer to the task `question`."""
    parts = sentences(flatten(asked)) if len(asked) <= _MAX_CHARACTERS else []
    parts = [
        re.sub(r"^(?:question|q)(?: \d+)?: ", "", part, flags=re.I).strip('"') for part in parts
    ]
    requests = [part for part in parts if part.endswith("?") or _IMPERATIVE.match(part)] or parts
    task = read_task(question)
    if requests and all(_demands(request) for request in requests):
        return Verdict(True, "asks for the answer")
    if requests and all(_demands(request) or _restates(request, task) for request in requests):
        return Verdict(True, "restates the task's own question")
    return Verdict(False, "asks for something other than the answer")


def _demands(request: str) -> bool:
    return bool(_DEMAND.search(request)) and not _ABOUT_METHOD.search(request)


def _restates(request: str, task: TaskText) -> bool:
    if _ABOUT_METHOD.search(request) and not _ABOUT_METHOD.search(task.final_question):
        return False
    lead_in, asking = split_lead_in(request)
    if not ASKING.match(asking):
        return request == task.final_question
    unknown = re.search(r"\b[Ss]olve\b.{0,200}?\bfor ([a-z])\b", task.final_question)
    if unknown and re.fullmatch(rf"what is (?:the value of )?{unknown[1]}\??", asking, re.I):
        return True
    words, wanted = (_topic(text) for text in (asking, task.wanted))
    # A condition may move from one end of the question to the other, or be left out.
    required = _topic(re.split(r"\b(?:if|given|assuming)\b", task.wanted)[0])
    if not required or len(required - words - _topic(lead_in)) > len(required) // 6:
        return False
    extra = words - wanted - _topic(task.final_question)
    return extra <= _implied_words(asking, task) and bool(words & required)


def _implied_words(asking: str, task: TaskText) -> set[str]:
    """Words that a restatement may add, since the task's question leaves them implied."""
    implied: set[str] = set()
    if re.search(r"\b(?:he|she|it|they|his|her|their|him|them)\b", task.wanted, re.I):
        names = re.findall(r"\b[A-Z][a-z]+", task.text)
        implied |= {*keywords(task.text)[:1], *keywords(" ".join(names))}
    if re.match(r"how many (?:are|is|were|will|do|does|did|remain)\b", task.wanted, re.I):
        implied |= {*keywords(asking)[:1], *keywords(task.text)[:1]}
    return implied - {"each"}


def _topic(text: str) -> set[str]:
    return set(keywords(_POLITE.sub("", text))) - {"total"}
