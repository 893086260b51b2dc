"""A conversation from a cell, in the forms that chat logs and data sets use."""

import re
from collections.abc import Mapping

from odqs.core.records import Message
from odqs.tasks.literals import unpacked
from odqs.tasks.task import RowError

_ROLES = {"system": "system", "developer": "system", "user": "user", "human": "user"}
_ROLES |= {"assistant": "assistant", "gpt": "assistant"}
_EXAMPLE = '[{"role": "user", "content": "..."}]'
_HAS_ROLE = re.compile(rf"""["'](?:role|from)["']:\s*["'](?:{"|".join(_ROLES)})["']""", re.I)
_HAS_CONTENT = re.compile(r"""["'](?:content|value)["']:""")
# What DAPO, verl and Qwen put around a problem. It would contradict the recipe's instructions.
_HOW_TO_ANSWER = re.compile(
    r"Solve the following math problem step by step\. The last line of your response [^\n]{0,200}"
    r"the answer to the problem\."
    r'|Remember to put your answer on its own line after "Answer:"\.'
    r"|(?:Let's think|Please reason) step by step,? and (?:output the|put your) final answer "
    r'(?:after "####"|within \\boxed\{\})\.'
)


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


def request_in(cell: object) -> tuple[str, str]:
    """The system message and the request of a chat with one turn. Its answer is left out."""
    messages = messages_in(cell)
    roles = [message["role"] for message in messages if message["role"] != "system"]
    if roles not in (["user"], ["user", "assistant"]):
        raise RowError(
            "the question is a chat, but not one message from the user. Name that message by its "
            "path, as in prompt.0.content, or set tasks.kind to text."
        )
    system, request = (
        _HOW_TO_ANSWER.sub("", "\n\n".join(m["content"] for m in messages if m["role"] == role))
        for role in ("system", "user")
    )
    if not request.strip():
        raise RowError("the question only says how to answer. Fill it in or remove the row.")
    return system.strip(), request.strip()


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
