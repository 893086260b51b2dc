"""What the scan for private data found, in words that never repeat it."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum

from rich.prompt import Confirm

from odqs_pipelines.terminal import console, printable

_LISTED = 5


class Kind(StrEnum):
    EMAIL = "e-mail address"
    PHONE = "phone number"
    CARD = "card number"
    ACCOUNT = "account number"
    SECRET = "secret"


@dataclass(frozen=True, slots=True)
class Finding:
    """A cell that holds a private value. `row` counts from 0 within the dataset's split.

    On the card there is only the `kind`. A `task_id` that is itself private is replaced.
    """

    kind: Kind
    dataset: str | None = None
    split: str | None = None
    row: int | None = None
    column: str | None = None
    task_id: str | None = None


def described(findings: Sequence[Finding]) -> Iterator[str]:
    """A sentence for each kind, with its count and its first rows, columns and tasks."""
    for kind in Kind:
        own = [finding for finding in findings if finding.kind == kind]
        cells = [finding for finding in own if finding.dataset]
        rows: dict[str, dict[int | None, None]] = {}
        for cell in cells:
            rows.setdefault(f"{cell.dataset}/{cell.split}", {})[cell.row] = None
        places = ["on the card"] * (len(cells) < len(own))
        if cells:
            tasks = {cell.task_id: None for cell in cells}
            listed = "; ".join(f"{name} {_first(numbers)}" for name, numbers in rows.items())
            places.append(
                f"in {sum(map(len, rows.values())):,} row(s) ({listed}), "
                f"column(s) {_first({cell.column: None for cell in cells})}, "
                f"of {len(tasks):,} task(s) ({_first(tasks)})"
            )
        if places:
            yield f"{kind.capitalize()} {' and '.join(places)}."


def declined(findings: Sequence[Finding]) -> bool:
    """Ask whether to upload the findings. With no terminal there is nobody to decline."""
    if not all(stream and stream.isatty() for stream in (sys.stdin, sys.stderr)):
        return False
    for sentence in described(findings):
        console.print(printable(sentence), style="yellow")
    try:
        return not Confirm.ask("This may be private. Upload it?", console=console, default=False)
    except EOFError:
        return True


def _first(items: Iterable[object]) -> str:
    names = [str(item) for item in items]
    return ", ".join(names[:_LISTED]) + ", ..." * (len(names) > _LISTED)
