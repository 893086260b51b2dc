"""A chat as the text that a model reads. Sampling and training must agree on it to the letter."""

from collections.abc import Sequence
from typing import Any

from jinja2 import TemplateError

from odqs.core.records import Message

_OPEN, _CLOSE = "<think>", "</think>"
# Where gpt-oss's prompt ends. The model goes on to name a channel: for reasoning, or the answer.
_OPEN_HEADER = "<|start|>assistant"


def render(tokenizer: Any, messages: Sequence[Message], thinking: bool) -> str:
    """The text up to where the model writes. A last message of the assistant's is left unfinished.

    It holds the template's own special tokens, so encode it with `add_special_tokens=False`.
    """
    begun = ""
    if continues := messages[-1]["role"] == "assistant":
        # This never passes through the template, which might trim it or strip its reasoning.
        messages, begun = messages[:-1], _defused(tokenizer, messages[-1]["content"])
    reasons = begun.lstrip().startswith(_OPEN)
    chat = [{"role": m["role"], "content": _defused(tokenizer, m["content"])} for m in messages]
    text = _templated(
        tokenizer, chat, add_generation_prompt=True, enable_thinking=thinking or reasons
    )
    if text.endswith(_OPEN_HEADER) and (continues or not thinking):
        # The template has no switch for thinking, so the answer's channel is opened for it.
        answered = _templated(tokenizer, [*chat, {"role": "assistant", "content": "\0"}])
        text = answered.rpartition("\0")[0]
    if text.rstrip().endswith(_OPEN):
        if reasons:
            text = text.rstrip().removesuffix(_OPEN)
        elif not thinking:
            # The template has no switch for thinking, so the block is closed for it.
            text += f"\n{_CLOSE}\n\n"
    return text + begun


def _templated(tokenizer: Any, chat: list[dict[str, str]], **options: bool) -> str:
    """Apply the chat template. If it refuses a system message, the user says that text first."""
    try:
        return str(tokenizer.apply_chat_template(chat, tokenize=False, **options))
    except TemplateError:
        if chat[0]["role"] != "system":
            raise
    opening = 2 if chat[1:] and chat[1]["role"] == "user" else 1
    first = {"role": "user", "content": "\n\n".join(m["content"] for m in chat[:opening])}
    return _templated(tokenizer, [first, *chat[opening:]], **options)


def _defused(tokenizer: Any, text: str) -> str:
    """Break up control tokens, so that a task or a reply cannot start a turn of its own."""
    for token in tokenizer.all_special_tokens:
        if token not in (_OPEN, _CLOSE):
            text = text.replace(token, f"{token[0]} {token[1:]}")
    return text
