"""The student's one message: `<think>… <asking>…</asking><response>…</response> …</think>…`.

Runs and online RL both write it here, so SFT and GRPO teach one format. No reply adds a tag.
"""

import re

from odqs.core.records import Dialogue
from odqs.core.thinking import split_reasoning

THINK, END_THINK = "<think>", "</think>"
ASKING, END_ASKING = "<asking>", "</asking>"
RESPONSE, END_RESPONSE = "<response>", "</response>"

TAG = re.compile(r"</?(?:think|asking|response)>", re.IGNORECASE)
_DIALOGUE_TAG = re.compile(r"</?(?:asking|response)>", re.IGNORECASE)
_ASK = re.compile(r"<asking>((?:(?!<asking>).)*?)</asking>", re.S)
_ASIDE = re.compile(r"<(asking|response)>.*?(?:</\1>|\Z)", re.S)


def instruction(answer: str, asks: int = 0) -> str:
    """How to write the message. `answer` says how to write the answer."""
    may_ask = (
        " If something that you need is missing or unclear, do not guess. Ask me one short question"
        " in the middle of your reasoning, as <asking>your question</asking>. My reply will follow"
        f" between <response> and </response>; never write it yourself. Ask at most {asks} times."
    )
    reason = f"Reason step by step between <think> and </think>. After </think>, {answer}."
    return reason + may_ask * bool(asks)


def written(dialogue: Dialogue) -> str:
    """The message up to the end of the last reply."""
    asks = (f"{e.lead_in or ASKING}{e.question}{END_ASKING}{response(e.reply)}" for e in dialogue)
    return f"{THINK}\n{''.join(asks)}"


def response(reply: str) -> str:
    return f"{RESPONSE}{escaped(reply)}{END_RESPONSE}\n"


def escaped(text: str) -> str:
    """The text with its own tags made plain text."""
    return TAG.sub(lambda tag: f"< {tag[0][1:]}", text)


def parts(attempt: str) -> tuple[str, str]:
    """The reasoning and the answer. The answer is empty if the reasoning is never closed."""
    reasoning, _, answer = attempt.replace(THINK, "").partition(END_THINK)
    return reasoning, answer.replace(END_THINK, "")


def conclusion(attempt: str) -> str:
    """The answer, or else the reasoning: small models often answer without closing it."""
    reasoning, answer = parts(attempt)
    return answer.strip() or reasoning


def stray_tag(attempt: str, task: str) -> str | None:
    """A tag of the dialogue in an attempt. A task about such tags may have them in its answer."""
    reasoning, answer = parts(attempt)
    foreign = (tag for tag in _DIALOGUE_TAG.findall(answer) if tag.strip("</>") + ">" not in task)
    return next(iter([*_DIALOGUE_TAG.findall(reasoning), *foreign]), None)


def questions_in(text: str) -> list[str]:
    return [question.strip() for question in _ASK.findall(text)]


def answer_in(text: str) -> str:
    """What is left without reasoning, questions and replies, any of which may hold a lucky word."""
    _, answer = split_reasoning(text)
    return _ASIDE.sub("", answer.rpartition(END_RESPONSE)[2]).strip()


def is_well_formed(text: str, replies: int) -> bool:
    """Whether it asks only while it thinks, and has no response but the `replies` that it got."""
    tags = TAG.findall(text)
    expected = [ASKING, END_ASKING, RESPONSE, END_RESPONSE] * replies + [END_THINK]
    # Some chat templates write the opening tag themselves.
    return tags in (expected, [THINK, *expected])
