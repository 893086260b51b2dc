"""Take a local model's reasoning out of what it wrote, where control tokens mark it.

Decoding drops such tokens, and the reasoning would then read as part of the answer. So the
tokens are decoded whole, and parsed by transformers with a *response template*. That serves vLLM
too, whose reasoning parser for gpt-oss extracts nothing outside its server.
"""

import re
from collections.abc import Sequence
from typing import Any

_TEXT = {"content": "text", "content_args": {"strip": False}, "repeats": True}


def _bracketed(opening: str, closing: str, label: str = "") -> dict[str, Any]:
    """The template of a model whose answer is all that stands outside two tokens."""
    opens = f"{re.escape(opening)}(?:{label})?"
    return {
        "start_anchor_pattern": r"\Z",  # the prompt never leaves the reasoning open
        "fields": {
            "thinking": _TEXT | {"open_pattern": opens, "close": closing},
            "content": _TEXT,
        },
    }


def _channel(names: str) -> dict[str, Any]:
    header = rf"<\|channel\|>(?:{names})[^<]*(?:<\|constrain\|>[^<]*)?<\|message\|>"
    return _TEXT | {"open_pattern": header, "close_pattern": r"<\|end\|>|(?=<\|channel\|>)"}


# By an opening and a closing token that the chat template holds: gpt-oss, Gemma 4 and Mistral.
# Not all of their checkpoints come with a response template.
_TEMPLATES = {
    ("<|channel|>", "<|message|>"): {
        "start_anchor": "<|start|>assistant",
        "fields": {"thinking": _channel("analysis|commentary"), "content": _channel("final")},
    },
    ("<|channel>", "<channel|>"): _bracketed("<|channel>", "<channel|>", "thought\n"),
    ("[THINK]", "[/THINK]"): _bracketed("[THINK]", "[/THINK]"),
}


class ReasoningParser:
    """One model's parser. `marks` are its opening and closing tokens, where they are known."""

    def __init__(self, tokenizer: Any, template: dict[str, Any], marks: Sequence[str] = ()) -> None:
        self._tokenizer, self._template, self._marks = tokenizer, template, marks
        added = tokenizer.added_tokens_decoder
        self._control = {token: added[token].content for token in added if added[token].special}

    def split(self, prompt: str, tokens: Sequence[int]) -> tuple[str, str]:
        """Return (reasoning, text). Reasoning that is cut off leaves no text."""
        written = self._tokenizer.decode(list(tokens))
        if self._marks:
            opening, closing = self._marks
            head, closed, _ = written.partition(closing)
            if closed and opening not in head:  # a model may leave out the opening token
                written = opening + written
        message = self._tokenizer.parse_response(written, self._template, prefix=prompt)
        parts = {name: message.get(name, []) for name in self._template["fields"]}
        text = "".join(parts.pop("content"))
        reasoning = "\n\n".join(thought.strip() for part in parts.values() for thought in part)
        for token in self._control.keys() & tokens:
            reasoning, text = (s.replace(self._control[token], "") for s in (reasoning, text))
        return reasoning.strip(), text


def reasoning_parser(tokenizer: Any) -> ReasoningParser | None:
    """The parser for this model, or None if it reasons in `<think>` tags or not at all."""
    for marks, template in _TEMPLATES.items():
        if all(mark in str(tokenizer.chat_template) for mark in marks):
            return ReasoningParser(tokenizer, template, marks)
    own = getattr(tokenizer, "response_template", None) or {"fields": {}}
    # Only where each part begins and ends is kept, so that no sample can fail to parse.
    fields = {
        name: _TEXT | {key: field[key] for key in field if key.startswith(("open", "close"))}
        for name, field in own["fields"].items()
        if name != "tool_calls"
    }
    if "content" not in fields or len(fields) == 1 or "</think>" in str(fields):
        return None
    return ReasoningParser(tokenizer, own | {"defaults": {}, "fields": fields})
