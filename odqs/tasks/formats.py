"""The rows of a JSON, CSV or Parquet file."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, count, islice
from typing import Any, BinaryIO, TextIO

import pyarrow as pa
import pyarrow.parquet as pq

from odqs.core.errors import InputError
from odqs.core.log import log
from odqs.tasks.cells import CsvCell, JsonFloat, RegionalNumber, Row

EXTENSIONS = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet")
# Far above the limit on a task, because rows often carry large columns that are never read.
MAX_ROW_CHARS = 4_000_000
# A JSON array is read whole.
MAX_ARRAY_CHARS = 500_000_000

_JSON_ADVICE = (
    'Write one object a task, such as {"question": ...}, on its own line or in one array.'
)
_CSV_ADVICE = "Put a cell that holds a delimiter or a quote in quotes, and double its own quotes."
_DELIMITERS = ",;\t|"
_MAX_LINES_ABOVE_HEADER = 30
_USUAL_HEADERS = """
    id taskid question problem prompt request messages answer finalanswer solution reference test
    tests notes facts
"""
# In a file with semicolons: 1.500 and 1,500 have two readings, but 2,5 and 1.250,5 have one.
_AMBIGUOUS_NUMBER = re.compile(r"-?[1-9]\d{0,2}(?:(?:\.\d{3})+|,\d{3})")
_DECIMAL_COMMA = re.compile(r"-?(?:\d+|\d{1,3}(?:[.\s]\d{3})+),\d+")
_NOT_SPACE = re.compile(r"\S")


def file_rows(file: BinaryIO, extension: str, name: str) -> Iterator[Row]:
    if extension == ".parquet":
        return _parquet_rows(file, name)
    text = io.TextIOWrapper(file, encoding="utf-8-sig")
    return _csv_rows(text, name) if extension in (".csv", ".tsv") else _json_rows(text, name)


def _json_rows(text: TextIO, name: str) -> Iterator[Row]:
    """Read JSON Lines or one document. Tools write either under either extension."""
    head = ""
    while not head.strip() and (line := text.readline(MAX_ROW_CHARS + 1)):
        head += line
    values: Iterable[tuple[str, Any]]
    if head.lstrip().startswith("{") and (head.rstrip().endswith("}") or head[-1] != "\n"):
        lines = _lines(name, io.StringIO(head), text)
        values = chain.from_iterable(_json_values(s, name, n) for n, s in enumerate(lines, 1))
    elif len(document := head + text.read(MAX_ARRAY_CHARS)) <= MAX_ARRAY_CHARS:
        values = _json_values(_without_last_comma(document), name, 1)
    else:
        raise InputError(f"{name}: over {MAX_ARRAY_CHARS:,} characters. Save it as JSON Lines.")
    for place, value in values:
        if not isinstance(value, list):
            yield _json_row(place, value)
            continue
        for number, item in enumerate(value, start=1):
            cells = {"item": item} if isinstance(item, str) else item
            yield _json_row(f"{name}, item {number}", cells)


def _without_last_comma(document: str) -> str:
    """An array that was edited by hand often has a comma after its last item."""
    items, bracket, rest = document.rpartition("]")
    if not bracket or rest.strip():
        return document
    return items.rstrip().removesuffix(",") + bracket


def _json_values(text: str, name: str, line: int) -> Iterator[tuple[str, Any]]:
    """Each value in a text that starts at this line, with its place."""
    first_line, start, end = line, 0, 0
    while found := _NOT_SPACE.search(text, end):
        line, start = line + text.count("\n", start, found.start()), found.start()
        try:
            value, end = _DECODER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            line = first_line + text.rstrip().count("\n", 0, error.pos)
            near = text[max(start, error.pos - 20) : error.pos + 20]
            raise InputError(
                f"{name}, line {line}: not valid JSON ({error.msg.removesuffix(' at')}, near "
                f"{near!r}). Check its quotes, commas and braces, and double each backslash."
            ) from None
        except (RecursionError, ValueError) as error:
            raise InputError(f"{name}, line {line}: {error}.") from None
        yield f"{name}, line {line}", value


def _json_row(place: str, value: object) -> Row:
    if not isinstance(value, dict):
        raise InputError(f"{place}: expected an object, found {value!r:.30}. {_JSON_ADVICE}")
    # pandas writes this by default, and it would pass for a single task.
    if value and all(isinstance(cell, dict) and "0" in cell for cell in value.values()):
        raise InputError(
            f'{place}: an object of columns, not of rows. With pandas, pass orient="records".'
        )
    return Row(place, value)


def _json_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(values := dict(pairs)) < len(pairs):
        raise ValueError(_repeated(key for key, _ in pairs))
    return values


_DECODER = json.JSONDecoder(object_pairs_hook=_json_object, parse_float=JsonFloat)


def _csv_rows(text: TextIO, name: str) -> Iterator[Row]:
    """Every cell stays text, so `007` and `1/2` are never reinterpreted."""
    records = _csv_records(_lines(name, text), name)
    header_place, header = next(records, (name, []))
    if fault := _repeated(header):
        raise InputError(f"{header_place}: {fault}.")
    # An unnamed first column is an index, as pandas and R write one.
    unnamed = [i for i, column in enumerate(header) if i and not column.strip()]
    for place, cells in records:
        # Even a spare empty cell is refused: an unquoted comma before it shifts the columns.
        if len(cells) != len(header):
            fault = f"the row has {len(cells)} cell(s) but the header has {len(header)}"
        elif any(cells[i].strip() for i in unnamed):
            fault = "a cell is filled in a column that has no name in the header"
        if fault:
            raise InputError(
                f"{place}: {fault} ({quoted(header)}). The first row must name the columns, with "
                f"no title above it, and every row needs one cell for each. {_CSV_ADVICE}"
            )
        # Files joined with `cat` repeat their header.
        if cells != header:
            yield Row(place, {k: cell for k, cell in zip(header, cells, strict=True) if k.strip()})


def _csv_records(lines: Iterator[str], name: str) -> Iterator[tuple[str, list[str]]]:
    """The header and each later record that is not blank, with the place where it starts."""
    # The limit is global to the process, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARS))
    if not (head := list(islice(lines, _MAX_LINES_ABOVE_HEADER + 1))):
        return
    above = _lines_above_header(head)
    if any(map(str.strip, head[:above])):
        log.info("%s: reading past %d line(s) above the header.", name, above)
    # The header alone decides: the prose and code in other rows are full of commas.
    delimiter = _delimiter_of(head[above])
    reader = csv.reader(
        chain(head[above:], lines),
        delimiter=delimiter,
        # Only in a file typed that way, since elsewhere the spaces may be code's indentation.
        skipinitialspace=f"{delimiter} " in head[above],
        strict=True,
    )
    place = f"{name}, line {above + 1}"
    try:
        for cells in reader:
            if "".join(cells).strip():
                yield place, [_marked(cell, delimiter) for cell in cells]
            place = f"{name}, line {above + reader.line_num + 1}"
    except csv.Error as error:
        raise InputError(
            f"{place}: a quote is unclosed or out of place ({error}). {_CSV_ADVICE}"
        ) from None


def _lines_above_header(lines: Sequence[str]) -> int:
    """The header is the first line with two of the usual names, or else the first with text."""
    written = [i for i, line in enumerate(lines) if line.strip(f"{_DELIMITERS} \n")]
    written = [i for i in written if not _is_comment(lines[i])]
    for index in written:
        cells = lines[index].lower().split(_delimiter_of(lines[index]))
        if sum("".join(filter(str.isalnum, cell)) in _USUAL_HEADERS.split() for cell in cells) > 1:
            return index
    return next(iter(written), 0)


def _is_comment(line: str) -> bool:
    """A "#" alone in its cell names a column. Excel names the delimiter in a line `sep=;`."""
    text = line.removeprefix('"')
    is_marked = text.startswith(("#", "//")) and text[1:2] not in f'{_DELIMITERS}"'
    return is_marked or text.startswith("sep=")


def _delimiter_of(line: str) -> str:
    return max(_DELIMITERS, key="".join(line.split('"')[::2]).count)


def _marked(cell: str, delimiter: str) -> str:
    if delimiter == ";" and _AMBIGUOUS_NUMBER.fullmatch(cell.strip()):
        return RegionalNumber(cell)
    if delimiter == ";" and _DECIMAL_COMMA.fullmatch(cell.strip()):
        cell = "".join(cell.split()).replace(".", "").replace(",", ".")
    return CsvCell(cell)


def _parquet_rows(file: BinaryIO, name: str) -> Iterator[Row]:
    try:
        parquet, numbers = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False), count(1)
        if fault := _repeated(parquet.schema_arrow.names):
            raise InputError(f"{name}: {fault}.")
        for index in range(parquet.num_row_groups):
            group = parquet.metadata.row_group(index)
            # The footer gives sizes before anything is unpacked, but only for a group of rows.
            if group.total_byte_size > max(group.num_rows, 1) * MAX_ROW_CHARS:
                raise _too_large(f"{name}, row group {index + 1}")
            for batch in parquet.iter_batches(64, row_groups=[index], use_threads=False):
                yield from (Row(f"{name}, row {next(numbers)}", row) for row in arrow_rows(batch))
    except pa.ArrowException as error:
        raise InputError(f"{name}: not readable as Parquet ({error}). Save it again.") from None


def arrow_rows(batch: pa.RecordBatch | pa.Table) -> list[dict[str, Any]]:
    for index, field in enumerate(batch.schema):
        # Widened directly, a 32-bit 0.1 would become the answer 0.10000000149011612.
        if pa.types.is_float32(field.type):
            widened = batch.column(index).cast(pa.string()).cast(pa.float64())
            batch = batch.set_column(index, field.name, widened)
    return list(batch.to_pylist())


def _lines(name: str, *parts: TextIO) -> Iterator[str]:
    """The lines of a text. No more of a line is unpacked than a row may have."""
    number = 0
    for part in parts:
        while line := part.readline(MAX_ROW_CHARS + 1):
            number += 1
            if len(line) > MAX_ROW_CHARS:
                raise _too_large(f"{name}, line {number}")
            if "\0" in line:
                raise InputError(
                    f"{name}, line {number}: holds a NUL character. Remove it, and save the file "
                    "as UTF-8."
                )
            # Files joined with `cat` keep their byte-order marks.
            yield line.removeprefix("\ufeff")


def _too_large(place: str) -> InputError:
    return InputError(
        f"{place}: no row ends within {MAX_ROW_CHARS:,} characters, the limit for a row. "
        "Remove the row or its large columns."
    )


def _repeated(names: Iterable[str]) -> str:
    """Describe a name that several columns have, or give "" if there is none."""
    for name, times in Counter(names).items():
        if name and times > 1:
            return f'{times} columns are named "{name}". Keep one of them'
    return ""


def quoted(names: Sequence[str]) -> str:
    return ", ".join(f'"{name[:60]}"' for name in names[:20]) + (", ..." if names[20:] else "")
