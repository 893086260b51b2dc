"""The datasets' columns: those of every run, and those that only some runs have a use for."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa

from odqs.recipe import Recipe
from odqs.storage.folder import Folder
from odqs.storage.shards import BOOL, CHAT, EPISODES, FLOAT, INT, TEXT

# Lists of JSON objects, which is how `datasets` holds tool calls. A struct would give every call
# the arguments of all the others, as nulls.
OBJECTS = pa.list_(pa.json_())
_TEXTS = pa.list_(TEXT)
_WHO = "the `student`, a `peer`, the source (`logged`), or a `rule`, such as to answer at once."
# Each column's type, and what the card says of it to a reader who has not seen the manual.
COLUMNS = {
    "prompt": (CHAT, "The chat so far, as a list of `{role, content}`."),
    "chosen": (CHAT, "The better next message, as a list of one message."),
    "rejected": (CHAT, "The worse next message."),
    "completion": (CHAT, "The next message. In `sft`, it is a good one to imitate."),
    "tools": (OBJECTS, "The tools that the student could call, as JSON schemas."),
    "label": (BOOL, "Whether the completion is the chosen side of a pair."),
    "pair_id": (TEXT, "A hash of the pair's texts, which is the same in every export."),
    "task_id": (TEXT, "The task's id in its source or, if it had none, a hash of its text."),
    "play": (INT, "Which of the task's dialogues this is, counting from 0."),
    "turn": (INT, "The turn of that dialogue, counting from 0."),
    "baseline": (FLOAT, "The score before this turn."),
    "score_chosen": (FLOAT, "The score that the chosen side led to."),
    "score_rejected": (FLOAT, "The score that the rejected side led to."),
    "confidence": (FLOAT, "The probability that the chosen side is really the better one."),
    "expected_margin": (FLOAT, "The gap in score to expect if both sides were scored again."),
    "covers_reply": (BOOL, "Whether `confidence` and `expected_margin` allow for a lucky reply."),
    "origin_chosen": (TEXT, f"Who proposed the chosen side: {_WHO}"),
    "origin_rejected": (TEXT, "Who proposed the rejected side."),
    "reply_chosen": (TEXT, "The reply to the chosen side. Null if it is missing or leaks."),
    "reply_rejected": (TEXT, "The reply to the rejected side. Null if it is missing or leaks."),
    "origin": (TEXT, f"Who proposed the message: {_WHO}"),
    "candidate": (INT, "The question's place in its turn, counting from 0."),
    "question": (TEXT, "What was asked."),
    "reply": (TEXT, "The reply that the question got."),
    "replies": (INT, "How many replies the question's score rests on."),
    "flags": (_TEXTS, "The question's faults, such as `duplicate` or `leak`."),
    "followed": (BOOL, "Whether the dialogue went on from this question."),
    "facts": (pa.list_(INT), "The indices of the task's facts that the reply told."),
    "fact": (INT, "The first of `facts`, or null."),
    "curiosity": (TEXT, "The question's model-labelled type, such as `causal`, or null."),
    "question_type": (TEXT, "Its model-labelled type in the paper's terms, such as `hypothesis`."),
    "measure": (TEXT, "What the scores measure, such as `pass_at_k`."),
    "method": (TEXT, "How the scores were found: from `fixed` or `adaptive` samples, or `exact`."),
    "k": (INT, "How many attempts at the task `pass_at_k` allows."),
    "score": (FLOAT, "The score after the reply. Null if the question was not scored."),
    "delta": (FLOAT, "`score` minus `baseline`."),
    "pass_at_k": (FLOAT, "The chance that one of `k` attempts is right, with no cost of asking."),
    "rate": (FLOAT, "The chance that a single attempt is right."),
    "samples": (INT, "How many attempts at the task were sampled."),
    "correct": (INT, "How many of those attempts were right."),
}
_PLACE = ("task_id", "play", "turn")
OF_A_PAIR = (
    *("baseline", "score_chosen", "score_rejected"),
    *("confidence", "expected_margin", "covers_reply", "pair_id"),
)
_OF_A_CANDIDATE = (
    *("candidate", "question", "reply", "flags", "followed", "origin", "curiosity"),
    *("question_type", "measure", "method", "k", "baseline", "score", "delta", "pass_at_k"),
    *("rate", "samples", "correct", "fact", "facts", "replies"),
)
SCHEMAS = {
    config: pa.schema((name, COLUMNS[name][0]) for name in names)
    for config, names in {
        "dpo": ("prompt", "chosen", "rejected", *_PLACE, *OF_A_PAIR),
        "sft": ("prompt", "completion", *_PLACE),
        "kto": ("prompt", "completion", "label", *_PLACE),
        "candidates": (*_PLACE, *_OF_A_CANDIDATE),
    }.items()
}
# The columns that only a run with logged replies has, and those that `pairs.replies` adds.
ORIGINS = {"dpo": ("origin_chosen", "origin_rejected"), "sft": ("origin",), "kto": ("origin",)}
REPLIES = ("reply_chosen", "reply_rejected")


class KeptColumns:
    """The columns of `tasks.keep`, each with the narrowest type that holds all its cells.

    `tasks` has each task's cells, as JSON by name. It is read only if there are `names`.
    """

    def __init__(self, names: Iterable[str], tasks: Iterable[Mapping[str, str]]) -> None:
        seen: dict[str, set[pa.DataType]] = {name: set() for name in names}
        for cells in tasks if seen else ():
            for name, types in seen.items():
                if (value := json.loads(cells.get(name, "null"))) is not None:
                    types.add(_type_of(value))
        self.types = {name: _joint(types) for name, types in seen.items()}

    def values(self, cells: Mapping[str, str]) -> dict[str, Any]:
        return {name: _value(cells.get(name, "null"), kind) for name, kind in self.types.items()}


def _type_of(value: object) -> pa.DataType:
    match value:
        case bool():
            return BOOL
        case int() if abs(value) < 2**63:
            return INT
        case float():
            return FLOAT
        case list() if all(isinstance(item, str) for item in value):
            return _TEXTS
    return TEXT


def _joint(types: set[pa.DataType]) -> pa.DataType:
    if types == {INT, FLOAT}:
        return FLOAT
    return next(iter(types)) if len(types) == 1 else TEXT


def _value(cell: str, kind: pa.DataType) -> Any:
    if (value := json.loads(cell)) is None or isinstance(value, str):
        return value
    return cell if kind == TEXT else float(value) if kind == FLOAT else value


def schemas_of(folder: Folder, recipe: Recipe, kept: KeptColumns) -> dict[str, pa.Schema]:
    """The schemas for a `DatasetWriter` that is to hold all that `stream` gives."""
    has_logs = _has_logs(folder)

    def widened(config: str, schema: pa.Schema) -> pa.Schema:
        origins = ORIGINS.get(config, ()) if has_logs else ()
        replies = REPLIES if recipe.pairs.replies and config == "dpo" else ()
        texts = ((name, TEXT) for name in (*origins, *replies))
        return pa.schema([*schema, *texts, *kept.types.items()])

    schemas = with_tools(SCHEMAS, folder, recipe)
    return {config: widened(config, schema) for config, schema in schemas.items()}


def with_tools(
    schemas: Mapping[str, pa.Schema], folder: Folder, recipe: Recipe
) -> Mapping[str, pa.Schema]:
    """If a run's chats may hold tool calls, they are lists of JSON, beside any `tools`."""
    has_tools = bool(recipe.dialogue.tools) or any(EPISODES.column(folder, "tools"))
    if not (has_tools or _has_calls(folder)):
        return schemas

    def retyped(schema: pa.Schema) -> pa.Schema:
        tools = [("tools", OBJECTS)] if has_tools and "prompt" in schema.names else []
        return pa.schema([*(f.with_type(OBJECTS) if f.type == CHAT else f for f in schema), *tools])

    return {config: retyped(schema) for config, schema in schemas.items()}


def _has_calls(folder: Folder) -> bool:
    episodes = EPISODES.column(folder, "turns.list.element.prompt.list.element.tool_calls")
    return any(m["tool_calls"] for turns in episodes for t in turns[:1] for m in t["prompt"])


def _has_logs(folder: Folder) -> bool:
    episodes = EPISODES.column(folder, "turns.list.element.candidates.list.element.origin")
    return any(
        c["origin"] == "logged" for turns in episodes for t in turns[:1] for c in t["candidates"]
    )
