"""Rows from task folders, as HiL-Bench publishes them."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from odqs.core.files import read_text
from odqs.tasks import Row
from odqs.tasks.row import MAX_ROW_CHARS

_REGISTRY, _INSTRUCTION = "blocker_registry.json", "instruction.md"
# From here on, a published instruction describes a terminal that the student does not have.
_HARNESS = re.compile(r"^# Available Commands$.*", re.M | re.S)


def registries_in(source: str) -> list[Path]:
    """The registry files at any depth in a local folder."""
    return sorted(Path(source).rglob(_REGISTRY)) if os.path.isdir(source) else []


def folder_rows(source: str, registries: list[Path]) -> Iterator[Row]:
    root = Path(source)
    for registry in registries:
        folder = registry.parent
        instruction = folder / _INSTRUCTION
        if folder.parts[-2:] == ("shared", "ask-human-data"):
            # Of its three variants, `full_info` would give every resolution away.
            folder = folder.parents[1]
            instruction = folder / "ask_human" / _INSTRUCTION
        name = folder.relative_to(root).as_posix() if root in folder.parents else folder.name
        question = _HARNESS.sub("", _text(instruction))
        yield Row(str(folder), {"id": name, "question": question, "blockers": _text(registry)})


def _text(path: Path) -> str:
    advice = f"A task folder needs {_INSTRUCTION} and {_REGISTRY}."
    return read_text(path, max_bytes=MAX_ROW_CHARS, advice=advice)
