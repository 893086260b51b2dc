"""Scan everything that would be uploaded for private values, and redact them.

A value is often known only by its context, as in "account number 20413377". So values are gathered
from a whole episode, and then looked for in each of its rows, with or without that context.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import ahocorasick

from odqs.core.messages import text_of
from odqs.core.records import Episode
from odqs_pipelines.jobs.publish.detectors import (
    Kind,
    Value,
    digits_of,
    find,
    in_ascii,
    labelled_by,
)
from odqs_pipelines.results.tables import NamedRow, Row

# A smaller whole number is a count or an index, and no rule could match it.
_LEAST_NUMBER = 100_000
_LISTED = 5
_GROUPED_NUMBER = re.compile(r"[0-9]+(?:[ ()./-]{1,2}[0-9]+)*")
_SEPARATORS = re.compile(r"[ ()./+-]")


@dataclass(frozen=True, slots=True)
class Finding:
    """A cell that holds a private value. `row` counts from 0 within the dataset's split.

    A finding on the card has only its `kind`. A `task_id` that is itself private is replaced.
    """

    kind: Kind
    dataset: str | None = None
    split: str | None = None
    row: int | None = None
    column: str | None = None
    task_id: str | None = None


class Redactor:
    """Replaces known values with placeholders such as [EMAIL_1], in one pass over each text.

    The placeholders are numbered, so two questions that differ only in a value stay different.
    """

    def __init__(self, values: Iterable[Value]) -> None:
        self._numbers, self._words = ahocorasick.Automaton(), ahocorasick.Automaton()
        for value in values:
            search, spellings = self._words, [_lowercase(value.text)]
            if value.kind != Kind.SECRET and _SEPARATORS.sub("", value.text).isdigit():
                search, spellings = self._numbers, [digits_of(value.text)]
            elif value.kind == Kind.NAME:
                # Someone who has given a full name is then called by a part of it.
                spellings += [part for part in spellings[0].split() if len(part) > 2]
            for spelling in spellings:
                if spelling not in search:
                    search.add_word(spelling, (len(spelling), Value(value.kind, spellings[0])))
        self._numbers.make_automaton()
        self._words.make_automaton()
        self._placeholders: dict[Kind, dict[str, int]] = {kind: {} for kind in Kind}

    def redacted(self, data: Any, kinds: set[Kind]) -> Any:
        """A copy without the values, whose kinds are added to `kinds`. A number becomes null."""
        if isinstance(data, dict):
            return {self.redacted(k, kinds): self.redacted(v, kinds) for k, v in data.items()}
        if isinstance(data, list | tuple):
            return [self.redacted(inner, kinds) for inner in data]
        if isinstance(data, str):
            return self._replaced(data, kinds)
        text = _as_text(data)
        return None if text and self._replaced(text, kinds) != text else data

    def _replaced(self, text: str, kinds: set[Kind]) -> str:
        plain = in_ascii(text)
        matches = [*self._words_in(plain), *self._numbers_in(plain)]
        parts, done = [], 0
        for start, end, (kind, value) in sorted(matches, key=lambda match: (match[0], -match[1])):
            if start >= done:
                numbers = self._placeholders[kind]
                number = numbers.setdefault(value, len(numbers) + 1)
                parts += [text[done:start], f"[{kind.name}_{number}]"]
                kinds.add(kind)
            done = max(done, end)
        return "".join([*parts, text[done:]])

    def _words_in(self, text: str) -> Iterator[tuple[int, int, Value]]:
        for last, (length, value) in self._words.iter(_lowercase(text)) if self._words else ():
            start, end = last + 1 - length, last + 1
            if value.kind != Kind.NAME or _is_name_at(text, start, end):
                yield start, end, value

    def _numbers_in(self, text: str) -> Iterator[tuple[int, int, Value]]:
        """A number is found however its digits are grouped, but not within a longer group."""
        for number in _GROUPED_NUMBER.finditer(text) if self._numbers else ():
            places = [place for place in range(*number.span()) if text[place].isdigit()]
            for last, (length, value) in self._numbers.iter(digits_of(number[0])):
                start, end = places[last + 1 - length], places[last] + 1
                before = text[start - 1 : start]
                if not (before.isdigit() or text[end : end + 1].isdigit()):
                    is_opened = before == "+" or (before == "(" and ")" in text[start:end])
                    yield start - 1 if is_opened else start, end, value


class PrivacyScreen:
    """Records where an upload holds private values, and replaces them if `redact` is set."""

    def __init__(self, *, redact: bool) -> None:
        self.findings: list[Finding] = []
        self._redact = redact
        self._values: dict[Value, None] = {}
        self._rows: Counter[tuple[str, str]] = Counter()
        self._private_ids: dict[str, str] = {}

    def rows(self, episode: Episode, rows: Iterable[NamedRow], split: str) -> Iterator[NamedRow]:
        """Screen an episode's rows, in the order in which they are written."""
        rows = list(rows)
        values = private_values([*_context(episode), *(row for _, row in rows)]) if rows else []
        self._values |= dict.fromkeys(values)
        redactor = Redactor(values) if values else None
        for dataset, row in rows:
            clean = self._cleaned(dataset, split, row, redactor) if redactor else row
            self._rows[dataset, split] += 1
            yield dataset, clean if self._redact else row

    def card(self, text: str, quoted: object) -> str:
        """Screen the card, also for the rows' values. `quoted` is what it shows, unescaped."""
        kinds: set[Kind] = set()
        # Among a whole run's names, one is bound to be a word of the card's own.
        of_rows = (value for value in self._values if value.kind != Kind.NAME)
        clean: str = Redactor([*private_values([quoted, text]), *of_rows]).redacted(text, kinds)
        self.findings += map(Finding, sorted(kinds))
        return clean if self._redact else text

    def _cleaned(self, dataset: str, split: str, row: Row, redactor: Redactor) -> Row:
        kinds: dict[str, set[Kind]] = {column: set() for column in row}
        clean = {column: redactor.redacted(cell, kinds[column]) for column, cell in row.items()}
        if kinds["task_id"]:
            # Placeholders are numbered within an episode, and would give many tasks one id.
            ids = self._private_ids
            clean["task_id"] = ids.setdefault(row["task_id"], f"redacted-{len(ids) + 1}")
        self.findings += [
            Finding(kind, dataset, split, self._rows[dataset, split], column, clean["task_id"])
            for column in row
            for kind in sorted(kinds[column])
        ]
        return clean


def private_values(data: object) -> list[Value]:
    """The private values in a text, or in any nesting of lists and mappings."""
    texts = dict.fromkeys(_texts(data))
    return list(dict.fromkeys(value for text in texts for value in find(text)))


def described(findings: Sequence[Finding]) -> Iterator[str]:
    """Sentences for each kind, with its first rows, columns and tasks, but never a value."""
    for kind in Kind:
        what = kind[0].upper() + kind[1:]
        if cells := [finding for finding in findings if finding.kind == kind and finding.dataset]:
            rows = dict.fromkeys(f"{cell.dataset}/{cell.split} {cell.row}" for cell in cells)
            tasks = dict.fromkeys(cell.task_id for cell in cells)
            yield (
                f"{what} in {len(rows):,} row(s) ({_first(rows)}), "
                f"column(s) {_first(dict.fromkeys(cell.column for cell in cells))}, "
                f"of {len(tasks):,} task(s) ({_first(tasks)})."
            )
        if Finding(kind) in findings:
            yield f"{what} on the card."


def _first(items: Iterable[object]) -> str:
    names = [str(item) for item in items]
    return ", ".join(names if len(names) <= _LISTED else [*names[:_LISTED], "..."])


def _context(episode: Episode) -> Iterator[object]:
    """What may show that a value is private, whether or not it is uploaded itself."""
    yield episode.task, episode.system, [fact.text for fact in episode.task_facts or ()]
    for turn in episode.turns:
        yield turn.prompt
        exchanges = [*pairwise(map(text_of, turn.prompt))]
        exchanges += [(c.question, reply.text) for c in turn.candidates for reply in c.replies]
        for question, reply in exchanges:
            yield reply, list(labelled_by(question, reply))


def _texts(data: object, label: str = "") -> Iterator[str]:
    """Each text, after the name of its column or key, which may say what the text is."""
    if isinstance(data, dict):
        for key, inner in data.items():
            yield key
            yield from _texts(inner, "" if key == "content" else f"{key}: ")
    elif isinstance(data, list | tuple):
        for inner in data:
            yield from _texts(inner, label)
    elif text := _as_text(data):
        yield label + text


def _as_text(data: object) -> str | None:
    if isinstance(data, int | float):
        return str(int(data)) if abs(data) >= _LEAST_NUMBER and data % 1 == 0 else None
    return data if isinstance(data, str) else None


def _lowercase(text: str) -> str:
    """Of the same length as the text. `lower` alone makes two characters of İ."""
    return text.replace("İ", "i").lower()


def _is_name_at(text: str, start: int, end: int) -> bool:
    """Whether whole words stand here, and a single one has a capital: "Will", but not "will"."""
    in_json_after_break = text[max(0, start - 2) : start] in (r"\n", r"\t")
    starts_word = in_json_after_break or not text[start - 1 : start].isalpha()
    is_whole = starts_word and not text[end : end + 1].isalpha()
    return is_whole and (text[start].isupper() or " " in text[start:end])
