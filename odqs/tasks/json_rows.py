"""Rows from JSON: an array of objects, or objects one after another.

One reader takes both, because tools write either under either extension.
"""

import json
import re
from collections.abc import Iterator, Mapping, ValuesView
from typing import Any, TextIO

from odqs.core.errors import InputError
from odqs.tasks.row import MAX_ROW_CHARS, Row, require_distinct, require_utf8, too_large

_CHUNK_CHARS = 65_536
# Files joined with `cat` keep their byte-order marks.
_MARK = re.compile(r"[^\s\ufeff]")
_LAYOUT = 'Write one object a task, such as {"question": ...}, on its own line or in one array.'


class JsonFloat(float):
    """A number that keeps its spelling, so that 1.10 and "1.10" read alike."""

    def __init__(self, spelling: str) -> None:
        self.spelling = spelling


class BareString(Mapping[str, Any]):
    """An array's item that is a string, for the kinds of task that read `text`.

    It has no columns, so to every other kind, which looks for them, it raises `fault`.
    """

    def __init__(self, text: str, fault: InputError) -> None:
        self.text = text
        self._fault = fault

    def __getitem__(self, column: str) -> Any:
        raise self._fault

    def __iter__(self) -> Iterator[str]:
        raise self._fault

    def __len__(self) -> int:
        raise self._fault

    def values(self) -> ValuesView[Any]:
        # In quotes, so that "" is not passed over as a blank row.
        return {"": repr(self.text)}.values()


def json_rows(text: TextIO, name: str) -> Iterator[Row]:
    scanner = _Scanner(text, name)
    yield from _array(scanner) if scanner.take("[") else _sequence(scanner)


def _array(scanner: "_Scanner") -> Iterator[Row]:
    count = 0
    while not scanner.take("]"):
        count += 1
        place, values = scanner.string() if scanner.peek() == '"' else scanner.row()
        # A whole array may sit on one line.
        yield Row(f"{place}, item {count}", values)
        if not scanner.take(",") and scanner.peek() != "]":
            raise scanner.unexpected('"," or "]"')
    if scanner.peek():
        raise scanner.unexpected("nothing after the array")


def _sequence(scanner: "_Scanner") -> Iterator[Row]:
    first = True
    while scanner.peek():
        row = scanner.row()
        if first and {*map(type, row.values.values())} in ({list}, {dict}) and not scanner.peek():
            # pandas writes this by default, and it would pass for a single task.
            raise InputError(
                f"{row.place}: the file is one object of lists or columns, not of rows. {_LAYOUT} "
                'With pandas, pass orient="records".'
            )
        first = False
        yield row


class _Scanner:
    """Decodes one object at a time, holding little more than that object in memory."""

    def __init__(self, text: TextIO, name: str) -> None:
        self._text = text
        self._name = name
        self._decoder = json.JSONDecoder(object_pairs_hook=self._object, parse_float=JsonFloat)
        self._buffer = ""
        self._at = 0
        self._line = 1

    @property
    def _place(self) -> str:
        return f"{self._name}, line {self._line}"

    def peek(self) -> str:
        """Skip white space, and give the next character, or "" at the end of the file."""
        while not (mark := _MARK.search(self._buffer, self._at)):
            if not self._read_more():
                return ""
        self._advance(mark.start())
        return mark[0]

    def take(self, mark: str) -> bool:
        found = self.peek() == mark
        self._at += found
        return found

    def row(self) -> Row:
        if self.peek() != "{":
            raise self.unexpected("an object")
        values, end = self._decode()
        row = Row(self._place, values)
        require_utf8(self._buffer[self._at : end], row.place)
        self._advance(end)
        return row

    def string(self) -> Row:
        fault = self.unexpected("an object")
        text, end = self._decode()
        row = Row(self._place, BareString(text, fault))
        self._advance(end)
        return row

    def unexpected(self, wanted: str) -> InputError:
        found = self._buffer[self._at : self._at + 30].partition("\n")[0]
        require_utf8(found, self._place)
        found = repr(found) if found else "the end of the file"
        return InputError(f"{self._place}: expected {wanted}, found {found}. {_LAYOUT}")

    def _decode(self) -> tuple[Any, int]:
        while True:
            try:
                return self._decoder.raw_decode(self._buffer, self._at)
            except json.JSONDecodeError as error:
                # No JSON token spans lines, so more text cannot mend a fault on a finished line.
                if self._buffer.find("\n", error.pos) >= 0 or not self._read_more():
                    raise self._invalid(error) from None
            except (RecursionError, ValueError):
                raise InputError(
                    f"{self._place}: a value is nested too deeply, or a number has thousands of "
                    "digits. Write it as text."
                ) from None

    def _invalid(self, error: json.JSONDecodeError) -> InputError:
        require_utf8(self._buffer[self._at : error.pos + 1], self._place)
        line = self._line + self._buffer.count("\n", self._at, error.pos)
        near = self._buffer[max(self._at, error.pos - 20) : error.pos + 20]
        return InputError(
            f"{self._place}: not valid JSON ({error.msg.removesuffix(' at')} on line {line}, near "
            f"{near!r}). Check its quotes, commas and braces, and double each backslash."
        )

    def _object(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        values = dict(pairs)
        if len(values) < len(pairs):
            require_distinct((key for key, _ in pairs), self._place)
        return values

    def _advance(self, end: int) -> None:
        self._line += self._buffer.count("\n", self._at, end)
        self._at = end

    def _read_more(self) -> bool:
        held = len(self._buffer) - self._at
        if held > MAX_ROW_CHARS:
            raise too_large(self._place)
        # Doubling keeps the cost of decoding a long row again and again linear.
        more = self._text.read(min(max(held, _CHUNK_CHARS), MAX_ROW_CHARS + 1 - held))
        if more:
            self._buffer, self._at = self._buffer[self._at :] + more, 0
        return bool(more)
