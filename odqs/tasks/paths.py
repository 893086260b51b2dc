"""Cells by the names in `tasks.columns`: a header, a dotted path, or several joined by " + "."""

from collections.abc import Collection, Mapping
from typing import Any

from odqs.tasks.cells import is_empty, plain
from odqs.tasks.literals import unpacked
from odqs.tasks.task import RowError

PLUS = " + "


def parts_of(name: str, headers: Collection[str]) -> list[str]:
    """The paths in a name. A header that is spelt just so is never taken apart."""
    return [name] if name in headers else name.split(PLUS)


def root_of(path: str, headers: Collection[str]) -> str:
    """The header that a path starts from."""
    return path if path in headers else path.partition(".")[0]


def cell_at(values: Mapping[str, Any], path: str) -> Any:
    """The cell at a path, or `KeyError`. A number picks from a list, which may be saved as text."""
    if path in values:
        return values[path]
    cell: Any = values
    for step in path.split("."):
        cell = unpacked(cell)
        if isinstance(cell, Mapping):
            cell = cell[step]
        elif isinstance(cell, list) and step in map(str, range(-len(cell), len(cell))):
            cell = cell[int(step)]
        else:
            raise KeyError(path)
    return cell


def cells_at(values: Mapping[str, Any], name: str) -> dict[str, Any]:
    """The cells of a name that the row has, by their paths."""
    cells = {}
    for path in parts_of(name, values):
        try:
            cells[path] = cell_at(values, path)
        except KeyError:
            continue
    return cells


def joined(cells: Collection[Any]) -> str:
    """Several cells as one text: sentences run on, and anything else is a paragraph."""
    text = ""
    for cell in (plain(cell) for cell in cells if not is_empty(cell)):
        if not isinstance(cell, str):
            raise RowError("has a part that is a list or a mapping. Name a text inside it.")
        runs_on = text.endswith((".", "?", "!", ",")) and "\n" not in text + cell.strip()
        text += f" {cell.strip()}" if runs_on else "\n\n" * bool(text) + cell.strip("\n").rstrip()
    return text
