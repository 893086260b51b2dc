"""episodes/, unfinished/ and failures/: immutable Parquet shards of records."""

import io
import json
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, Generic, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import TypeAdapter

from odqs.core.errors import OdqsError
from odqs.core.records import Episode, Failure
from odqs.storage import FORMAT_VERSION, require_known_format
from odqs.storage.folder import Folder
from odqs.storage.migrations import Stored, migrate_episode

Record = TypeVar("Record")

TEXT, INT, FLOAT, BOOL = pa.string(), pa.int64(), pa.float64(), pa.bool_()
CHAT = pa.list_(pa.struct({"role": TEXT, "content": TEXT}))

# `tool_calls` is JSON, since each tool has arguments of its own.
_MESSAGE = pa.struct(dict.fromkeys(("role", "content", "tool_calls", "name", "tool_call_id"), TEXT))
_CALL = pa.struct({"name": TEXT, "arguments": TEXT, "preamble": TEXT})
_STEP = pa.struct({"call": _CALL, "result": TEXT})
_COUNTS = {"value": FLOAT, "rate": FLOAT, "samples": INT, "correct": INT}
_SCORE = pa.struct(
    {
        **_COUNTS,
        "confidence": FLOAT,
        "cost": FLOAT,
        "belief": pa.struct({"rates": pa.list_(FLOAT), "k": INT}),
        "by_reply": pa.list_(pa.struct(_COUNTS)),
        "is_grade": BOOL,
    }
)
_REPLY = pa.struct(
    {
        "text": TEXT,
        "reasoning": TEXT,
        "leak": TEXT,
        "scored": BOOL,
        "facts": pa.list_(INT),
        "others": INT,
        "again": BOOL,
        "cut_off": BOOL,
    }
)
# The fields of an `Ask`, an `Answer` and a `ToolCall`. Those of the other two are null.
_ACTION = pa.struct(
    {
        "question": TEXT,
        "message": TEXT,
        "lead_in": TEXT,
        "call": _CALL,
        "text": TEXT,
        "calls": pa.list_(_CALL),
        "name": TEXT,
        "arguments": TEXT,
        "preamble": TEXT,
    }
)
_CANDIDATE = pa.struct(
    {
        "action": _ACTION,
        "reasoning": TEXT,
        "origin": TEXT,
        "flags": pa.list_(TEXT),
        "replies": pa.list_(_REPLY),
        "score": _SCORE,
        "placeholder": BOOL,
    }
)
_TURN = pa.struct(
    {
        "prompt": pa.list_(_MESSAGE),
        "baseline": _SCORE,
        "candidates": pa.list_(_CANDIDATE),
        "best": INT,
        "followed": INT,
        "assessment": pa.struct({"question": TEXT, "reply": TEXT, "lead_in": TEXT}),
        "work": pa.struct({"steps": pa.list_(_STEP), "workspace": pa.map_(TEXT, TEXT)}),
    }
)
USAGE = pa.struct(
    {
        "requests": INT,
        "prompt_tokens": INT,
        "cached_tokens": INT,
        "output_tokens": INT,
        "samples": INT,
        "cut_off": INT,
        "seconds": FLOAT,
        "usd": FLOAT,
        "unread": INT,
    }
)
_EPISODE = {
    "task_id": TEXT,
    "task_hash": TEXT,
    "task": pa.map_(TEXT, TEXT),
    "play": INT,
    "status": TEXT,
    "reason": TEXT,
    "method": TEXT,
    "turns": pa.list_(_TURN),
    "final": _SCORE,
    "usage": pa.map_(TEXT, USAGE),
    "static": _SCORE,
    "figures": pa.map_(TEXT, pa.struct({"total": FLOAT, "count": FLOAT, "amount": BOOL})),
    "closing": pa.struct({"prompt": CHAT, "text": TEXT}),
    "facts": INT,
    "kept": pa.map_(TEXT, TEXT),
    "tools": TEXT,
    "task_facts": pa.list_(pa.struct({"text": TEXT, "topic": TEXT, "needed": BOOL})),
    "complete": BOOL,
    "system": TEXT,
    "family": TEXT,
    # No part of the record: what a run counts of the episode, so that resuming reads only this.
    "tally": TEXT,
}
_FAILURE = {"task_id": TEXT, "play": INT, "error": TEXT}
_REQUESTS_AT_ONCE = 32


class Shards(Generic[Record]):
    def __init__(
        self,
        name: str,
        kind: type[Record],
        columns: dict[str, pa.DataType],
        key: Callable[[Record], str],
        migrate: Callable[[Stored, int], Stored] = lambda row, version: row,
    ) -> None:
        self.name, self._key, self._migrate = name, key, migrate
        self._records: TypeAdapter[list[Record]] = TypeAdapter(list[kind])  # type: ignore[valid-type]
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
    for turn in (turn for row in rows for turn in row.get("turns", ())):
        turn["prompt"] = [
            {k: convert(v) if k == "tool_calls" else v for k, v in message.items() if v is not None}
            for message in turn["prompt"]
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


EPISODES = Shards("episodes", Episode, _EPISODE, _play, migrate_episode)
UNFINISHED = Shards("unfinished", Episode, _EPISODE, _play, migrate_episode)
FAILURES = Shards("failures", Failure, _FAILURE, _play)
