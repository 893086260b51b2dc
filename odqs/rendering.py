"""A chat as the text that a model reads. Sampling and training must agree on it to the letter."""

from collections.abc import Sequence
from typing import Any

from odqs.core.records import Message

_OPEN, _CLOSE = "<think>", "</think>"


def render(tokenizer: Any, messages: Sequence[Message], thinking: bool) -> str:
    """The text up to where the model writes. A last message of the assistant's is left unfinished.

    It holds the template's own special tokens, so encode it with `add_special_tokens=False`.
    """
    begun = ""
    if messages[-1]["role"] == "assistant":
        # This never passes through the template, which might trim it or strip its reasoning.
        messages, begun = messages[:-1], _defused(tokenizer, messages[-1]["content"])
    reasons = begun.lstrip().startswith(_OPEN)
    chat = [{"role": m["role"], "content": _defused(tokenizer, m["content"])} for m in messages]
    text: str = tokenizer.apply_chat_template(
        chat, tokenize=False, add_generation_prompt=True, enable_thinking=thinking or reasons
    )
    if text.rstrip().endswith(_OPEN):
        if reasons:
            text = text.rstrip().removesuffix(_OPEN)
        elif not thinking:
            # The template has no switch for thinking, so the block is closed for it.
            text += f"\n{_CLOSE}\n\n"
    return text + begun


def _defused(tokenizer: Any, text: str) -> str:
    """Break up control tokens, so that a task or a reply cannot start a turn of its own."""
    for token in tokenizer.all_special_tokens:
        if token not in (_OPEN, _CLOSE):
            text = text.replace(token, f"{token[0]} {token[1:]}")
    return text
