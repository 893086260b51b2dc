"""summary.json as the record of an export, so that later jobs keep to its rules."""

from collections.abc import Collection, Iterator
from typing import Any

from pydantic import Field, ValidationError

from odqs.core.errors import InputError
from odqs.recipe import Recipe
from odqs.storage.folder import Folder
from odqs.storage.run import read_recipe
from odqs_pipelines.jobs.export.formats import Format
from odqs_pipelines.results.summary import Summary

SUMMARY_FILE = "summary.json"


class Exported(Summary):
    """A summary, with the other settings that are needed to repeat its export.

    `overrides` are the rules in which the export differed from the run's recipe.
    """

    splits: dict[str, float] = Field(default_factory=dict)
    format: Format = "parquet"
    overrides: dict[str, Any] = Field(default_factory=dict)


def last_export(folder: Folder) -> Exported | None:
    if (content := folder.read(SUMMARY_FILE)) is None:
        return None
    try:
        return Exported.model_validate_json(content)
    except ValidationError:
        # Falling back on the recipe would quietly bring excluded tasks back.
        raise InputError(
            f"{folder}/{SUMMARY_FILE} is damaged, so the rules of the last export are unknown. "
            "Run `odqs export` again."
        ) from None


def recipe_as_exported(folder: Folder) -> Recipe:
    """The run's recipe, with the pair rules and splits of its last export if it has had one."""
    recipe = read_recipe(folder)
    if (last := last_export(folder)) is None:
        return recipe
    rules = {"pairs": last.pair_rules, "splits": last.splits or recipe.splits}
    return recipe.model_copy(update=rules)


def overrides_of(folder: Folder, recipe: Recipe) -> dict[str, Any]:
    """The rules in which `recipe` differs from the run's own, by dotted key."""
    own, now = _rules(read_recipe(folder)), _rules(recipe)
    return {key: now.get(key) for key in own | now if now.get(key) != own.get(key)}


def reverted(folder: Folder, recipe: Recipe, given: Collection[str]) -> Iterator[str]:
    """Warn of the last export's overrides that no longer apply, except those `given` now."""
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
