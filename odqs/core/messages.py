"""Tool calls and their results as messages, in the form that chat templates and TRL take."""

import json
from collections.abc import Iterable
from typing import Any

from odqs.core.records import AgentStep, Call, Message, ToolCall


def arguments_of(call: Call) -> dict[str, Any]:
    """Broken arguments count as none, since a server refuses a chat that holds them."""
    try:
        arguments = json.loads(call.arguments)
        json.dumps(arguments, ensure_ascii=False, allow_nan=False).encode()
    except (ValueError, RecursionError):
        return {}
    return arguments if isinstance(arguments, dict) else {}


def call_message(call: Call, number: int) -> Message:
    """The assistant's message that makes the chat's call of that number."""
    function = {"name": call.name, "arguments": arguments_of(call)}
    made = ToolCall(id=call_id(number), type="function", function=function)
    return Message(role="assistant", content=call.preamble, tool_calls=[made])


def call_id(number: int) -> str:
    return f"call{number:05d}"  # Mistral takes only nine letters and digits


def calls_in(chat: Iterable[Message]) -> int:
    return sum(len(message.get("tool_calls", ())) for message in chat)


def with_steps(chat: Iterable[Message], steps: Iterable[AgentStep]) -> list[Message]:
    """The chat, and then each call with its result."""
    messages = list(chat)
    for number, step in enumerate(steps, calls_in(messages)):
        result = Message(
            role="tool", content=step.result, name=step.call.name, tool_call_id=call_id(number)
        )
        messages += [call_message(step.call, number), result]
    return messages


def as_openai(message: Message) -> dict[str, Any]:
    """OpenAI takes a call's arguments as JSON text, and knows a result by its id alone."""
    sent = {key: value for key, value in message.items() if key != "name"}
    if calls := message.get("tool_calls"):
        texts = (json.dumps(call["function"]["arguments"], ensure_ascii=False) for call in calls)
        sent["tool_calls"] = [
            {**call, "function": call["function"] | {"arguments": text}}
            for call, text in zip(calls, texts, strict=True)
        ]
    return sent


def text_of(message: Message) -> str:
    """A message for a reader, with its calls written out."""
    functions = (made["function"] for made in message.get("tool_calls", ()))
    calls = (_written(function["name"], function["arguments"]) for function in functions)
    return "\n".join(filter(None, (message["content"], *calls)))


def call_text(call: Call) -> str:
    """As `text_of`, but broken arguments are shown as they came."""
    if arguments_of(call):
        return text_of(call_message(call, 0))
    return f"{call.preamble}\n{call.name}({call.arguments.removeprefix('{}')})".strip()


def _written(name: str, arguments: dict[str, Any]) -> str:
    shown = (f'"{v}"' if isinstance(v, str) else json.dumps(v) for v in arguments.values())
    return f"{name}({', '.join(map('='.join, zip(arguments, shown, strict=True)))})"
