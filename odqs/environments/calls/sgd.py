"""Schema-Guided Dialogue (SGD), as rows of the `calls` kind.

A task is a dialogue up to one of the user's turns. The slots that the user gives later are missing.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, Literal, TypeAlias

from odqs.core.seeds import stable_hash
from odqs.environments.calls.grader import ANY
from odqs.tasks import Cells, Row

# The user's turn, counted from 1, with which a task ends.
Turn: TypeAlias = int | Literal["every"]

# What reading a row raises if it has a set's headers, but not its shape.
MISSHAPEN = (LookupError, TypeError, AttributeError)
# The mix of a balanced sample. Most of SGD's own first turns lack nearly every argument.
_SHARES = {"complete": 0.4, "one of several missing": 0.3, "other": 0.3}


def is_dialogue(cells: Cells) -> bool:
    return {"dialogue_id", "services", "turns"} <= cells.keys()


def at_turns(dialogues: Iterable[Row], turn: Turn) -> Iterator[Row]:
    """A row for each dialogue's wanted turn, or its last before the call if it has fewer."""
    for place, cells in dialogues:
        last = 1
        with suppress(*MISSHAPEN):  # The layout reports it.
            last = len(_before_confirming(cells["turns"])[::2]) or 1
        for number in range(1, last + 1) if turn == "every" else [min(turn, last)]:
            yield Row(place, {**cells, "sgd_turn": number})


def balanced(dialogues: Iterable[Row], seed: int) -> list[Row]:
    """The dialogues in a seeded order whose start has `_SHARES`, spread evenly over the tools."""
    of_a_tool, ranked = Counter[tuple[str, str]](), []
    for row in sorted(dialogues, key=lambda row: stable_hash(seed, row.values["dialogue_id"])):
        stratum = "other", ""
        with suppress(*MISSHAPEN):
            stratum = _stratum(task_cells({**row.values, "sgd_turn": 1})) or stratum
        of_a_tool[stratum] += 1
        ranked.append((of_a_tool[stratum], stratum[0], row))
    of_a_share, placed = Counter[str](), []
    for _, share, row in sorted(ranked, key=lambda each: each[0]):
        of_a_share[share] += 1
        placed.append((of_a_share[share] / _SHARES[share], row))
    return [row for _, row in sorted(placed, key=lambda each: each[0])]


def _stratum(task: Cells | str) -> tuple[str, str] | None:
    """A task's key in `_SHARES`, and its tool."""
    if isinstance(task, str):
        return None
    (tool,) = task["tools"]
    required = tool["parameters"]["required"]
    missing = len({*required}.intersection(task["missing"]))
    share = "one of several missing" if missing == 1 < len(required) else "other"
    return share if missing else "complete", f"{task['service']}.{tool['name']}"


def task_cells(row: Cells) -> Cells | str:
    """The reference is what the user had said when the system first confirmed or called.

    A value that the user then changes could not have been asked for, and one that the system
    filled in was never said.
    """
    turns, end = _before_confirming(row["turns"]), 2 * row["sgd_turn"] - 1
    frame = turns[0]["frames"][0]
    service = row["sgd_services"][frame["service"]]
    intents = {intent["name"]: intent for intent in service["intents"]}
    if not (intent := intents.get(frame["state"]["active_intent"])):
        return "that opens with no intent"
    tool = _tool(service, intent)
    given, later = _values(turns[:end], tool), _values(turns[end:], tool)
    said = later | given
    if not said.keys() >= set(intent["required_slots"]):
        return "whose user never gives a required slot"
    arguments = {slot: said[slot] for slot in tool["parameters"]["properties"] if slot in said}
    roles = {"USER": "user", "SYSTEM": "assistant"}
    dialogue = f"{row['sgd_split']}/{row['dialogue_id']}"
    return {
        "id": f"{dialogue}/{row['sgd_turn']}",
        "family": f"SGD {dialogue}",
        "messages": [{"role": roles[t["speaker"]], "content": t["utterance"]} for t in turns[:end]],
        "tools": [tool],
        "reference": {"name": intent["name"], "arguments": arguments},
        "missing": [slot for slot in arguments if slot not in given],
        "service": service["service_name"],
        "next_question": turns[end]["utterance"] if turns[end:] else "",
    }


def _values(turns: list[Cells], tool: Cells) -> dict[str, Any]:
    """The last value that the user gives each slot, in the user's words and in canonical form."""
    slots, arguments = tool["parameters"]["properties"], {}
    for action in _acts(turns, "USER", "INFORM"):
        if (slot := action["slot"]) in slots and "dontcare" not in action["values"]:
            said = [] if "enum" in slots[slot] else action["values"]
            values = list(dict.fromkeys([*said, *action["canonical_values"]]))
            arguments[slot] = {ANY: values} if values[1:] else values[0]
    return arguments


def _tool(service: Cells, intent: Cells) -> dict[str, Any]:
    slots, properties = {slot["name"]: slot for slot in service["slots"]}, {}
    for name in (*intent["required_slots"], *intent["optional_slots"]):
        properties[name] = {"type": "string", "description": slots[name]["description"]}
        if slots[name]["is_categorical"]:
            properties[name]["enum"] = slots[name]["possible_values"]
    parameters = {"type": "object", "properties": properties, "required": intent["required_slots"]}
    return {"name": intent["name"], "description": intent["description"], "parameters": parameters}


def _before_confirming(turns: list[Cells]) -> list[Cells]:
    """The turns before the system first confirms the slots or calls the service."""
    for place, turn in enumerate(turns):
        calls = any("service_call" in frame for frame in turn["frames"])
        if calls or _acts([turn], "SYSTEM", "CONFIRM"):
            return turns[:place]
    return turns[:-1]


def _acts(turns: list[Cells], speaker: str, act: str) -> list[Cells]:
    frames = (frame for turn in turns if turn["speaker"] == speaker for frame in turn["frames"])
    return [action for frame in frames for action in frame["actions"] if action["act"] == act]
