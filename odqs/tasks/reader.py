"""Turn one row into a task: its kind's fields, the columns that all kinds share, and its identity.

A task's hash comes from the source's cells, not from what a kind makes of them, so a reader can
be mended without changing it. Its family, which decides its split, comes from its request.
"""

import hashlib
import json
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple, Protocol

from odqs.core.errors import InputError
from odqs.core.messages import text_of
from odqs.core.records import Message
from odqs.core.task import Task
from odqs.recipe import Recipe
from odqs.tasks.cells import (
    Cells,
    Row,
    RowError,
    as_json,
    canonical,
    facts_of,
    is_empty,
    text_in,
    truth_of,
    unpacked,
)
from odqs.tasks.chats import LOG_KEYS, conversation_in, holds_messages, messages_in, text_said
from odqs.tasks.columns import Column, ColumnMapper, Layout, layout_of
from odqs.tasks.formats import quoted

MAX_TASK_CHARS = 250_000

# The columns of every kind that has no column of the same name itself.
_SHARED = (
    Column("facts", required=False, may_be_empty=True, several=True),
    Column("needed", required=False, may_be_empty=True, several=True),
    Column("complete", required=False),
    Column("system", ("system_prompt",), required=False),
    Column("family", required=False),
    Column("logged_reply", required=False),
    Column("tools", required=False),
    Column("id", ("task_id", "unique_id"), required=False),
)
# These stay out of a task's hash. What `needed` and `complete` say is hashed in one spelling.
_LABELS = {"id", "family", "logged_reply", "needed", "complete", "tools"}
_ROWS_PEEKED = 1_000
# What DAPO, verl and Qwen put around a problem. It would contradict the recipe's instructions.
_HOW_TO_ANSWER = (
    "Solve the following math problem step by step. The last line of your response should be of "
    "the form Answer: $Answer (without quotes) where $Answer is the answer to the problem.",
    'Remember to put your answer on its own line after "Answer:".',
    'Let\'s think step by step and output the final answer after "####".',
    "Let's think step by step and output the final answer within \\boxed{}.",
    "Please reason step by step, and put your final answer within \\boxed{}.",
)


class TaskKind(Protocol):
    """The part of an `Environment` that reads tasks."""

    @property
    def recipe(self) -> Recipe: ...
    @property
    def columns(self) -> tuple[Column, ...]: ...
    @property
    def layouts(self) -> tuple[Layout, ...]: ...
    def rows(self) -> Iterable[Row]: ...
    def read_task(self, row: Cells, task: Task) -> Task: ...
    def forms(self, fields: dict[str, str]) -> Mapping[str, dict[str, str]]: ...


class Identity(NamedTuple):
    """How a stored run or an adapter knows a task. `id` serves if the row has none of its own.

    `forms` are the stored tasks that stand for a row which the kind now reads as other forms.
    """

    id: str
    hash: str
    family: str
    forms: tuple[Task, ...] = ()


class TaskReader:
    """Reads rows for a kind of task. `known` gives tasks another identity, by their own hash."""

    def __init__(self, kind: TaskKind, known: Mapping[str, Identity] = {}) -> None:
        self.kind, self.known, self._settings = kind, known, kind.recipe.tasks
        own = {name for column in kind.columns for name in (column.name, *column.aliases)}
        self._shared = [column.name for column in _SHARED if column.name not in own]
        self.takes_logs = "logged_reply" in self._shared
        shared = (column for column in _SHARED if column.name in self._shared)
        self.mapper = ColumnMapper((*kind.columns, *shared), self._settings.columns)
        kept = (Column(name, required=False) for name in self._settings.keep)
        self.kept = ColumnMapper(kept, self._settings.columns)
        # A user's own kind gets its cells as they are, and one with `messages` reads whole chats.
        self._is_built_in = ":" not in self._settings.kind
        self._unwraps_chats = self._is_built_in and "messages" not in own
        self._reads_chats = self._is_built_in and "messages" in own

    def check_renamed(self, others: Collection[str] = ()) -> None:
        """Refuse a key of `tasks.columns` that is no column of the tasks, nor one of `others`."""
        names = [column.name for column in self.mapper.columns]
        for name in self._settings.columns:
            if name not in (*names, *self.kept.renamed, *others):
                raise InputError(
                    f"tasks.columns.{name}: these tasks have no such column. The key is one of "
                    f"{quoted(names)}, and the value is the file's name for it."
                )

    def lists_facts(self) -> bool:
        """Whether one of the source's first rows has a `facts` column, or a layout's facts."""
        with suppress(InputError, RowError):  # Reading the tasks will report it.
            for row in islice(self.kind.rows(), _ROWS_PEEKED):
                values = row.values if isinstance(row, Row) else {}
                layout = self.layout(values)
                if "facts" in self.mapper.headers(values) or (layout and layout.facts):
                    return "facts" in self._shared
        return False

    def layout(self, row: Cells) -> Layout | None:
        layout = layout_of(row, self.kind.layouts)
        return None if layout and layout.is_overruled(row, self._settings.columns) else layout

    def laid_out(self, row: Cells) -> Cells:
        """The row with the cells that a public set's adapter, or a logged call, gives it."""
        if layout := self.layout(row):
            return layout.applied(row)
        return self._with_conversation(row) if self._reads_chats else row

    def ignored_tools(self, row: Cells) -> str | None:
        """The header of the row's tools, if neither the kind nor `tasks.keep` reads them."""
        header = self.mapper.headers(row).get("tools") if "tools" in self._shared else None
        if header is None or header in self.kept.headers(row).values():
            return None
        return None if is_empty(unpacked(row.get(header))) else header

    def read(self, source: Cells) -> Task:
        """The task of a source's row, or `RowError`."""
        row = self.laid_out(source)
        cells = self.mapper.pick(row)
        if "tools" in self._shared:  # Loading the tasks refuses them.
            cells.pop("tools", None)
        if self._is_built_in and (system := text_said(cells.pop("system", ""), "system")):
            cells["system"] = system
        # A blank cell is a user who knows nothing more, and no column is a task without facts.
        if "facts" in self._shared and "facts" not in cells and "facts" in self.mapper.cells(row):
            cells["facts"] = []
        # The cells are checked too, so that the kind never parses a huge value.
        _check_size(cells.values())
        task = replace(self.task_of(cells), kept=self._kept_cells(row))
        _check_size(task.fields.values())
        _check_size(task.kept.values())
        if not isinstance(own_id := cells.get("id", ""), str):
            raise RowError("the id is a list or a mapping. Make it text or a number.")
        try:
            json.dumps([own_id, task], ensure_ascii=False, default=vars).encode()
        except UnicodeEncodeError as error:
            raise RowError(
                f"{error.object[error.start]!a} is half of a character, as left by text that was "
                "cut short. Remove it."
            ) from None
        task_hash = digest(self._hashed_cells(source, cells, task))
        family = task.fields.get("family") or text_in(cells, "family") or self._family(cells)
        return replace(task, id=own_id.strip() or task_hash, hash=task_hash, family=family)

    def task_of(self, cells: Cells) -> Task:
        """The task that these cells give, keyed by column. It has no id, hash or family yet."""
        shared = {name: cells[name] for name in self._shared if name in cells}
        own = {name: cell for name, cell in cells.items() if name not in shared}
        system, complete, facts = text_in(shared, "system"), None, None
        if self._unwraps_chats and holds_messages(own.get("question", "")):
            said, own["question"] = _request_in(own["question"])
            system = f"{system}\n\n{said}".strip()
        if "complete" in own or ("complete" in shared and "facts" in shared):
            complete = truth_of(cells["complete"])
            if complete is None and "complete" in shared:
                raise RowError(f'"complete" is "{cells["complete"]!s:.40}". Write true or false')
        if "facts" in shared:
            facts = facts_of(shared, own.pop("notes", []), complete)
        # Graders and leak guards know what the user knows as `notes`.
        notes = {} if facts is None else {"notes": "\n".join(fact.text for fact in facts)}
        if facts and any(column.name == "notes" for column in self.kind.columns):
            own |= notes
        reads_logs = self.takes_logs and self._settings.reads_logs
        logged = text_said(cells.get("logged_reply", ""), "assistant") if reads_logs else ""
        task = Task("", "", {}, logged, facts=facts, complete=complete, system=system)
        task = self.kind.read_task(own, task)
        if logged and task.logged_reply not in ("", logged):
            raise RowError(
                'the conversation ends with one reply, and "logged_reply" holds another. Keep one.'
            )
        logged = (logged or task.logged_reply) if reads_logs else ""
        return replace(task, fields={**notes, **task.fields}, logged_reply=logged)

    def forms(self, task: Task) -> list[Task]:
        """The tasks to play for a row's task. A form keeps the facts if it keeps the notes."""
        if (known := self.known.get(task.hash)) and known.forms:
            return list(known.forms)
        forms = []
        for name, fields in self.kind.forms(dict(task.fields)).items():
            form = task
            if name:
                facts = task.facts if task.facts and "notes" in fields else None
                form = replace(task, id=f"{task.id}/{name}", hash=digest([task.hash, name]))
                # The logged reply was not said to this form.
                form = replace(form, fields=fields, facts=facts, complete=None, logged_reply="")
            if known := self.known.get(form.hash):
                form_id = known.id if task.id == task.hash else form.id
                form = replace(form, id=form_id, hash=known.hash, family=known.family)
            forms.append(form)
        return forms

    def _with_conversation(self, row: Cells) -> Cells:
        """Gather a logged call, whose request, response and tools lie apart or inside one cell."""
        headers = self.mapper.headers(row)
        header = headers.get("messages") or headers.get("question")
        # A cell that another column is read from is no part of the log.
        others = {path.partition(".")[0] for path in headers.values() if path != header}
        log = {name: cell for name, cell in row.items() if name not in others}
        if header is None:
            header = "messages"
            if not any(holds_messages(row[key]) for key in LOG_KEYS if not is_empty(row.get(key))):
                return row
        elif is_empty(row.get(header)) or not holds_messages(row[header]):
            return row
        elif header not in LOG_KEYS:
            if isinstance(unpacked(row[header]), list):
                return row
            log = {"messages": row[header]}
        messages, tools = conversation_in(log)
        return {**row, header: messages, **({"tools": tools} if tools else {})}

    def _kept_cells(self, row: Cells) -> dict[str, str]:
        kept = {}
        for name, cell in self.kept.cells(row).items():
            try:
                kept[name] = as_json(cell)
            except RowError as error:
                raise RowError(f'"{self.kept.headers(row)[name]}" {error}') from None
        return kept

    def _hashed_cells(self, source: Cells, cells: Cells, task: Task) -> dict[str, Any]:
        """The source's cells that are read, without those that only label the task."""
        hashed = dict(cells)
        if layout := self.layout(source):
            spelt = layout.spellings(source).items()
            hashed = self.mapper.cells(source) | {f"set.{name}": source[own] for name, own in spelt}
        for name in _LABELS.intersection(self._shared):
            hashed.pop(name, None)
        if chat := self._chat(cells):
            hashed.pop("messages", None)
            hashed["question"] = list(map(text_of, chat))
        # A cell only names a database, whose content is a part of the task.
        hashed["database_hash"] = task.fields.get("database_hash")
        hashed["distractors"] = [i for i, fact in enumerate(task.facts or ()) if not fact.needed]
        return {name: canonical(cell) for name, cell in hashed.items() if not is_empty(cell)}

    def _family(self, cells: Cells) -> str:
        """The hash of the request, or "" for a kind whose rows have none, such as a game."""
        request = cells.get("question", "")
        if chat := self._chat(cells):
            said = [message["content"] for message in chat if message["role"] == "user"]
            request = _request_in(request)[1] if self._unwraps_chats else said
        return request_family(str(canonical(request))) if request else ""

    def _chat(self, cells: Cells) -> list[Message]:
        """The messages up to the request, if it came as a chat. A closing reply is left out."""
        question, chat = cells.get("question", ""), list[Message]()
        if not (self._is_built_in and ("messages" in cells or holds_messages(question))):
            return []
        if not holds_messages(question):
            question = [{"role": "user", "content": question}] if question else []
        for messages in map(messages_in, (cells.get("messages", []), question)):
            if messages and messages[-1]["role"] == "assistant":
                messages.pop()
            # Some data sets hold the request twice: alone, and as the conversation's end.
            if chat[-len(messages) :] != messages:
                chat += messages
        return chat


def digest(value: object) -> str:
    """The hash of a value's JSON. Runs store it and split on it, so it must never change."""
    text = json.dumps(value, sort_keys=True, separators=(",", ":"), default=vars)
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def request_family(request: str) -> str:
    """The family of the tasks with this request, whatever its case and spacing."""
    return digest(request.casefold().split())


def _request_in(cell: object) -> tuple[str, str]:
    """The system message and the request of a chat with one turn. Its answer is left out."""
    messages = messages_in(cell)
    roles = [message["role"] for message in messages if message["role"] != "system"]
    if roles not in (["user"], ["user", "assistant"]):
        raise RowError(
            "the question is a chat, but not one message from the user. Name that message by its "
            "path, as in prompt.0.content, or set tasks.kind to text."
        )
    system, request = (
        "\n\n".join(message["content"] for message in messages if message["role"] == role)
        for role in ("system", "user")
    )
    for sentence in _HOW_TO_ANSWER:
        system, request = system.replace(sentence, ""), request.replace(sentence, "")
    if not request.strip():
        raise RowError("the question only says how to answer. Fill it in or remove the row.")
    return system.strip(), request.strip()


def _check_size(values: Iterable[object]) -> None:
    if (size := sum(len(str(value)) for value in values)) > MAX_TASK_CHARS:
        raise RowError(
            f"the task has {size:,} characters, and the limit is {MAX_TASK_CHARS:,}. "
            "Shorten it or remove the row."
        )
