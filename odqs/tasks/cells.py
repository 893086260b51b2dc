"""A row's cells and facts, which read alike whichever format or tool saved them."""

import ast
import json
import math
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any, NamedTuple, TypeAlias

from odqs.core.task import Fact
from odqs.core.words import sentences

Cells: TypeAlias = Mapping[str, Any]

# What pandas and spreadsheets write where a value is missing or a formula failed.
_NO_VALUE = frozenset({"", "NaN", "nan", "#N/A", "#DIV/0!", "#NAME?", "#NUM!", "#REF!", "#VALUE!"})
# Not three zeros: in much of the world 1.000 is a thousand.
_WHOLE_NUMBER = re.compile(r"\s*(-?[0-9]+)\.00?\s*")
# No leading zero, plus sign or exponent: 007, +4420 and 12E3 are codes.
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")
BULLET = re.compile(r"^(?:[-*•]|\d+[.)])\s+")
_TRUTHS = dict.fromkeys(("true", "yes", "y", "1"), True)
_TRUTHS |= dict.fromkeys(("false", "no", "n", "0"), False)
_ITEM = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|-?\d++(?:\.\d*+)?""")
_ARRAY = re.compile(rf"\[ *+(?:{_ITEM.pattern})(?:\s++(?:{_ITEM.pattern}))++ *+\]")

MAX_FACTS = 50


class Row(NamedTuple):
    """A row of a source. `place` names it in errors, such as `tasks.jsonl, line 7`."""

    place: str
    values: Cells


class RowError(Exception):
    """A row cannot become a task. The reader adds the file and the line to the message."""


class NotATask(RowError):
    """A row is sound, but no task of this kind. Any share of such rows may be skipped."""


class SignOfMisreading(RowError):
    """A fault which suggests that the rows without it are misread, so that few may be skipped."""


class CsvCell(str):
    """Text from a format that has no types, so that it may stand for a number or a list."""


class RegionalNumber(str):
    """A cell such as `1,500` or `1.500` in a file with semicolons, which has two readings."""


class JsonFloat(float):
    """A number that keeps its spelling, so that 1.10 and "1.10" read alike."""

    def __init__(self, spelling: str) -> None:
        self.spelling = spelling


def is_empty(value: Any) -> bool:
    if isinstance(value, str):
        return value.strip() in _NO_VALUE
    if isinstance(value, float):
        return math.isnan(value)
    return value is None or value == [] or value == {}


def plain(value: Any) -> Any:
    """A scalar as text, and a list or a mapping as it is. Text keeps its indentation."""
    match value:
        case list() | dict():
            return value
        case RegionalNumber():
            raise RowError(
                f'is "{value[:40]}", and in a file with semicolons either "," or "." may be the '
                "decimal mark. Write numbers as 1500 or 2.5, or save the file with commas."
            )
        case bool():
            text = "true" if value else "false"
        case JsonFloat() if "e" not in value.spelling.lower():
            text = value.spelling
        case float() if math.isinf(value):
            raise RowError("is an infinite number. Write it as text.")
        case float() | Decimal():
            text = format(Decimal(str(value)), "f")
        case bytes():
            raise RowError("holds bytes. Save the column as text.")
        case _:
            text = str(value)
    whole = _WHOLE_NUMBER.fullmatch(text)
    return whole[1] if whole else text.replace("\r\n", "\n")


def text_in(row: Cells, column: str) -> str:
    """A cell that must be text, or "" if the row lacks it."""
    if not isinstance(value := row.get(column, ""), str):
        raise RowError(f'"{column}" holds a {type(value).__name__}. Make it text')
    return value.strip()


def truth_of(cell: object) -> bool | None:
    """Read a cell as a yes or a no, or None if it is neither."""
    return _TRUTHS.get(str(cell).strip().casefold())


def unpacked(cell: Any) -> Any:
    """Parse a list or a mapping from JSON, or from the Python that pandas writes to CSV files.

    Any other cell comes back as it is.
    """
    if not (isinstance(cell, str) and (text := cell.strip()).startswith(("[", "{"))):
        return cell
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        # NumPy writes no commas, and Python would read its ['a' 'b'] as ['ab'].
        text = text.replace("}\n {", "}, {")
        value, tight = ast.literal_eval(text), text.replace(" ", "")
        if isinstance(value, list | dict) and repr(value).replace(" ", "") == tight:
            return value
    return cell


def array_items(cell: Any) -> list[Any]:
    """The items of a NumPy array as pandas and `datasets` write it to CSV, ['a' 'b'], or none."""
    if isinstance(cell, str) and _ARRAY.fullmatch(cell.strip()):
        with suppress(ValueError, SyntaxError):
            return [ast.literal_eval(item) for item in _ITEM.findall(cell)]
    return []


def list_in(cell: Any, column: str) -> list[Any]:
    """A cell's list, which may be saved as text. Any other cell is the only item."""
    if isinstance(listed := array_items(cell) or unpacked(cell), list):
        return listed
    if isinstance(cell, str) and "".join(cell.split())[:2] in ('["', "['", "[{", "[“", "[‘"):
        raise RowError(f'"{column}" is a list that cannot be read. Write it as ["a", "b"]')
    return [cell]


def texts_in(row: Cells, column: str) -> list[str]:
    """A cell's texts: a list, which may be saved as text, or a text with one on each line."""
    items = list_in(cell := row.get(column, []), column)
    if isinstance(cell, str) and items == [cell]:
        is_unquoted_list = re.fullmatch(r"\[.*\]", cell.strip())
        items = [None] if is_unquoted_list else cell.splitlines()
    if not all(isinstance(item, str) for item in items):
        raise RowError(f'"{column}" is not a list of texts. Write it as ["one", "another"]')
    return [text for item in items if (text := item.strip())]


def as_json(value: Any) -> str:
    """A kept cell as JSON, which keeps its type and a number's spelling, as in version 1.10."""
    if isinstance(value, CsvCell):
        if _NUMBER.fullmatch(text := value.strip().lower()) or text in ("true", "false"):
            return text
        value = unpacked(value)
    if is_empty(value) and value != []:
        return "null"
    match value:
        case bytes():
            raise RowError("holds bytes. Save it as text, or do not keep it.")
        case float() if math.isinf(value):
            raise RowError("is an infinite number. Write it as text.")
        case JsonFloat():
            return value.spelling
        case Decimal():
            return format(value, "f")
        case str():
            value = value.replace("\r\n", "\n").strip()
    return json.dumps(value, ensure_ascii=False, default=str)


def canonical(cell: Any) -> Any:
    """The form of a cell that is hashed. Tasks are known by it, so it must never change."""
    cell = array_items(cell) or unpacked(cell)
    if isinstance(cell, Mapping):
        # Parquet gives every mapping the keys of all the others, as nulls.
        return {str(key): canonical(item) for key, item in cell.items() if not is_empty(item)}
    if isinstance(cell, list):
        items = [canonical(item) for item in cell]
        # A spreadsheet holds a list of texts as the lines of one cell.
        return "\n".join(items) if all(isinstance(item, str) for item in items) else items
    text = str(cell).replace("\r\n", "\n").strip()
    if whole := _WHOLE_NUMBER.fullmatch(text):
        return whole[1]
    if "\n" in text and all(map(BULLET.match, lines := text.split("\n"))):
        return "\n".join(BULLET.sub("", line) for line in lines)
    return text.lower() if text.lower() in ("true", "false") else text


def facts_in(notes: str) -> list[str]:
    """A fact for each line or, if the notes are one line, for each sentence."""
    lines = notes.strip().splitlines()
    if len(lines) == 1:
        lines = sentences(lines[0])
    return list(dict.fromkeys(filter(None, map(str.strip, lines))))


def facts_of(cells: Cells, notes: Any, complete: bool | None) -> tuple[Fact, ...]:
    """The row's facts, and then its notes. Unless it says which are needed, all are."""
    topics = _topics(cells["facts"], "facts")
    topics |= {text: "" for text in _topics(notes, "notes") if text not in topics}
    if len(topics) > MAX_FACTS:
        raise RowError(f"there are {len(topics)} facts, and the limit is {MAX_FACTS}. Join some")
    needed: Collection[int] = () if complete else range(len(topics))
    if "needed" in cells:
        needed = _indices(cells["needed"], len(topics))
    return tuple(Fact(text, topics[text], i in needed) for i, text in enumerate(topics))


def _indices(cell: Any, facts: int) -> set[int]:
    texts = [text.strip("[]'\"") for text in str(cell).replace(",", " ").split()]
    known = {text: index for index in range(facts) for text in (f"{index}", f"{index}.0")}
    try:
        return {known[text] for text in texts if text}
    except KeyError as error:
        raise RowError(
            f'"needed" has {error!s:.40}. List places among the row\'s {facts} fact(s), from 0'
        ) from None


def _topics(cell: Any, column: str) -> dict[str, str]:
    """Each fact's topic or "", from a list, a mapping, or text with a fact in each line."""
    if isinstance(listed := unpacked(cell), str):
        items = list_in(listed, column)
        listed = _items(listed) if items == [listed] else items
    elif isinstance(listed, Mapping) and "text" in listed:
        listed = [listed]
    elif isinstance(listed, Mapping):
        listed = [f"{name}: {value}" for name, value in listed.items() if value is not None]
    topics: dict[str, str] = {}
    for fact in listed:
        is_keyed = isinstance(fact, Mapping) and "text" in fact
        text, topic = (fact["text"], fact.get("topic")) if is_keyed else (fact, None)
        if not all(isinstance(part, str | int | float | None) for part in (text, topic)):
            raise RowError(
                f'"{column}" is not a list of texts. Write it as ["a fact", "another"] or, if it '
                f'means something else, set tasks.columns.{column} to ""'
            )
        if not is_empty(text):
            topics.setdefault(str(text).replace("\r\n", "\n").strip(), str(topic or "").strip())
    return topics


def _items(text: str) -> list[str]:
    """The facts in a text, without their bullets. The "2." of "1. … 2. …" is no sentence."""
    is_list = BULLET.match(text.lstrip())
    return [BULLET.sub("", f"{item} " if is_list else item) for item in facts_in(text)]
