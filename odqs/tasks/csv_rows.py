"""Rows from CSV and TSV. Every cell stays text, so `007` and `1/2` are never reinterpreted."""

import csv
import re
from collections import deque
from collections.abc import Iterator
from itertools import chain, islice
from typing import TextIO

from odqs.core.errors import InputError
from odqs.core.log import log
from odqs.tasks.csv_header import DELIMITERS, MAX_LINES_ABOVE, delimiter_of, lines_above_header
from odqs.tasks.row import MAX_ROW_CHARS, Row, require_distinct, require_utf8, too_large

_EXCEL_HINT = re.compile(r'"?sep=."?\n')
_QUOTING = "Put a cell in double quotes if it holds a delimiter or a quote, and double its quotes."
_REGIONAL = re.compile(r"\s*-?(\d[\d.\s]*,\d+|[1-9]\d{0,2}(\.\d{3})+)\s*")


class CsvCell(str):
    """Text from a format that has no types, so that it may stand for a number or a list."""


class RegionalNumber(CsvCell):
    """A cell such as `2,5` or `1.500` in a file with semicolons.

    Spreadsheets write semicolons where the comma is the decimal mark, so its value is in doubt.
    It is only marked here, since it does no harm in a column that nothing reads.
    """


def csv_rows(text: TextIO, name: str) -> Iterator[Row]:
    records = _records(_Lines(text, name))
    header_place, header = next(records, (name, []))
    require_distinct(header, header_place)
    # An unnamed first column is an index, as pandas and R write one.
    unnamed = [i for i, column in enumerate(header) if i and not column.strip()]
    for place, cells in records:
        # Even a spare empty cell is refused: an unquoted comma before it shifts the columns.
        if len(cells) != len(header) or any(cells[i].strip() for i in unnamed):
            raise InputError(
                f"{place}: {_mismatch(cells, header)}. The first row must name the columns, with "
                f"no title above it, and every row needs one cell for each. {_QUOTING}"
            )
        # Files joined with `cat` repeat their header.
        if cells != header:
            yield Row(place, {k: cell for k, cell in zip(header, cells, strict=True) if k.strip()})


def _mismatch(cells: list[str], header: list[str]) -> str:
    names = ", ".join(f'"{name[:40]}"' for name in header[:12])
    if len(cells) == len(header):
        return f"a cell is filled in a column that has no name in the header ({names})"
    return f"the row has {len(cells)} cell(s) but the header has {len(header)} ({names})"


def _records(lines: "_Lines") -> Iterator[tuple[str, list[str]]]:
    """Each record that is not blank, with the place where it starts."""
    if any(map(str.strip, list(islice(lines, lines_above_header(lines.ahead()))))):
        log.info("%s: reading past %d line(s) above the header.", lines.name, lines.number)
    for first in lines:
        if first.strip(DELIMITERS + ' "\n') and not _EXCEL_HINT.fullmatch(first):
            break
    else:
        return
    # The header alone decides: the prose and code in other rows are full of commas.
    delimiter = delimiter_of(first)
    # The limit is global to the process, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARS))
    reader = csv.reader(
        chain([first], lines),
        delimiter=delimiter,
        # Only in a file typed that way, since elsewhere the spaces may be code's indentation.
        skipinitialspace=f"{delimiter} " in first,
        strict=True,
    )
    lines.row_start = lines.number
    try:
        for cells in reader:
            if "".join(cells).strip():
                yield lines.place, [_marked(cell, delimiter) for cell in cells]
                lines.room = MAX_ROW_CHARS
            lines.row_start = lines.number + 1
    except csv.Error as error:
        raise InputError(
            f"{lines.place}: a quote is unclosed or out of place ({error}). {_QUOTING}"
        ) from None


def _marked(cell: str, delimiter: str) -> str:
    return RegionalNumber(cell) if delimiter == ";" and _REGIONAL.fullmatch(cell) else CsvCell(cell)


class _Lines(Iterator[str]):
    """Numbered lines, cut off once a row and the blank lines before it use up `room`."""

    def __init__(self, text: TextIO, name: str) -> None:
        self._text = text
        self._ahead: deque[str] = deque()
        self.name = name
        self.number = 0
        self.row_start = 1
        self.room = MAX_ROW_CHARS

    @property
    def place(self) -> str:
        return f"{self.name}, line {self.row_start}"

    def ahead(self) -> Iterator[str]:
        """The first lines, which are still to be read afterwards."""
        for _ in range(MAX_LINES_ABOVE + 1):
            self._ahead.append(line := self._text.readline(self.room + 1))
            if not 0 < len(line) <= self.room:
                return
            yield line

    def __next__(self) -> str:
        line = self._ahead.popleft() if self._ahead else self._text.readline(self.room + 1)
        if not line:
            raise StopIteration
        self.number += 1
        self.room -= len(line)
        if self.room < 0:
            raise too_large(self.place)
        if line != "\n":
            require_utf8(line, f"{self.name}, line {self.number}")
        # Files joined with `cat` keep their byte-order marks.
        return line.removeprefix("\ufeff")
