"""Factual questions: a short answer, and the other names that it goes by."""

import re
import unicodedata
from collections.abc import Mapping
from typing import Any

from odqs.core.records import Dialogue, Exchange, Flag
from odqs.core.verdict import Verdict
from odqs.method.parts import Grader, Reader
from odqs.tasks import Column, RowError, Task, text_in

# Signs that change what is meant stay: -40, 3.5, C++.
_WORD = re.compile(r"(?:(?<!\w)-)?\d+(?:\.\d+)?|[^\W\d_]+[+#]*")
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}\b)")
_ACCENTS = re.compile("[\u0300-\u036f]")
_MARKED = re.compile(r"\banswer[*_ ]*(?::|is\b:?)[*_\s]*(.+)", re.IGNORECASE)


def _read(row: Mapping[str, Any]) -> dict[str, str]:
    answer, *aliases = *_names(row, "answer"), *_names(row, "aliases")
    fields = {column: text_in(row, column) for column in ("question", "notes") if column in row}
    return fields | {"answer": answer, "aliases": "\n".join(aliases)}


_COLUMNS = (
    Column("question", ("prompt",)),
    Column("answer", ("answers",)),
    Column("aliases", required=False),
    Column("notes", required=False),
)
TRIVIA_READER = Reader(_COLUMNS, _read)


class TriviaGrader(Grader):
    async def verdict(self, task: Task, attempt: str) -> Verdict:
        stated = (_MARKED.findall(attempt) or attempt.strip().splitlines() or [""])[-1].strip()
        if _normalised(stated) in _accepted(task):
            return Verdict(True, f"{stated[:60]!r} is the answer")
        return Verdict(False, f"{stated[:60]!r} is neither the answer nor an alias")

    async def leaks(self, task: Task, dialogue: Dialogue, exchange: Exchange) -> Verdict:
        return await self._names_answer(task, exchange.reply)

    async def question_flag(self, task: Task, dialogue: Dialogue, question: str) -> Flag | None:
        return Flag.STATES_ANSWER if await self._names_answer(task, question) else None

    async def _names_answer(self, task: Task, text: str) -> Verdict:
        said, given = _words(text), _words(task.fields["question"])
        # A name that the task itself offers may be mentioned, but not given as the answer.
        named = any(name in said and name not in given for name in _accepted(task))
        if named or await self.verdict(task, text):
            return Verdict(True, "names the answer")
        return Verdict(False, "does not name the answer")


def _names(row: Mapping[str, Any], column: str) -> list[str]:
    """A list, or text with | between its names."""
    value = row.get(column, [])
    names = value.split("|") if isinstance(value, str) else value
    if not isinstance(names, list) or not all(isinstance(n, str | int | float) for n in names):
        raise RowError(f'"{column}" must be text or a list of texts')
    kept = [" ".join(str(name).split()) for name in names if _words(str(name)).strip()]
    if column == "answer" and not kept:
        raise RowError('"answer" has no letter or digit to match. Correct it or remove the row')
    return kept


def _accepted(task: Task) -> set[str]:
    return set(map(_normalised, [task.fields["answer"], *task.fields["aliases"].splitlines()]))


def _normalised(name: str) -> str:
    return re.sub(r"^ (?:a|an|the)(?= \S)", "", _words(name))


def _words(text: str) -> str:
    """The normalised words, with a space at each end so that `in` finds only whole words."""
    plain = _ACCENTS.sub("", unicodedata.normalize("NFKD", text.replace("−", "-").casefold()))
    return f" {' '.join(_WORD.findall(_THOUSANDS.sub('', plain)))} "
