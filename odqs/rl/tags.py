"""A completion in PIR's tags: `<think>…<asking>…</asking><response>…</response>…</think>answer`."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from odqs.core.thinking import split_reasoning

# As TRL gives it: text, or messages.
Written: TypeAlias = str | Sequence[Mapping[str, Any]]

END_OF_ASK = "</asking>"
INSTRUCTION = (
    "Before that, think between <think> and </think>. Whenever something that you need is missing, "
    "ambiguous or contradictory, ask me one specific question there, between <asking> and "
    "</asking>. My reply will follow between <response> and </response>; never write it yourself. "
    "Put your answer after </think>."
)

_TAG = re.compile(r"<(/?(?:think|asking|response))>")
_ASK = re.compile(r"<asking>((?:(?!<asking>).)*?)</asking>", re.S)
_ASIDE = re.compile(r"<(asking|response)>.*?(?:</\1>|\Z)", re.S)


def text_of(completion: Written) -> str:
    """What the assistant wrote. TRL may have parsed its reasoning into a key of its own."""
    if isinstance(completion, str):
        return completion
    parts = []
    for message in completion:
        if message["role"] == "assistant":
            thought = message.get("reasoning_content") or message.get("thinking")
            parts += [f"<think>{thought}</think>" if thought else "", message.get("content") or ""]
    return "".join(parts)


def questions_in(text: str) -> list[str]:
    return [question.strip() for question in _ASK.findall(text)]


def answer_in(text: str) -> str:
    """What is left without reasoning, questions and replies, any of which may hold a lucky word."""
    _, answer = split_reasoning(text)
    return _ASIDE.sub("", answer.rpartition("</response>")[2]).strip()


def is_well_formed(text: str, replies: int) -> bool:
    """Whether it asks only while it thinks, and has no response but the `replies` that it got."""
    tags = _TAG.findall(text)
    expected = ["asking", "/asking", "response", "/response"] * replies + ["/think"]
    # Some chat templates write the opening tag themselves.
    return tags in (expected, ["think", *expected])


def response(reply: str) -> str:
    """The reply in its tags. Any tags of its own become plain text."""
    plain = _TAG.sub(r"[\1]", reply)
    return f"<response>{plain}</response>"
