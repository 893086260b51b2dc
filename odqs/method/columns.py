"""The columns that tasks of any kind may have, beside the kind's own."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

from odqs.core.errors import InputError
from odqs.core.log import log
from odqs.method.environment import Environment
from odqs.method.facts import COMPLETE, FACTS, NEEDED, SYSTEM, TOPICS, facts_in
from odqs.recipe.keys import RECALL
from odqs.tasks import Column, Row, RowError, text_in
from odqs.tasks.cells import is_empty
from odqs.tasks.chats import holds_messages, request_in
from odqs.tasks.columns import match_columns
from odqs.tasks.layouts import laid_out, layout_of
from odqs.tasks.literals import truth_of, unpacked
from odqs.tasks.paths import cells_at
from odqs.tasks.skipping import SkippedRows
from odqs.tasks.task import LOGGED_REPLY

MAX_FACTS = 50
_FACTS = Column("facts", required=False, may_be_empty=True, several=True)
_SYSTEM = Column("system", ("system_prompt",), required=False)
# These mean something only beside facts.
_WITH_FACTS = (Column("complete", required=False), Column("family", required=False))
# Only the measure that uses it reads it, since a task's fields are a part of its hash.
_NEEDED = Column("needed", required=False, may_be_empty=True, several=True)
_UNRELATED = ' or, if it means something else, set tasks.columns.facts to ""'
_ROWS_PEEKED = 1_000
_BULLET = re.compile(r"^(?:[-*•]|\d+[.)])\s+")


class TaskReader:
    """Reads rows for an environment: its own columns, and the shared ones if it has none such.

    Without `reply.matcher` it reads no facts or system message, like the runs before that key.
    """

    def __init__(self, environment: Environment) -> None:
        self._environment = environment
        own = {name for column in environment.columns for name in (column.name, *column.aliases)}
        self._possible = tuple(c for c in (_FACTS, _SYSTEM, *_WITH_FACTS) if c.name not in own)
        self._shared = self._possible if environment.recipe.reply.matcher else ()
        self._shared += (_NEEDED,) * (environment.recipe.score.measure == RECALL)
        self.takes_logs = LOGGED_REPLY.name not in own
        self.columns = (*environment.columns, *self._shared, *(LOGGED_REPLY,) * self.takes_logs)
        self.keep = environment.recipe.tasks.keep or ()
        # A user's own kind gets its cells as they are, and one with `messages` reads whole chats.
        self._unwraps_chats = ":" not in environment.recipe.tasks.kind and "messages" not in own

    def lists_facts(self) -> bool:
        """Whether one of the source's first rows has a `facts` column, or a layout's facts."""
        with suppress(InputError):  # Reading the tasks will report it.
            rows = islice(self._environment.rows(), _ROWS_PEEKED)
            layouts, renamed = self._environment.layouts, self._environment.recipe.tasks.columns
            return any(
                "facts" in self._headers(row)
                or ((layout := layout_of(row, layouts, renamed)) and layout.facts)
                for row in rows
                if isinstance(row, Row)
            )
        return False

    def rows(self, rows: Iterable[Row], skipped: SkippedRows | None = None) -> Iterator[Row]:
        """The rows, with a blank `facts` cell as an empty list. Warns of what is not read.

        `skipped` gets those that a layout gives no task for.
        """
        unread = {"facts", "system"} if not self._shared else set()
        layouts = [one for one in self._environment.layouts if self._shared or not one.facts]
        renamed = self._environment.recipe.tasks.columns
        rows = laid_out(rows, layouts, renamed, skipped or SkippedRows(1))
        for row in rows:
            headers = self._headers(row)
            for name in sorted(unread & headers.keys()):
                unread.remove(name)
                log.warning(
                    f'{row.place}: the column "{headers[name]}" is not read, since this run has '
                    "no reply.matcher. In a new run, set that to teacher or none."
                )
            if self._shared and "facts" in headers and _is_blank(row, headers["facts"]):
                row = Row(row.place, {**row.values, headers["facts"]: []})
            yield row

    def read(self, row: Mapping[str, Any]) -> dict[str, str]:
        shared = {column.name: row[column.name] for column in self._shared if column.name in row}
        own = {name: cell for name, cell in row.items() if name not in shared}
        if self.takes_logs:
            own.pop(LOGGED_REPLY.name, None)
        system = {SYSTEM: text_in(shared, "system")} if "system" in shared else {}
        if self._unwraps_chats and holds_messages(own.get("question", "")):
            said, own["question"] = request_in(own["question"])
            system = {SYSTEM: f"{system.get(SYSTEM, '')}\n\n{said}".strip()} if said else system
        if "facts" not in shared:
            return self._environment.read(own) | system
        topics = _facts(shared["facts"])
        facts = list(topics)
        if any(column.name == "notes" for column in self.columns):
            # Graders and leak guards know what the user knows as `notes`.
            facts = list(dict.fromkeys([*facts, *_facts(own.pop("notes", []), "notes")]))
            own |= {"notes": "\n".join(facts)} if facts else {}
        if len(facts) > MAX_FACTS:
            raise RowError(f"there are {len(facts)} facts, and the limit is {MAX_FACTS}. Join some")
        fields = (
            self._environment.read_with_facts(own)
            | system
            | {FACTS: json.dumps(facts, ensure_ascii=False)}
        )
        fields.setdefault("notes", "\n".join(facts))
        if named := {text: topic for text, topic in topics.items() if topic}:
            fields[TOPICS] = json.dumps(named, ensure_ascii=False)
        if "complete" in shared:
            if (complete := truth_of(shared["complete"])) is None:
                raise RowError(f'"complete" is "{shared["complete"]!s:.40}". Write true or false')
            fields[COMPLETE] = json.dumps(complete)
        if "needed" in shared:
            fields[NEEDED] = json.dumps(_indices(shared["needed"], len(facts)))
        return fields | ({"family": text_in(shared, "family")} if "family" in shared else {})

    def logged_reply(self, row: Mapping[str, Any]) -> str:
        """From the column, or from the end of the kind's own conversation."""
        if not (self.takes_logs and self._environment.recipe.tasks.reads_logs):
            return ""
        cell, said = text_in(row, LOGGED_REPLY.name), self._environment.last_reply(row)
        if cell and said and cell != said:
            raise RowError(
                'the conversation ends with one reply, and "logged_reply" holds another. Keep one.'
            )
        return cell or said

    def forms(self, fields: dict[str, str]) -> Mapping[str, dict[str, str]]:
        """A form keeps the system message, and any facts if it keeps the notes."""
        forms = self._environment.forms(dict(fields))
        for form in forms.values():
            told = "notes" in form and fields.get(FACTS) != "[]"
            kept = (SYSTEM, "family", *(FACTS, TOPICS, NEEDED) * told)
            form |= {name: fields[name] for name in kept if name in fields}
        return forms

    def _headers(self, row: object) -> Mapping[str, str]:
        if not isinstance(row, Row):
            return {}
        names = {column.name for column in self._possible}
        renamed = self._environment.recipe.tasks.columns
        renames = tuple((name, header) for name, header in renamed.items() if name in names)
        with suppress(RowError):
            return match_columns(tuple(row.values), self._possible, renames)
        return {}


def _is_blank(row: Row, header: str) -> bool:
    """Whether the row has the column, but nothing in it."""
    cells = cells_at(row.values, header).values()
    return bool(cells) and all(map(is_empty, cells))


def _indices(cell: Any, facts: int) -> list[int]:
    listed = unpacked(cell)
    texts = map(str, listed) if isinstance(listed, list) else re.split(r"[\s,]+", str(listed))
    known = {text: index for index in range(facts) for text in (f"{index}", f"{index}.0")}
    try:
        return sorted({known[text] for text in texts if text})
    except KeyError as error:
        raise RowError(
            f'"needed" has {error!s:.40}. List places among the row\'s {facts} fact(s), from 0'
        ) from None


def _one_a_line(text: str) -> str:
    """Parts the items of "1. … 2. …", where they count up from 1."""
    number = 1
    while text.lstrip().startswith(("1. ", "1) ")) and (
        item := re.search(rf"(?<=[.!;]) +(?={(number := number + 1)}[.)] )", text)
    ):
        text = f"{text[: item.start()]}\n{text[item.end() :]}"
    return text


def _facts(cell: Any, column: str = "facts") -> dict[str, str]:
    """Each fact, with its topic or "".

    From a list, a list saved as text, a mapping, or text with a fact in each line.
    """
    if isinstance(listed := unpacked(cell), str):
        if re.match(r"""\s*\[\s*["'{“‘]""", listed):
            raise RowError(
                f'"{column}" is a list that cannot be read. Write it as ["a", "b"], with commas, '
                "which a NumPy array lacks until .tolist()"
            )
        listed = [_BULLET.sub("", line) for line in facts_in(_one_a_line(listed))]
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
                f'"{column}" is not a list of texts. Write it as ["a fact", "another"]'
                + _UNRELATED * (column == "facts")
            )
        if not is_empty(text):
            topics.setdefault(str(text).replace("\r\n", "\n").strip(), str(topic or "").strip())
    return topics
