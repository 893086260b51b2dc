"""The columns of `tasks.keep`, each with the narrowest type that holds all its cells."""

import json
from collections.abc import Iterable, Mapping
from typing import Any, Self

import pyarrow as pa

from odqs.recipe import Recipe
from odqs.storage.folder import Folder
from odqs.storage.shards import BOOL, EPISODES, FLOAT, INT, TEXT

_TEXTS = pa.list_(TEXT)


class KeptColumns:
    """`tasks` has each task's cells, as JSON by name. It is read only if there are `names`."""

    def __init__(self, names: Iterable[str], tasks: Iterable[Mapping[str, str]]) -> None:
        seen: dict[str, set[pa.DataType]] = {name: set() for name in names}
        for cells in tasks if seen else ():
            for name, types in seen.items():
                if (value := json.loads(cells.get(name, "null"))) is not None:
                    types.add(_type_of(value))
        self.types = {name: _joint(types) for name, types in seen.items()}

    @classmethod
    def of_run(cls, folder: Folder, recipe: Recipe) -> Self:
        return cls(recipe.tasks.keep or (), map(dict, EPISODES.column(folder, "kept")))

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
