"""A conversation from a cell, in the forms that chat logs and data sets use."""

import re
from collections.abc import Iterable, Mapping

from odqs.core.records import Message
from odqs.tasks import RowError
from odqs.tasks.literals import unpacked

_ROLES = {"system": "system", "developer": "system", "user": "user", "human": "user"}
_ROLES |= {"assistant": "assistant", "gpt": "assistant"}
_EXAMPLE = '[{"role": "user", "content": "..."}]'
_HAS_ROLE = re.compile(rf"""["'](?:role|from)["']:\s*["'](?:{"|".join(_ROLES)})["']""", re.I)
_HAS_CONTENT = re.compile(r"""["'](?:content|value)["']:""")


def holds_messages(cell: object) -> bool:
    """Whether a request's cell is a conversation. A request that is other JSON stays text."""
    if not isinstance(cell, str):
        return True
    # Only its looks count, since a broken conversation must be refused and not taken for text.
    return cell.lstrip().startswith("[") and all(p.search(cell) for p in (_HAS_ROLE, _HAS_CONTENT))


def messages_in(cell: object) -> list[Message]:
    if not isinstance(cell := unpacked(cell), list):
        raise RowError(
            f"the conversation is not a list of messages. Write it in JSON, as {_EXAMPLE}."
        )
    return [_message(item, number) for number, item in enumerate(cell, start=1)]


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


def _message(item: object, number: int) -> Message:
    if not isinstance(item, Mapping):
        raise RowError(f"message {number} has no role. Write the conversation as {_EXAMPLE}.")
    role = str(item.get("role") or item.get("from") or "").strip().lower()
    if role not in _ROLES:
        raise RowError(
            f'message {number} has the role "{role:.40}". Use system, user or assistant.'
        )
    content = item.get("content") or item.get("value")
    if isinstance(content, list):
        parts = [part.get("text") if isinstance(part, Mapping) else part for part in content]
        texts = [part for part in parts if isinstance(part, str)]
        content = "\n".join(texts) if len(texts) == len(parts) else None
    if not (isinstance(content, str) and content.strip()):
        raise RowError(f"message {number} is empty, or is not all text. Fill it in or remove it.")
    return Message(role=_ROLES[role], content=content.replace("\r\n", "\n").strip())
