"""The datasets' files: Parquet shards, and copies as JSON Lines for other trainers.

Shards are written in constant memory and named by their content. `datasets` caches by file name, so
only a name that changes with the rows keeps it from serving those of an earlier export.
Each format of copy has a folder of its own name, with a file for each dataset and split.
"""

import hashlib
import json
import os
import re
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any, Literal, TypeAlias

import pyarrow as pa
import pyarrow.parquet as pq

from odqs.core.log import log
from odqs.core.messages import as_openai
from odqs.storage.folder import Folder
from odqs_pipelines.jobs.export.rows import SIDES
from odqs_pipelines.jobs.export.schemas import OBJECTS, SCHEMAS
from odqs_pipelines.results.tables import Row

# File names, by config and split.
Shards: TypeAlias = dict[str, dict[str, list[str]]]

# Small enough for the Hub's viewer, which reads a row group at a time.
ROWS_PER_GROUP = 1_000
SHARD_BYTES = 200_000_000
_FILE_NAME = r"\w+-\d{5}-[0-9a-f]{12}\.parquet"
SHARD_NAME = re.compile(rf"({'|'.join(SCHEMAS)})/{_FILE_NAME}")
Format: TypeAlias = Literal["parquet", "jsonl", "axolotl", "llama-factory", "openai"]

_DATASET_INFO = "dataset_info.json"
_COPY_NAME = re.compile(rf"({'|'.join(SCHEMAS)})-\w+\.jsonl|{_DATASET_INFO}")
_SHAREGPT_COLUMNS = {
    "dpo": {"chosen": "chosen", "rejected": "rejected"},
    "kto": {"kto_tag": "label"},
}
_SHAREGPT_TAGS = {
    f"{name}_tag": name
    for name in ("role", "content", "user", "assistant", "system", "observation")
} | {"function_tag": "function_call"}


class DatasetWriter(ExitStack):
    """Writes shards by config and split. An empty split gets no file, which would not load.

    A shard is drafted in a temporary file, which vanishes with the process. `rows` has the counts.
    """

    def __init__(self, folder: Folder, schemas: Mapping[str, pa.Schema]) -> None:
        super().__init__()
        self._folder, self._schemas = folder, schemas
        self._groups: dict[tuple[str, str], list[Row]] = {}
        self._drafts: dict[tuple[str, str], tuple[Any, pq.ParquetWriter]] = {}
        self._shards: Shards = {config: {} for config in schemas}
        self.rows: dict[str, dict[str, int]] = {config: {} for config in schemas}

    def add(self, config: str, split: str, row: Row) -> None:
        if len(self._groups.get((config, split), ())) == ROWS_PER_GROUP:
            self._flush(config, split, is_last=False)
        self._groups.setdefault((config, split), []).append(row)
        self.rows[config][split] = self.rows[config].get(split, 0) + 1

    def finish(self) -> Shards:
        for config, split in list(self._groups):
            self._flush(config, split, is_last=True)
        return {config: splits for config, splits in self._shards.items() if splits}

    def remove_stale(self) -> None:
        """Remove the shards of earlier exports, and nothing else."""
        for config, splits in self._shards.items():
            current = {name for names in splits.values() for name in names}
            for name in self._folder.names(config):
                if re.fullmatch(f"{config}/{_FILE_NAME}", name) and name not in current:
                    self._folder.remove(name)

    def _flush(self, config: str, split: str, *, is_last: bool) -> None:
        """Add a group of rows to the split's draft, and store the draft if it is full or ends."""
        key, schema = (config, split), self._schemas[config]
        if key not in self._drafts:
            file = self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            parquet = pq.ParquetWriter(file, schema, compression="zstd", write_page_index=True)
            self._drafts[key] = file, self.enter_context(parquet)
        draft, parquet = self._drafts[key]
        parquet.write_table(_table_of(self._groups.pop(key), schema))
        if is_last or draft.tell() >= SHARD_BYTES:
            del self._drafts[key]
            parquet.close()
            with draft:
                draft.seek(0)
                digest = hashlib.file_digest(draft, "sha256").hexdigest()[:12]
                draft.seek(0)
                names = self._shards[config].setdefault(split, [])
                names.append(f"{config}/{split}-{len(names):05d}-{digest}.parquet")
                self._folder.write(names[-1], draft)


def rows_in(folder: Folder, shards: Iterable[str]) -> Iterator[Row]:
    for name in shards:
        with folder.open(name) as file:
            # An Arrow thread that still holds a Python file as the process ends aborts it.
            shard = pq.ParquetFile(file, pre_buffer=False)
            objects = _object_columns(shard.schema_arrow)
            for group in range(shard.num_row_groups):
                for row in shard.read_row_group(group, use_threads=False).to_pylist():
                    yield row | {key: list(map(json.loads, row[key])) for key in objects}


def _table_of(rows: Sequence[Row], schema: pa.Schema) -> pa.Table:
    if not (names := _object_columns(schema)):
        return pa.Table.from_pylist(rows, schema)
    plain = pa.schema(f.with_type(pa.list_(pa.string())) if f.name in names else f for f in schema)
    texts = [
        row | {name: list(map(json.dumps, row.get(name, ()))) for name in names} for row in rows
    ]
    return pa.Table.from_pylist(texts, plain).cast(schema)


def _object_columns(schema: pa.Schema) -> list[str]:
    return [field.name for field in schema if field.type == OBJECTS]


def _marking_the_completion(key: str, trained: object, untrained: object) -> Callable[[Row], Row]:
    """One chat, in which only the completion is learnt: earlier questions may be poor ones."""

    def layout(row: Row) -> Row:
        prompt = [m | {key: untrained} if m["role"] == "assistant" else m for m in row["prompt"]]
        messages = [*prompt, row["completion"][0] | {key: trained}]
        return {"messages": list(map(as_openai, messages))} | _tools(row)

    return layout


def _sharegpt(row: Row) -> Row:
    prompt: list[Row] = []
    for message in map(_sharegpt_message, row["prompt"]):
        # LLaMA-Factory skips a chat unless its two sides take turns, and the user's is first.
        last = prompt[-1]["role"] if prompt else "system"
        if last == "observation" and message["role"] in ("observation", "user"):
            prompt[-1]["content"] += f"\n\n{message['content']}"
        elif last == "system" and message["role"] in ("assistant", "function_call"):
            prompt += [{"role": "user", "content": ""}, message]
        else:
            prompt.append(message)
    sides = {side: _sharegpt_message(row[side][0]) for side in SIDES if side in row}
    if "completion" in sides:
        prompt.append(sides.pop("completion"))
    laid_out: Row = {"messages": prompt} | sides
    if "label" in row:
        laid_out["label"] = row["label"]
    if "tools" in row:
        functions = [tool.get("function", tool) for tool in row["tools"]]
        laid_out["tools"] = json.dumps(functions, ensure_ascii=False) if functions else ""
    return laid_out


def _sharegpt_message(message: Row) -> Row:
    """Calls and results have roles of their own. A call's message has no place for other text."""
    if calls := [call["function"] for call in message.get("tool_calls", ())]:
        content = json.dumps(calls if len(calls) > 1 else calls[0], ensure_ascii=False)
        return {"role": "function_call", "content": content}
    role = "observation" if message["role"] == "tool" else message["role"]
    return {"role": role, "content": message["content"]}


def _openai_preference(row: Row) -> Row:
    prompt, chosen, rejected = (
        list(map(as_openai, row[name])) for name in ("prompt", "chosen", "rejected")
    )
    outputs = {"preferred_output": chosen, "non_preferred_output": rejected}
    return {"input": {"messages": prompt} | _tools(row)} | outputs


def _tools(row: Row) -> Row:
    return {"tools": row["tools"]} if row.get("tools") else {}


# How each format lays out a row, for the datasets that it has.
_LAYOUTS: dict[Format, dict[str, Callable[[Row], Row]]] = {
    "jsonl": dict.fromkeys(SCHEMAS, dict),
    "axolotl": {"sft": _marking_the_completion("train", True, False)},
    "llama-factory": dict.fromkeys(("dpo", "sft", "kto"), _sharegpt),
    "openai": {"dpo": _openai_preference, "sft": _marking_the_completion("weight", 1, 0)},
}


def write_format(folder: Folder, shards: Shards, format: Format) -> list[str]:
    """Write a format from the exported shards. Returns the files' names, which stay the same."""
    files: dict[tuple[str, str], str] = {}
    unfinished, has_tools = 0, False

    def laid_out(rows: Iterable[Row], layout: Callable[[Row], Row]) -> Iterator[Row]:
        nonlocal unfinished, has_tools
        for row in rows:
            has_tools |= "tools" in row
            if format != "jsonl" and row["prompt"][-1]["role"] == "assistant":
                unfinished += 1
            else:
                yield layout(row)

    for config, layout in _LAYOUTS.get(format, {}).items():
        for split, names in shards.get(config, {}).items():
            name = f"{format}/{config}-{split}.jsonl"
            if _write_lines(folder, name, laid_out(rows_in(folder, names), layout)):
                files[config, split] = name
    if unfinished:
        log.warning(
            "%s/ lacks %s row(s) that ask in the middle of the reasoning, since that trainer "
            "cannot continue an unfinished message. `odqs train` can.",
            format,
            f"{unfinished:,}",
        )
    written = list(files.values())
    if format == "llama-factory" and files:
        written.append(f"{format}/{_DATASET_INFO}")
        folder.write(written[-1], json.dumps(_dataset_info(files, has_tools), indent=2).encode())
    return written


def remove_stale_formats(folder: Folder, current: Collection[str]) -> None:
    """Remove an earlier export's files, which may hold tasks that have been excluded since."""
    for format in _LAYOUTS:
        folder.sweep(format)
        ours = [n for n in folder.names(format) if _COPY_NAME.fullmatch(n.partition("/")[2])]
        for name in set(ours).difference(current):
            folder.remove(name)
        if ours and set(ours).isdisjoint(current):
            log.info("Removed %s/. `odqs export --format %s` writes it again.", format, format)
            if folder.is_local:
                with suppress(OSError):  # it holds somebody's own files
                    os.rmdir(os.path.join(folder.path, format))


def _write_lines(folder: Folder, name: str, rows: Iterable[Row]) -> bool:
    """Write the rows, unless there are none: an empty file would not load."""
    with tempfile.TemporaryFile() as draft:
        draft.writelines(f"{json.dumps(row)}\n".encode() for row in rows)
        if not draft.tell():
            return False
        draft.seek(0)
        folder.write(name, draft)
    return True


def _dataset_info(files: Iterable[tuple[str, str]], has_tools: bool) -> dict[str, object]:
    shared = {name: name for name in (("messages", "tools") if has_tools else ("messages",))}
    return {
        f"odqs_{config}_{split}": {
            "file_name": f"{config}-{split}.jsonl",
            "formatting": "sharegpt",
            "ranking": config == "dpo",
            "columns": shared | _SHAREGPT_COLUMNS.get(config, {}),
            "tags": _SHAREGPT_TAGS,
        }
        for config, split in files
    }
