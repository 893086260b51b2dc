"""A task, the facts that its user knows, its split, and the verdict on an attempt at it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from odqs.core.seeds import stable_hash


@dataclass(frozen=True)
class Fact:
    """Something that the user knows and the request leaves out.

    `text` is the reply. The matcher is shown `topic` in its place, if there is one. A fact that
    is not `needed` is a distractor.
    """

    text: str
    topic: str = ""
    needed: bool = True


@dataclass(frozen=True)
class Task:
    """A task. `fields` holds the texts that its environment read from the row.

    `hash` identifies the source row, and `id` is the row's own id, or else the hash. The tasks of
    one `family` share a split. `facts` and `complete` are None if the row has no such column, and
    `system` is its system message. `logged_reply` is what an assistant once said to the request,
    and `kept` has the JSON of the row's cells in `tasks.keep`. When an attempt is graded, `told`
    has the indices of the facts that the dialogue has told.
    """

    id: str
    hash: str
    fields: Mapping[str, str]
    logged_reply: str = ""
    kept: Mapping[str, str] = field(default_factory=dict)
    facts: tuple[Fact, ...] | None = None
    complete: bool | None = None
    system: str = ""
    family: str = ""
    told: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        if not self.family:
            object.__setattr__(self, "family", self.hash)

    @property
    def needs_asking(self) -> bool:
        """Whether the user knows something that the task needs, as a fact or in the notes."""
        if self.facts is None:
            return bool(self.fields.get("notes")) and not self.complete
        return any(fact.needed for fact in self.facts)

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        """Restore a task from `dataclasses.asdict`, or from the JSON of that."""
        listed = values["facts"]
        facts = None if listed is None else tuple(Fact(**fact) for fact in listed)
        return replace(cls(**values), facts=facts, told=())


def split_of(family: str, splits: Mapping[str, float]) -> str:
    """A family's split. It depends on the family alone, so no seed, play or later run moves it."""
    point, names = stable_hash("split", family) / 2**31, sorted(splits)
    for name in names:
        if (point := point - splits[name]) < 0:
            return name
    return max(names, key=splits.__getitem__)


@dataclass(frozen=True)
class Verdict:
    """`holds` is True when the attempt is correct, or when the text leaks, and `reason` says why.

    It is None when the text is unread: there is no verdict, which must never count as False.
    `credit` is the partial credit of an attempt that is not correct, from 0 up to 1.
    """

    holds: bool | None
    reason: str
    credit: float = 0.0

    @classmethod
    def of_grade(cls, grade: float, reason: str) -> Self:
        """The verdict for a grade in [0, 1], of which only 1 is correct."""
        return cls(grade == 1, reason, grade)

    @property
    def grade(self) -> float | None:
        if self.holds is None:
            return None
        return 1.0 if self.holds else self.credit

    def __bool__(self) -> bool:
        return bool(self.holds)
