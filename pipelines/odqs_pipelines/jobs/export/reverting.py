"""An export's options hold for that export only, so the next one says which it has dropped."""

from collections.abc import Collection, Iterator
from typing import Any

from odqs.core.errors import InputError
from odqs.recipe import Recipe
from odqs.storage.folder import Folder
from odqs.storage.run import read_recipe
from odqs_pipelines.jobs.export.record import last_export


def overrides_of(folder: Folder, recipe: Recipe) -> dict[str, Any]:
    """The rules in which `recipe` differs from the run's own, by dotted key."""
    own = _rules(read_recipe(folder))
    return {key: value for key, value in _rules(recipe).items() if value != own[key]}


def reverted(folder: Folder, recipe: Recipe, given: Collection[str]) -> Iterator[str]:
    """A key that is `given` now was changed on purpose."""
    try:
        last = last_export(folder)
    except InputError:
        return
    now = _rules(recipe)
    lost = [
        f"{key} (was {value!r:.120})"
        for key, value in (last.overrides if last else {}).items()
        if value != now.get(key) and key not in given
    ]
    if lost:
        yield (
            f"The last export's rules no longer hold, and the recipe's do: {', '.join(lost)}. "
            "To keep them, export with --set again, or put them in the recipe."
        )


def _rules(recipe: Recipe) -> dict[str, Any]:
    # Tasks that come back have a warning of their own.
    pairs = recipe.pairs.model_dump(mode="json", exclude={"exclude_tasks"})
    return {f"pairs.{key}": value for key, value in pairs.items()} | {"splits": recipe.splits}
