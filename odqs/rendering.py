"""A chat as the text that a model reads. Sampling and training must agree on it to the letter."""

import json
from collections.abc import Iterator, Sequence
from functools import lru_cache
from os.path import commonprefix
from typing import Any

from jinja2 import TemplateError

from odqs.core.messages import call_message, with_steps
from odqs.core.records import AgentStep, Message, ToolCall, ToolSchema
from odqs.core.tool_calls import split_calls

_OPEN, _CLOSE = "<think>", "</think>"
# Where gpt-oss's prompt ends. The model goes on to name a channel: for reasoning, or the answer.
_OPEN_HEADER = "<|start|>assistant"
_HELLO = Message(role="user", content="Hello.")
_PROBE_CALL = ToolCall("probe_tool", '{"text": "probe_argument"}')
_PROBE_TOOL = {
    "type": "function",
    "function": {
        "name": _PROBE_CALL.name,
        "description": "A probe.",
        "parameters": {
            "type": "object",
            "properties": {"text": {"type": "string", "description": "A text."}},
            "required": ["text"],
        },
    },
}
_HOW_TO_CALL = 'To call a tool, reply with one line of JSON: {"name": ..., "arguments": {...}}'


def render(
    tokenizer: Any, messages: Sequence[Message], thinking: bool, tools: Sequence[ToolSchema] = ()
) -> str:
    """The text up to where the model writes. A last message of the assistant's is left unfinished.

    It holds the template's own special tokens, so encode it with `add_special_tokens=False`.
    """
    begun = None
    if messages[-1]["role"] == "assistant":
        # This never passes through the template, which might trim it or strip its reasoning.
        messages, begun = messages[:-1], _defused(tokenizer, messages[-1]["content"])
    chat, tools = _prepared(tokenizer, messages, tools)
    return _prompt(tokenizer, chat, tools, thinking, begun)


def render_completion(
    tokenizer: Any, messages: Sequence[Message], said: Message, tools: Sequence[ToolSchema] = ()
) -> str:
    """What a model that does not think writes after `render`'s text, to say that message."""
    if not said.get("tool_calls"):
        return said["content"]
    (*chat, last), tools = _prepared(tokenizer, [*messages, said], tools)
    return (
        _templated_call(tokenizer, chat, last, tools) if "tool_calls" in last else last["content"]
    )


@lru_cache(maxsize=8)
def call_opening(tokenizer: Any) -> str:
    """What this model writes to begin any tool call, up to the tool's name."""
    written = render_completion(tokenizer, [_HELLO], call_message(_PROBE_CALL, 0), [_PROBE_TOOL])
    return written.partition(_PROBE_CALL.name)[0]


def with_plain_tools(messages: Sequence[Message], tools: Sequence[ToolSchema]) -> list[Message]:
    """The chat for a model whose template knows no tools, with tools, calls and results as text.

    The system message lists the tools, a call is one line of JSON, and the user gives its result.
    """
    chat = _with_calls_as_text(messages, "{}", "Result: {}")
    if not tools:
        return chat
    system = [chat.pop(0)["content"]] if chat[0]["role"] == "system" else []
    listed = "\n".join(["Tools:", *(line for tool in tools for line in _tool_lines(tool))])
    return [Message(role="system", content="\n\n".join([*system, listed, _HOW_TO_CALL])), *chat]


@lru_cache(maxsize=8)
def has_tool_template(tokenizer: Any) -> bool:
    """Whether the chat template lists tools, and writes calls in a markup that can be read back."""
    try:
        listed = _templated(tokenizer, [_HELLO], [_PROBE_TOOL], add_generation_prompt=True)
        if _PROBE_CALL.name not in listed:
            return False
        if not _shows_calls(tokenizer):
            return "<tool_call>" in listed
        written = _templated_call(tokenizer, [_HELLO], call_message(_PROBE_CALL, 0), [_PROBE_TOOL])
    except (TemplateError, TypeError):
        return False
    return split_calls(written, [_PROBE_TOOL])[1] == (_PROBE_CALL,)


@lru_cache(maxsize=8)
def _shows_calls(tokenizer: Any) -> bool:
    step = AgentStep(_PROBE_CALL, "probe_result")
    try:
        text = _templated(tokenizer, with_steps([_HELLO], [step]), ())
    except (TemplateError, TypeError):
        return False
    return "probe_argument" in text and "probe_result" in text


def _prepared(
    tokenizer: Any, messages: Sequence[Message], tools: Sequence[ToolSchema]
) -> tuple[list[Message], Sequence[ToolSchema]]:
    """The chat and tools for the template. What it would drop is written into the messages."""
    chat, has_calls = list(messages), any(message.get("tool_calls") for message in messages)
    if (tools or has_calls) and not has_tool_template(tokenizer):
        chat, tools = with_plain_tools(chat, tools), ()
    elif has_calls and not _shows_calls(tokenizer):  # as with SmolLM3
        chat = _with_calls_as_text(chat, "<tool_call>\n{}\n</tool_call>", "{}")
    return _defused(tokenizer, chat), tools


def _with_calls_as_text(messages: Sequence[Message], call: str, result: str) -> list[Message]:
    """`call` and `result` are format strings. Neighbouring messages of one role are joined."""
    chat: list[Message] = []
    for message in messages:
        role, content = message["role"], message["content"]
        if role == "tool":
            role, content = "user", result.format(content)
        functions = (made["function"] for made in message.get("tool_calls", ()))
        in_order = ({"name": f["name"], "arguments": f["arguments"]} for f in functions)
        calls = (call.format(json.dumps(made, ensure_ascii=False)) for made in in_order)
        earlier = chat.pop()["content"] + "\n" if chat and chat[-1]["role"] == role else ""
        chat.append(Message(role=role, content="\n".join(filter(None, (earlier, content, *calls)))))
    return chat


def _tool_lines(tool: ToolSchema) -> Iterator[str]:
    """A line for the tool, one for each argument, and one that names the required ones.

    A small model learns sooner from that last line than from a mark on the optional ones.
    """
    function = tool["function"]
    parameters = function.get("parameters") or {}
    yield _described(function["name"], function)
    for name, schema in (parameters.get("properties") or {}).items():
        yield _described(f"- {name} ({_typed(schema, parameters.get('$defs') or {})})", schema)
    yield f"Required: {', '.join(parameters.get('required') or ['none'])}"


def _described(name: str, schema: Any) -> str:
    words = str(schema.get("description") or "").split() if isinstance(schema, dict) else ()
    return f"{name}: {' '.join(words)}" if words else name


def _typed(field: Any, definitions: dict[str, Any]) -> str:
    has_default = isinstance(field, dict) and "default" in field
    default = f" = {json.dumps(field['default'], ensure_ascii=False)}" if has_default else ""
    return _type(field, definitions) + default


def _type(schema: Any, definitions: dict[str, Any]) -> str:
    if not isinstance(schema, dict):
        return "any"
    if name := str(schema.get("$ref", "")).rpartition("/")[2]:
        # A definition that refers to itself is written out only once.
        others = {key: value for key, value in definitions.items() if key != name}
        return _type(definitions[name], others) if name in definitions else name
    if values := schema.get("enum") or ([schema["const"]] if "const" in schema else []):
        return "|".join(json.dumps(value, ensure_ascii=False) for value in values)
    if alternatives := schema.get("anyOf") or schema.get("oneOf"):
        return "|".join(_type(alternative, definitions) for alternative in alternatives)
    if fields := schema.get("properties"):
        marks = {name: "" if name in (schema.get("required") or ()) else "?" for name in fields}
        listed = (f"{name}{marks[name]}: {_typed(fields[name], definitions)}" for name in fields)
        return f"{{{', '.join(listed)}}}"
    if schema.get("items"):
        return f"[{_type(schema['items'], definitions)}]"
    kind = schema.get("type", "any")
    return "|".join(map(str, kind)) if isinstance(kind, list) else str(kind)


def _prompt(
    tokenizer: Any,
    chat: list[Message],
    tools: Sequence[ToolSchema],
    thinking: bool = False,
    begun: str | None = None,
) -> str:
    """`begun` is the assistant's unfinished message, if there is one."""
    reasons = (begun or "").lstrip().startswith(_OPEN)
    text = _templated(
        tokenizer, chat, tools, add_generation_prompt=True, enable_thinking=thinking or reasons
    )
    if text.endswith(_OPEN_HEADER) and (begun is not None or not (thinking or tools)):
        # The template has no switch for thinking, so the answer's channel is opened for it.
        text = _up_to_the_answer(tokenizer, chat, tools)
    if text.rstrip().endswith(_OPEN):
        if reasons:
            text = text.rstrip().removesuffix(_OPEN)
        elif not thinking:
            # The template has no switch for thinking, so the block is closed for it.
            text += f"\n{_CLOSE}\n\n"
    return text + (begun or "")


def _templated_call(
    tokenizer: Any, chat: list[Message], said: Message, tools: Sequence[ToolSchema]
) -> str:
    whole = _templated(tokenizer, [*chat, said], tools, enable_thinking=False)
    if not whole.startswith(start := _prompt(tokenizer, chat, tools)):
        # The template writes a finished message otherwise than the prompt opens it.
        start = commonprefix([whole, _up_to_the_answer(tokenizer, chat, tools)])  # noqa: RUF071
    return whole.removeprefix(start).rstrip()


def _up_to_the_answer(tokenizer: Any, chat: list[Message], tools: Sequence[ToolSchema]) -> str:
    answered = _templated(tokenizer, [*chat, Message(role="assistant", content="\0")], tools)
    return answered.rpartition("\0")[0]


def _templated(
    tokenizer: Any, chat: list[Message], tools: Sequence[ToolSchema], **options: Any
) -> str:
    """Apply the chat template. If it refuses a system message, the user says that text first."""
    options |= {"tools": list(tools)} if tools else {}
    try:
        return str(tokenizer.apply_chat_template(chat, tokenize=False, **options))
    except TemplateError:
        if chat[0]["role"] != "system":
            raise
    opening = 2 if chat[1:] and chat[1]["role"] == "user" else 1
    first = Message(role="user", content="\n\n".join(m["content"] for m in chat[:opening]))
    return _templated(tokenizer, [first, *chat[opening:]], (), **options)


def _defused(tokenizer: Any, data: Any) -> Any:
    """Break up control tokens, so that a task, reply or result cannot start a turn of its own."""
    control = [token for token in tokenizer.all_special_tokens if token not in (_OPEN, _CLOSE)]

    def defused(part: Any) -> Any:
        if isinstance(part, dict):
            return {defused(key): defused(inner) for key, inner in part.items()}
        if isinstance(part, list):
            return list(map(defused, part))
        for token in control if isinstance(part, str) else ():
            part = part.replace(token, f"{token[0]} {token[1:]}")
        return part

    return defused(data)
