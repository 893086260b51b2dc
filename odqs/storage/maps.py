"""Arrow's maps as dicts. Its own `maps_as_pydicts` makes a whole row ten times as slow to read."""

from collections.abc import Callable
from functools import cache
from typing import Any

import pyarrow as pa


def rows_of(batch: pa.RecordBatch) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = batch.to_pylist()
    convert = _converter(pa.struct(batch.schema))
    return list(map(convert, rows)) if convert else rows


@cache
def _converter(kind: pa.DataType) -> Callable[[Any], Any] | None:
    """What turns the lists of pairs in a value of this type into dicts, if it has any."""
    if pa.types.is_map(kind):
        item = _converter(kind.item_type) or (lambda value: value)
        return lambda pairs: None if pairs is None else {k: item(v) for k, v in pairs}
    if pa.types.is_list(kind) and (each := _converter(kind.value_type)):
        return lambda values: values and list(map(each, values))
    fields = kind if pa.types.is_struct(kind) else ()
    if inner := {field.name: c for field in fields if (c := _converter(field.type))}:
        return lambda row: row and row | {name: c(row[name]) for name, c in inner.items()}
    return None
