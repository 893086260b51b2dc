"""Where a run's episodes came from: its own recipe, or each of the runs merged into it."""

from collections.abc import Sequence

from pydantic import BaseModel, TypeAdapter, ValidationError

from odqs.core.errors import InputError
from odqs.recipe import Recipe
from odqs.recipe.keys import Tasks
from odqs.storage.folder import Folder
from odqs.storage.run import MERGE_FILE


class Origin(BaseModel, frozen=True):
    """The parts of a recipe in which merged runs may differ."""

    seed: int
    tasks: Tasks
    adapter_hash: str | None = None


_ORIGINS = TypeAdapter(list[Origin])


def is_merged(folder: Folder) -> bool:
    return folder.exists(MERGE_FILE)


def read_origins(folder: Folder, recipe: Recipe) -> list[Origin]:
    if (content := folder.read(MERGE_FILE)) is None:
        return [
            Origin(seed=recipe.seed, tasks=recipe.tasks, adapter_hash=recipe.student.adapter_hash)
        ]
    try:
        return _ORIGINS.validate_json(content)
    except ValidationError:
        raise InputError(f"{folder}/{MERGE_FILE} is damaged. Merge the runs again.") from None


def write_origins(folder: Folder, origins: Sequence[Origin]) -> None:
    folder.write(MERGE_FILE, _ORIGINS.dump_json(list(origins), indent=2))
