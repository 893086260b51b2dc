"""The columns of `tasks.keep`, each with the narrowest type that holds all its cells."""

import json
from typing import Any

import pyarrow as pa

from odqs.core.records import Episode
from odqs.recipe import Recipe
from odqs.storage.folder import Folder
from odqs.storage.shards import BOOL, EPISODES, FLOAT, INT, TEXT

_TEXTS = pa.list_(TEXT)


class KeptColumns:
    def __init__(self, folder: Folder, recipe: Recipe) -> None:
        seen: dict[str, set[pa.DataType]] = {name: set() for name in recipe.tasks.keep or ()}
        for kept in EPISODES.column(folder, "kept") if seen else ():
            for name, cell in kept:
                if name in seen and (value := json.loads(cell)) is not None:
                    seen[name].add(_type_of(value))
        self.types = {name: _joint(types) for name, types in seen.items()}

    def of(self, episode: Episode) -> dict[str, Any]:
        return {
            name: _value(episode.kept.get(name, "null"), kind) for name, kind in self.types.items()
        }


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
