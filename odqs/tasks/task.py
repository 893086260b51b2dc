"""A task, and how an environment describes the rows that it reads."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol


@dataclass(frozen=True)
class Task:
    """A task. `fields` is what the environment read from the row, and `hash` is their hash.

    `id` is the row's own id, else the hash. `logged_reply` is what an assistant once said to it,
    and `kept` has the JSON of its cells in `tasks.keep`. Neither is in the hash.
    """

    id: str
    hash: str
    fields: Mapping[str, str]
    logged_reply: str = ""
    kept: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Column:
    """A column that an environment reads, and the other names that it goes by, best first.

    An empty list counts as no value, unless `may_be_empty`. Where `tasks.columns` names several
    columns for it, they come as one text or, if `several`, as a list.
    """

    name: str
    aliases: tuple[str, ...] = ()
    required: bool = True
    may_be_empty: bool = False
    several: bool = False


# What only the teacher knows.
NOTES = Column(
    "notes",
    ("teacher_notes", "teachers_notes", "teacher_note", "tutor_notes", "private_notes", "note"),
    required=False,
)
LOGGED_REPLY = Column("logged_reply", required=False)


class RowError(Exception):
    """A row cannot become a task. The reader adds the file and the line to the message."""


class NotATask(RowError):
    """A row is sound, but no task of this kind. Any share of such rows may be skipped."""


class SignOfMisreading(RowError):
    """A fault which suggests that the rows without it are misread, so that few may be skipped."""


class RowReader(Protocol):
    @property
    def columns(self) -> tuple[Column, ...]: ...

    @property
    def keep(self) -> tuple[str, ...]:
        """The columns to carry beside the fields."""

    def read(self, row: Mapping[str, Any]) -> dict[str, str]:
        """Turn a row into a task's fields, or raise `RowError`.

        The row is keyed by `Column.name`, and lacks the optional columns that are absent or
        empty. Scalars come as text; lists and mappings come as they are.
        """

    def logged_reply(self, row: Mapping[str, Any]) -> str:
        """The reply that the same row has logged, or ""."""

    def forms(self, fields: dict[str, str]) -> Mapping[str, dict[str, str]]:
        """The tasks that a row's fields give, by the ending of their ids: "" for the row's own."""


def text_in(row: Mapping[str, Any], column: str) -> str:
    """A cell that must be text, or "" if the row lacks it."""
    if not isinstance(value := row.get(column, ""), str):
        raise RowError(f'"{column}" holds a {type(value).__name__}. Make it text')
    return value.strip()
