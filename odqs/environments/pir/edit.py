"""Editing tasks: a document, a request, and the document as it should become."""

import asyncio
import re
from collections.abc import Mapping
from difflib import SequenceMatcher
from typing import Any

from odqs.core.records import Dialogue, Exchange, Flag
from odqs.core.verdict import Verdict
from odqs.method.parts import Grader, Reader
from odqs.tasks import Column, RowError, Task, text_in

_WORD = re.compile(r"\w+|[^\w\s]")
_WRAPPED = re.compile(r".*<document>(.*?)(?:</document>|\Z)|\s*```\w*\n(.*)```\s*\Z", re.DOTALL)
# A text that comes this near to the reference gives it away.
_LEAKS_FROM = 0.9


def _read(row: Mapping[str, Any]) -> dict[str, str]:
    fields = {column: text_in(row, column).replace("\r\n", "\n") for column in row}
    if _WORD.findall(fields["document"]) == _WORD.findall(fields["reference"]):
        raise RowError(
            '"reference" has the same words as "document", so there is no edit to grade. '
            "Correct it or remove the row"
        )
    shown = f"{fields['question']}\n\n<document>\n{fields['document']}\n</document>"
    return fields | {"question": shown}


_COLUMNS = (
    Column("question", ("request", "instruction", "prompt")),
    Column("document", ("original", "source", "text")),
    Column("reference", ("edited", "target", "answer")),
    Column("notes", required=False),
)
EDIT_READER = Reader(_COLUMNS, _read)


class EditGrader(Grader):
    async def credit(self, task: Task, attempt: str) -> float:
        return await asyncio.to_thread(_progress, task.fields, attempt)

    async def verdict(self, task: Task, attempt: str) -> Verdict:
        grade = await self.credit(task, attempt)
        return Verdict(grade == 1, f"goes {grade:.0%} of the way to the reference")

    async def leaks(self, task: Task, dialogue: Dialogue, exchange: Exchange) -> Verdict:
        return await self._gives_away(task, exchange.reply)

    async def question_flag(self, task: Task, dialogue: Dialogue, question: str) -> Flag | None:
        return Flag.STATES_ANSWER if await self._gives_away(task, question) else None

    async def _gives_away(self, task: Task, text: str) -> Verdict:
        # Where the edit only cuts, the original holds the reference, and may still be quoted.
        said = _spaced(text).replace(_spaced(task.fields["document"]), " ")
        if (
            _spaced(task.fields["reference"]) in said
            or await self.credit(task, text) >= _LEAKS_FROM
        ):
            return Verdict(True, "holds the edited document")
        return Verdict(False, "does not hold the edited document")


def _progress(fields: Mapping[str, str], attempt: str) -> float:
    """Similarity to the reference, from 0 for the unedited document to 1.

    Most words need no change, so plain similarity would call a student that does nothing right.
    """
    wrapped = _WRAPPED.match(attempt)
    edited = (wrapped[1] or wrapped[2] or "") if wrapped else attempt
    before, after = (
        _similarity(text, fields["reference"]) for text in (fields["document"], edited)
    )
    return max(0.0, (after - before) / (1 - before))


def _similarity(text: str, reference: str) -> float:
    words = _WORD.findall(text), _WORD.findall(reference)
    return SequenceMatcher(None, *words, autojunk=False).ratio()


def _spaced(text: str) -> str:
    return f" {' '.join(_WORD.findall(text))} "
