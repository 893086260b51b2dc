"""A conversation's messages, as a chat template and as a judge take them."""

from collections.abc import Iterable

from odqs.core.messages import text_of
from odqs.core.records import Message


def conversation_of(messages: Iterable[Message]) -> list[Message]:
    """One system message at most, then turns that alternate, as chat templates require."""
    joined: list[Message] = []
    for message in sorted(messages, key=lambda m: m["role"] != "system"):
        joined.append(message.copy())
        if joined[1:] and joined[-2]["role"] == message["role"] != "tool":
            texts = (joined.pop(-2)["content"], message["content"])
            joined[-1]["content"] = "\n\n".join(texts) if texts[1] else texts[0]
    return joined


def transcript(messages: Iterable[Message], **names: str) -> str:
    """The messages of the roles in `names`, each under its name. Calls go with "tool"."""
    said = ((m["role"], text_of(m) if "tool" in names else m["content"]) for m in messages)
    return "\n\n".join(f"{names[role]}: {text}" for role, text in said if role in names and text)
