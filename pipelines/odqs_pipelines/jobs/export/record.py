"""summary.json as the record of an export, so that later jobs keep to its rules."""

from typing import Any, Literal, TypeAlias

from pydantic import Field, ValidationError

from odqs.core.errors import InputError
from odqs.recipe import Recipe
from odqs.storage.folder import Folder
from odqs.storage.run import read_recipe
from odqs_pipelines.results.summary import Summary

SUMMARY_FILE = "summary.json"

Format: TypeAlias = Literal["parquet", "jsonl"]


class Exported(Summary):
    """The counts, with what it takes besides `pair_rules` to derive the same files again.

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
