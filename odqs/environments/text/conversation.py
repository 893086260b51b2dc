"""A conversation's messages, as a chat template and as a judge take them."""

from collections.abc import Iterable

from odqs.core.records import Message


def conversation_of(messages: Iterable[Message]) -> list[Message]:
    """One system message at most, then turns that alternate, as chat templates require."""
    joined: list[Message] = []
    for message in sorted(messages, key=lambda m: m["role"] != "system"):
        role, content = message["role"], message["content"]
        if joined and joined[-1]["role"] == role:
            content = f"{joined.pop()['content']}\n\n{content}"
        joined.append(Message(role=role, content=content))
    return joined


def transcript(messages: Iterable[Message], **names: str) -> str:
    """The messages of the roles in `names`, each under its name."""
    return "\n\n".join(
        f"{names[m['role']]}: {m['content']}" for m in messages if m["role"] in names
    )
