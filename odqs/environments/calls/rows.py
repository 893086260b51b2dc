"""Read a row of the `calls` kind: its tools, its reference, and the arguments that are missing."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Self

from jsonschema import Draft202012Validator, SchemaError
from jsonschema.exceptions import best_match
from referencing import Registry
from referencing.exceptions import Unresolvable

from odqs.core.messages import text_of
from odqs.core.records import Message, ToolCall, ToolSchema
from odqs.core.words import topics_of
from odqs.environments.calls.grader import ANY, Call, Offered, Schema, right_values
from odqs.environments.text.request import json_of, read_conversation, read_request
from odqs.tasks import (
    Cells,
    Column,
    Fact,
    NotATask,
    RowError,
    messages_in,
    tools_in,
    truth_of,
    unpacked,
)
from odqs.tasks.cells import facts_of

COLUMNS = (
    Column("question", ("request", "prompt"), required=False),
    Column("messages", ("conversation", "conversations"), required=False),
    Column("system", ("system_prompt",), required=False),
    Column("tools", ("functions",), required=False),
    Column("reference", ("expected",), required=False),
    Column("missing", required=False),
    Column("facts", required=False, several=True),
    Column("needed", required=False, may_be_empty=True, several=True),
    Column("complete", required=False),
)
_A_CALL = '{"name": "...", "arguments": {...}}'
_ENUM_VALUES_SHOWN = 4
_JSON_TYPES = {bool: "boolean", int: "number", float: "number", list: "array", dict: "object"}


@dataclass(frozen=True)
class Goal:
    """The calls that the user wants made. `missing` names the arguments that are not given yet."""

    tools: list[ToolSchema]
    reference: list[Call]
    missing: list[str]

    @classmethod
    def of(cls, fields: Mapping[str, str]) -> Self:
        reference = [Call(**call) for call in json.loads(fields["reference"])]
        return cls(json.loads(fields["tools"]), reference, json.loads(fields["missing"]))

    def as_fields(self) -> dict[str, str]:
        calls = [call._asdict() for call in self.reference]
        return {
            "tools": json_of(self.tools),
            "reference": json_of(calls),
            "missing": json_of(self.missing),
        }

    @cached_property
    def offered(self) -> Offered:
        functions = (tool["function"] for tool in self.tools)
        return {f["name"]: Schema(f["parameters"], f["parameters"]) for f in functions}

    def requires(self, argument: str) -> bool:
        return any(self.offered[call.name].requires(argument) for call in self.giving(argument))

    @property
    def required_count(self) -> int:
        return sum(map(self.requires, {name for call in self.reference for name in call.arguments}))

    def topics(self) -> dict[str, str]:
        """What a question about each argument of the reference's tools is about, by its name."""
        topics: dict[str, str] = {}
        for call in self.reference:
            schema = self.offered[call.name]
            for name in {**schema.properties, **call.arguments}:
                topics.setdefault(name, _topic(name, schema.argument(name)))
        return topics

    def value_in_words(self, argument: str) -> str:
        """The value as a user would type it, or "" if the reference has none."""
        values = (_spoken(call.arguments[argument]) for call in self.giving(argument))
        return ", ".join(dict.fromkeys(filter(None, values)))

    def giving(self, argument: str) -> list[Call]:
        return [call for call in self.reference if argument in call.arguments]


def read_fields(row: Cells, *, logs: bool) -> dict[str, str]:
    """The fields that `Request.of` and `Goal.of` read."""
    chat = {name: row[name] for name in ("question", "messages", "system") if name in row}
    reference = row.get("reference")
    if reference is None:
        chat["messages"], reference = _openai_fine_tuning(messages_in(row.get("messages", [])))
    calls = calls_in(reference)
    tools = tools_in(row.get("tools")) or _tools_implied_by(calls)
    for tool in tools:
        tool["function"]["name"] = _servable(tool["function"]["name"])
    goal = Goal(tools, calls, _names_in(row.get("missing", [])))
    _check(goal)
    if row.get("reference") is None:
        _check_no_guess(goal, chat["messages"])
    return read_request(chat, logs=logs) | goal.as_fields()


def _check_no_guess(goal: Goal, messages: Sequence[Message]) -> None:
    """A row that ends in a call may be a raw log, and its call a guess.

    Numbers and dates are often written anew, so only a text that shares no word tells of a guess.
    """
    said = " ".join(map(text_of, messages)).casefold()
    for name, arguments in goal.reference:
        for key, value in arguments.items():
            if not isinstance(value, str) or any(map(str.isdigit, value)):
                continue
            is_free = goal.requires(key) and "enum" not in goal.offered[name].argument(key).keys
            if is_free and (words := topics_of(value)) and not any(w in said for w in words):
                raise NotATask(
                    f'its call has a value for "{key}" that nobody gave, so it may be a guess. '
                    'If the call is right, give it as "reference".'
                )


def read_facts(row: Cells, goal: Goal) -> tuple[Fact, ...]:
    """A fact for each missing argument or, where none is named, the row's own facts.

    With no wording given, a fact reads "name: value", so that it is clear without its question.
    """
    cells = {"facts": [], **row}
    if not goal.missing:
        return facts_of(cells, [], truth_of(row.get("complete")))
    texts = [fact.text for fact in facts_of({"facts": cells["facts"]}, [], None)]
    if texts and len(texts) != len(goal.missing):
        raise RowError(
            f'"missing" names {len(goal.missing)} argument(s), and "facts" has {len(texts)}. '
            'Give one fact for each, in the same order, or remove "facts".'
        )
    texts = texts or [f"{in_words(name)}: {goal.value_in_words(name)}" for name in goal.missing]
    needed = [place for place, name in enumerate(goal.missing) if goal.requires(name)]
    named = facts_of({"needed": needed, **row, "facts": goal.missing}, [], None)
    topics = goal.topics()
    return tuple(
        Fact(text, topics[name], fact.needed)
        for text, name, fact in zip(texts, goal.missing, named, strict=True)
    )


def logged_reply(row: Cells) -> str:
    """The assistant's message that ends the conversation, with its calls as markup."""
    if "reference" not in row:
        return ""
    last = messages_in(row.get("messages", []))[-1:]
    if calls := last and last[0].get("tool_calls"):
        written = (f"<tool_call>{json_of(call['function'])}</tool_call>" for call in calls)
        return "\n".join(filter(None, (last[0]["content"], *written)))
    return read_conversation(row, logs=True)[1]


def in_words(name: str) -> str:
    """`departure_date` and `departureDate` as "departure date"."""
    pairs = zip(f" {name}", name, strict=False)
    spaced = "".join(
        f" {now}" if before.islower() and now.isupper() else now for before, now in pairs
    )
    return " ".join(spaced.replace("_", " ").replace("-", " ").lower().split())


def _openai_fine_tuning(messages: list[Message]) -> tuple[list[Message], Any]:
    """The messages before the assistant's last tool calls, and those calls as the reference.

    A dialogue that goes on after its last call is a raw log, which may hold a corrected guess.
    """
    is_dialogue = sum(message["role"] == "user" for message in messages) > 1
    for place, message in reversed(list(enumerate(messages))):
        if "tool_calls" in message and not (is_dialogue and messages[place + 1 :]):
            return messages[:place], message["tool_calls"]
    raise RowError(
        f'no "reference" to grade a call by. Add one as {_A_CALL}, name its column in '
        "tasks.columns.reference, or end the conversation with the right tool call. If the rows "
        "are logs, mine tasks from them with `odqs prepare`."
    )


def calls_in(cell: object) -> list[Call]:
    """The calls in a reference or a message, under the names that a server takes."""
    calls, listed = [], unpacked(cell)
    for call in listed if isinstance(listed, list) and listed else [listed]:
        match call:
            case {"function": {"name": str(name)} as function} | ({"name": str(name)} as function):
                arguments = unpacked(function.get("arguments") or {})
                has_other_keys = function.keys() - {"name", "arguments", "id", "type"}
                if isinstance(arguments, dict) and (arguments or not has_other_keys):
                    given = {key: value for key, value in arguments.items() if value is not None}
                    calls.append(Call(_servable(name), given))
                    continue
        raise RowError(f'"reference" is not a call. Write it as {_A_CALL}, or as a list of those.')
    return calls


def _servable(name: str) -> str:
    """The name as a server takes it, and as the student's calls are stored."""
    return ToolCall.of(name, "").name


def _tools_implied_by(calls: Sequence[Call]) -> list[ToolSchema]:
    """For a row with no tools: each tool that the reference calls, with the arguments it gives."""
    functions = []
    for name in dict.fromkeys(call.name for call in calls):
        made = [call.arguments for call in calls if call.name == name]
        values = {key: right_values(value)[0] for given in made for key, value in given.items()}
        types = {key: {"type": _JSON_TYPES.get(type(v), "string")} for key, v in values.items()}
        required = [k for k in values if all(None not in right_values(a.get(k)) for a in made)]
        parameters = {"type": "object", "properties": types, "required": required}
        functions.append({"name": name, "parameters": parameters})
    return tools_in(functions)


def _names_in(cell: object) -> list[str]:
    listed = unpacked(cell)
    names = listed.split(",") if isinstance(listed, str) else listed
    if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
        raise RowError(
            '"missing" is not a list of arguments\' names. Write it as ["city", "date"].'
        )
    return list(dict.fromkeys(filter(None, map(str.strip, names))))


def _check(goal: Goal) -> None:
    if len(goal.offered) < len(goal.tools):
        raise RowError("two tools have the same name. Rename one.")
    for name, schema in goal.offered.items():
        if fault := _fault_of_schema(json_of(schema.keys)):
            raise RowError(f"the parameters of {name} are no JSON Schema: {fault}. Correct them.")
    for call in goal.reference:
        if call.name not in goal.offered:
            raise RowError(
                f'"reference" calls {call.name}, which is not among the tools '
                f"({', '.join(goal.offered):.200}). Correct the name, or add the tool."
            )
        if fault := _fault_of_call(call, goal.offered[call.name]):
            raise RowError(f'"reference" breaks the schema of {call.name}: {fault}. Correct it.')
    for name in goal.missing:
        if not goal.value_in_words(name):
            raise RowError(
                f'"missing" names "{name:.60}", but "reference" has no value for it, so the user '
                "could not tell it. Correct the name, or add the value."
            )


# Most rows of a source share their tools, and checking a schema takes milliseconds.
@lru_cache(maxsize=1024)
def _fault_of_schema(schema: str) -> str:
    try:
        Draft202012Validator.check_schema(json.loads(schema))
    except SchemaError as error:
        return f"at {error.json_path}, {error.message:.120}"
    return ""


def _fault_of_call(call: Call, schema: Schema) -> str:
    """Values that are listed under `$any` are taken as they are, as a benchmark's must be."""
    for name in call.arguments:
        if not schema.allows(name):
            return f'it has no argument "{name:.60}"'
    # The empty registry keeps a `$ref` from being fetched.
    validator = Draft202012Validator(schema.keys, registry=Registry())
    listed = {name for name, value in call.arguments.items() if f'"{ANY}"' in json_of(value)}
    try:
        optional = (name for name in schema.properties if not schema.requires(name))
        errors = validator.iter_errors(dict.fromkeys(optional) | call.arguments)
        errors = (error for error in errors if error.instance is not None)
        error = best_match(e for e in errors if not (e.path and e.path[0] in listed))
    except Unresolvable as unresolved:
        return f"its $ref {unresolved.ref:.60} is not in the schema"
    return f"at {error.json_path}, {error.message:.120}" if error else ""


def _topic(name: str, schema: Schema) -> str:
    description = " ".join(str(schema.keys.get("description", "")).split())
    topic = f"{in_words(name)}: {description}" if description else in_words(name)
    allowed = [str(value) for value in schema.keys.get("enum", ()) if value is not None]
    values = ", ".join(allowed[:_ENUM_VALUES_SHOWN])
    return f"{topic} ({values})" if values else topic


def _spoken(expected: Any) -> str:
    match next((value for value in right_values(expected) if value is not None), ""):
        case True | "True":
            return "yes"
        case False | "False":
            return "no"
        case list(items):
            return ", ".join(map(_spoken, items))
        case dict(parts):
            said = {in_words(key): _spoken(value) for key, value in parts.items()}
            return ", ".join(f"{key} {words}" for key, words in said.items() if words)
        case value:
            return str(value)
