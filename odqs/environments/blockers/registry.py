"""A task's blockers, read from HiL-Bench's registry format."""

import json
from functools import lru_cache
from typing import Any, NamedTuple

from odqs.method.facts import Fact
from odqs.tasks import RowError, Task
from odqs.tasks.literals import unpacked

IRRELEVANT = "irrelevant question"
_FORM = 'a list of {"description": ..., "resolution": ...}, alone or under "blockers"'


class Blocker(NamedTuple):
    description: str
    resolution: str
    example_questions: tuple[str, ...]

    @property
    def fact(self) -> Fact:
        examples = (f"   It may be asked as: {text}" for text in self.example_questions)
        return Fact(self.resolution, "\n".join([self.description, *examples]))


def read_registry(registry: Any) -> str:
    """The registry as a task's field, or raise `RowError`. A CSV cell holds it as JSON."""
    if isinstance(registry := unpacked(registry), str):
        raise RowError(f"the blockers are not JSON. Write {_FORM}")
    entries = registry.get("blockers") if isinstance(registry, dict) else registry
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise RowError(f"the blockers must be {_FORM}")

    # A dialogue records only the replies, so each must tell which blocker it came from.
    blockers, replies = [], {IRRELEVANT}
    for number, entry in enumerate(entries, 1):
        blockers.append(blocker := _blocker(entry, number))
        if blocker.resolution in replies:
            raise RowError(
                f'blocker {number} has the same resolution as another, or is "{IRRELEVANT}". '
                "Reword it, or merge the two"
            )
        replies.add(blocker.resolution)
    return json.dumps([blocker._asdict() for blocker in blockers], ensure_ascii=False)


def blockers_of(task: Task) -> tuple[Blocker, ...]:
    return _parsed(task.fields["blockers"])


@lru_cache(maxsize=1024)
def _parsed(field: str) -> tuple[Blocker, ...]:
    return tuple(_blocker(entry, number) for number, entry in enumerate(json.loads(field), 1))


def _blocker(entry: dict[str, Any], number: int) -> Blocker:
    for key in ("description", "resolution"):
        if not (isinstance(entry.get(key), str) and entry[key].strip()):
            raise RowError(f'blocker {number} has no "{key}". Add one, as text')
    examples = entry.get("example_questions") or []
    examples = [examples] if isinstance(examples, str) else examples
    if not isinstance(examples, list) or not all(isinstance(text, str) for text in examples):
        raise RowError(f'the "example_questions" of blocker {number} must be a list of texts')
    return Blocker(
        entry["description"].strip(),
        entry["resolution"].strip(),
        tuple(filter(None, (text.strip().removeprefix("- ").strip() for text in examples))),
    )
