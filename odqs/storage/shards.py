"""episodes/, unfinished/ and failures/: immutable Parquet shards of records.

A shard's columns are its record's fields, so to change a record is to change the stored format.
"""

import io
import json
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from itertools import chain
from types import NoneType
from typing import Any, Generic, Literal, TypeVar, get_args, get_origin, get_type_hints

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import TypeAdapter

from odqs.core.errors import OdqsError
from odqs.core.records import Episode, Failure, Flag, MessageCall, Usage
from odqs.storage.folder import Folder
from odqs.storage.migrations import FORMAT_VERSION, Stored, migrate_episode, require_known_format

Record = TypeVar("Record")

TEXT, INT, FLOAT, BOOL = pa.string(), pa.int64(), pa.float64(), pa.bool_()
CHAT = pa.list_(pa.struct({"role": TEXT, "content": TEXT}))

# A message's calls are stored as JSON, since each tool has arguments of its own.
_SCALARS = {str: TEXT, int: INT, float: FLOAT, bool: BOOL, Flag: TEXT, list[MessageCall]: TEXT}
_REQUESTS_AT_ONCE = 32


def arrow_type(kind: Any, within: tuple[Any, ...] = ()) -> pa.DataType:
    """The Arrow type that stores a field of this Python type, inside the records `within`.

    A union of records has the fields of them all, and those of the others are null. A record that
    holds others of its class, as a score does, stores them one level deep.
    """
    origin, parts = get_origin(kind), [p for p in get_args(kind) if p not in (NoneType, ...)]
    if kind in _SCALARS or origin is Literal:
        return _SCALARS.get(kind, TEXT)
    if not origin:
        fields = get_type_hints(kind).items()
        kept = [(name, t) for name, t in fields if not (kind in within and kind in get_args(t))]
        return pa.struct({name: arrow_type(t, (*within, kind)) for name, t in kept})
    first, *others = (arrow_type(part, within) for part in parts)
    if origin is dict:
        return pa.map_(first, *others)
    if origin is tuple:
        return pa.list_(first)
    return pa.struct(chain(first, *others)) if others else first


USAGE = arrow_type(Usage)


class Shards(Generic[Record]):
    """The shards in the subfolder `name`. `extra` are text columns that are no part of a record."""

    def __init__(
        self,
        name: str,
        kind: type[Record],
        key: Callable[[Record], str],
        migrate: Callable[[Stored, int], Stored] = lambda row, version: row,
        extra: tuple[str, ...] = (),
    ) -> None:
        self.name, self._key, self._migrate = name, key, migrate
        self._records: TypeAdapter[list[Record]] = TypeAdapter(list[kind])  # type: ignore[valid-type]
        columns = [*arrow_type(kind), *((column, TEXT) for column in extra)]
        self._schema = pa.schema(columns, metadata={"format_version": str(FORMAT_VERSION)})

    def write(self, folder: Folder, records: list[Record], suffix: str = ".parquet") -> None:
        self.write_rows(folder, [self._batch(records).serialize()], suffix)

    def row(self, record: Record, **cells: object) -> bytes:
        """A record, with further cells, in Arrow's form. A shard is quickly written from those."""
        return bytes(self._batch([record], **cells).serialize())

    def of_row(self, row: bytes) -> Record:
        return self._records_in(pa.ipc.read_record_batch(row, self._schema), FORMAT_VERSION)[0]

    def write_rows(self, folder: Folder, rows: Iterable[bytes], suffix: str = ".parquet") -> str:
        """Write a shard, and give its name."""
        batches = [pa.ipc.read_record_batch(row, self._schema) for row in rows]
        content, table = io.BytesIO(), pa.Table.from_batches(batches).combine_chunks()
        pq.write_table(table, content, compression="zstd", write_page_checksum=True)
        folder.write(name := f"{self.name}/{new_shard_stem()}{suffix}", content.getvalue())
        return name

    def read(self, folder: Folder) -> Iterator[Record]:
        """Each key's first record. A second exists only if two jobs overlapped in a takeover."""
        seen: set[str] = set()
        for name in folder.names(self.name, ".parquet"):
            for record in self.of_shard(folder, name):
                if (key := self._key(record)) not in seen:
                    seen.add(key)
                    yield record

    def column(self, folder: Folder, path: str) -> Iterator[Any]:
        """The cells under one dotted path, in the shards that have it. No record is built."""
        return (cell for _, cells in self.column_by_shard(folder, path) for cell in cells)

    def column_by_shard(self, folder: Folder, path: str) -> Iterator[tuple[str, list[Any]]]:
        """Each shard's name and cells, in order. Those in a store are fetched side by side."""

        def fetch(name: str) -> tuple[str, list[Any]]:
            with _opened(folder, name, whole=False) as shard:
                require_known_format(folder, _format_of(shard))
                columns = shard.read([path], use_threads=False).columns
                return name, columns[0].to_pylist() if columns else []

        names = folder.names(self.name, ".parquet")
        with ThreadPoolExecutor(1 if folder.is_local else _REQUESTS_AT_ONCE) as threads:
            for start in range(0, len(names), _REQUESTS_AT_ONCE):
                yield from threads.map(fetch, names[start : start + _REQUESTS_AT_ONCE])

    def first_format(self, folder: Folder) -> int:
        """The format that the folder was begun in."""
        for name in folder.names(self.name, ".parquet"):
            with _opened(folder, name, whole=False) as shard:
                return _format_of(shard)
        return FORMAT_VERSION

    def of_shard(self, folder: Folder, name: str) -> Iterator[Record]:
        with _opened(folder, name) as shard:
            require_known_format(folder, version := _format_of(shard))
            for batch in shard.iter_batches(batch_size=64, use_threads=False):
                yield from self._records_in(batch, version)

    def _records_in(self, batch: pa.RecordBatch, version: int) -> list[Record]:
        rows = [self._migrate(row, version) for row in rows_of(batch)]
        return self._records.validate_python(_with_calls(json.loads, rows))

    def _batch(self, records: list[Record], **cells: object) -> pa.RecordBatch:
        rows = _with_calls(json.dumps, self._records.dump_python(records))
        return pa.RecordBatch.from_pylist([row | cells for row in rows], self._schema)


def rows_of(batch: pa.RecordBatch) -> list[dict[str, Any]]:
    """The rows, with maps as dicts. Arrow's own `maps_as_pydicts` is ten times as slow."""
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


def _with_calls(convert: Callable[[Any], Any], rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Convert the tool calls in the rows' prompts, and drop the keys that a message lacks."""
    prompted = (part for row in rows for part in (*row.get("turns", ()), row.get("closing")))
    for part in filter(None, prompted):
        part["prompt"] = [
            {k: convert(v) if k == "tool_calls" else v for k, v in message.items() if v is not None}
            for message in part["prompt"]
        ]
    return rows


def _format_of(shard: pq.ParquetFile) -> int:
    return int((shard.schema_arrow.metadata or {}).get(b"format_version", FORMAT_VERSION))


def new_shard_stem() -> str:
    """A unique name that sorts by age, so that a run is always read in one order."""
    return f"{time.time_ns() // 1000}-{uuid.uuid4().hex[:8]}"


@contextmanager
def _opened(folder: Folder, name: str, *, whole: bool = True) -> Iterator[pq.ParquetFile]:
    """Open a shard, and report any failure to read it as damage."""
    try:
        file = (
            io.BytesIO(folder.read(name) or b"") if whole else folder.open(name, read_ahead=False)
        )
        with file:
            yield pq.ParquetFile(file, pre_buffer=False, page_checksum_verification=True)
    except (OSError, ValueError, KeyError) as error:
        raise OdqsError(
            f"{folder}/{name} is damaged ({str(error).splitlines()[0]}). "
            "Restore it, or delete it and run again to redo its tasks."
        ) from None


def _play(record: Episode | Failure) -> str:
    return f"{record.play} {record.task_id}"


# The tally is what a run counts of an episode, so that resuming reads only that column.
EPISODES = Shards("episodes", Episode, _play, migrate_episode, extra=("tally",))
UNFINISHED = Shards("unfinished", Episode, _play, migrate_episode, extra=("tally",))
FAILURES = Shards("failures", Failure, _play)
