"""Draw anew what a task's tools require, so that only their schemas tell whether to ask.

A student that is trained on a few fixed tools learns their arguments by heart, and takes any short
request for an incomplete one. It then asks needlessly when it meets a new tool.
"""

from collections.abc import Sequence
from dataclasses import replace
from random import Random

from odqs.core.records import ToolSchema
from odqs.environments.calls.grader import Call, Schema, right_values
from odqs.environments.calls.rows import Goal
from odqs.tasks import Fact

# How often none, one and all of the missing arguments are required.
_NEEDED = (0.15, 0.5, 0.35)
# The chance that a stated argument is required, and that one which the call can lack is offered.
_REQUIRED, _OFFERED = 0.7, 0.5


def varied(goal: Goal, facts: Sequence[Fact], dice: Random) -> tuple[Goal, tuple[Fact, ...]]:
    """The goal and its facts, with some of its tool's arguments, of which others are required.

    A goal of several calls stays as it is, and so does one whose facts name no argument.
    """
    if len(goal.reference) > 1 or len(facts) != len(goal.missing):
        return goal, tuple(facts)
    ((name, values),) = goal.reference
    schema = goal.offered[name]
    firm = [key for key in values if _can_be_required(schema, key, values[key])]
    askable = [key for key in goal.missing if key in firm]
    (count,) = dice.choices((0, 1, len(askable)), _NEEDED)
    needed = dice.sample(askable, min(count, len(askable)))
    stated = [key for key in values if key not in goal.missing]
    required = needed + [key for key in stated if key in firm and dice.random() < _REQUIRED]
    kept = [key for key in goal.topics() if key in (*stated, *needed) or dice.random() < _OFFERED]
    kept.sort(key=lambda key: (key not in required, dice.random()))

    def narrowed(tool: ToolSchema) -> ToolSchema:
        properties = {key: schema.properties.get(key, {}) for key in kept}
        parameters = {**schema.keys, "properties": properties, "required": kept[: len(required)]}
        # OpenAI's strict mode allows no optional argument.
        function = {key: part for key, part in tool["function"].items() if key != "strict"}
        return tool | {"function": function | {"parameters": parameters}}

    tools = [narrowed(tool) if tool["function"]["name"] == name else tool for tool in goal.tools]
    call = Call(name, {key: values[key] for key in kept if key in values})
    missing = [key for key in kept if key in goal.missing]
    told = (replace(facts[goal.missing.index(key)], needed=key in needed) for key in missing)
    return Goal(tools, [call], missing), tuple(told)


def _can_be_required(schema: Schema, name: str, value: object) -> bool:
    """An argument with a default, or whose value may be null, may never have been said."""
    argument = schema.argument(name)
    return not (argument.is_nullable or "default" in argument.keys or None in right_values(value))
