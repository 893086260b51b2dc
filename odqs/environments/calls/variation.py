"""Draw anew what a task's tools require, so that only their schemas tell whether to ask.

A student that is trained on a few fixed tools learns their arguments by heart, and takes any short
request for an incomplete one. It then asks needlessly when it meets a new tool.
"""

from collections.abc import Sequence
from dataclasses import replace
from random import Random

from odqs.core.records import ToolSchema
from odqs.environments.calls.grader import Call, right_values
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
    (count,) = dice.choices((0, 1, len(facts)), _NEEDED)
    needed = dice.sample(goal.missing, min(count, len(facts)))
    stated = [key for key in values if key not in goal.missing]
    # The user may never have said a value that the call can leave out.
    said = [key for key in stated if None not in right_values(values[key])]
    required = needed + [key for key in said if dice.random() < _REQUIRED]
    kept = [key for key in goal.topics() if key in (*stated, *needed) or dice.random() < _OFFERED]
    kept.sort(key=lambda key: (key not in required, dice.random()))

    def narrowed(tool: ToolSchema) -> ToolSchema:
        schema = tool["function"]["parameters"] | {
            "properties": {key: goal.offered[name].properties.get(key, {}) for key in kept},
            "required": kept[: len(required)],
        }
        return tool | {"function": tool["function"] | {"parameters": schema}}

    tools = [narrowed(tool) if tool["function"]["name"] == name else tool for tool in goal.tools]
    call = Call(name, {key: values[key] for key in kept if key in values})
    missing = [key for key in kept if key in goal.missing]
    told = (replace(facts[goal.missing.index(key)], needed=key in needed) for key in missing)
    return Goal(tools, [call], missing), tuple(told)
