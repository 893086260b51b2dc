"""`odqs export`: everything that is derived from episodes/, streamed, with no model loaded."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, get_args

from odqs.core.errors import InputError
from odqs.recipe import Recipe
from odqs.recipe.parsing import overridden
from odqs.storage.folder import Folder
from odqs.storage.lease import EXPORT, awaited
from odqs.storage.run import read_recipe
from odqs.storage.shards import EPISODES
from odqs_pipelines.inputs import Location, with_overrides
from odqs_pipelines.jobs.export.card import CARD_FILE, card
from odqs_pipelines.jobs.export.formats import Format, remove_stale_formats, write_format
from odqs_pipelines.jobs.export.json_cells import OBJECTS
from odqs_pipelines.jobs.export.origins import read_origins
from odqs_pipelines.jobs.export.record import (
    SUMMARY_FILE,
    last_export,
    overrides_of,
    recipe_as_exported,
    reverted,
)
from odqs_pipelines.jobs.export.row_filter import with_filter
from odqs_pipelines.jobs.export.rows import SCHEMAS
from odqs_pipelines.jobs.export.selection import Selection
from odqs_pipelines.jobs.export.streaming import stream
from odqs_pipelines.jobs.export.writer import DatasetWriter
from odqs_pipelines.results.summary import Summary

REPORT_FILE = "report.html"


def export(
    run: Location,
    *,
    overrides: Mapping[str, Any] | None = None,
    exclude_tasks: Iterable[str] = (),
    where: str | None = None,
    format: Format = "parquet",
) -> Summary:
    """Derive the datasets again. The options hold for this export only.

    `overrides` change the run's pair rules or splits, and `exclude_tasks` adds ids to those that
    the rules list. `where` is an expression that rows must meet. Any format but "parquet" is
    written beside the Parquet shards, in a folder of its name.
    """
    if format not in get_args(Format):
        known = ", ".join(get_args(Format))
        raise InputError(f'There is no format "{format}". Use one of {known}.')
    folder = Folder(run)
    recipe = with_rules(read_recipe(folder), overrides or {})
    ids = [exclude_tasks] if isinstance(exclude_tasks, str) else exclude_tasks
    listed = list(dict.fromkeys([*recipe.pairs.exclude_tasks, *ids]))
    recipe = with_filter(with_rules(recipe, {"pairs.exclude_tasks": listed}), where)
    tree = overridden({}, overrides or {})
    given = {*tree, *(f"pairs.{key}" for key in tree.get("pairs") or ())}
    given |= {"pairs.where"} if where else set()
    return derive(folder, recipe, format, given=given)


def report(run: Location) -> Summary:
    """Write report.html again, with all else that is derived, under the last export's rules."""
    return refresh(Folder(run))


def with_rules(recipe: Recipe, overrides: Mapping[str, Any]) -> Recipe:
    for key in overrides:
        if key.partition(".")[0] not in ("pairs", "splits"):
            hint = "Set pairs.k" if key == "score.k" else "For anything else, start a new run"
            raise InputError(f"{key}: export can change only pairs.* and splits. {hint}.")
    return with_overrides(recipe, overrides)


def refresh(folder: Folder) -> Summary:
    """Derive under the last export's rules, splits and format."""
    recipe, last = recipe_as_exported(folder), last_export(folder)
    return derive(folder, recipe, last.format if last else "parquet")


def derive(
    folder: Folder, recipe: Recipe, format: Format = "parquet", *, given: Collection[str] = ()
) -> Summary:
    """Write the datasets, report, summary and card. A job may be playing meanwhile.

    Until the card is replaced, the last export stays whole. `given` are the rules just set.
    """
    with awaited(folder, EXPORT) as check_lease:
        # Every pass must see the same episodes.
        folder = folder.snapshot(EPISODES.name, ".parquet")
        selection = Selection.of(folder, recipe)
        if format == "llama-factory" and selection.schemas["dpo"].field("prompt").type == OBJECTS:
            raise InputError("--format llama-factory holds no tool calls. Use jsonl or openai.")
        with DatasetWriter(folder, selection.schemas) as writer:
            summary, measured = stream(selection, writer)
            shards = writer.finish()
        summary.format, summary.overrides = format, overrides_of(folder, recipe)
        dropped = list(reverted(folder, recipe, given))
        texts = {
            REPORT_FILE: measured.page(summary),
            SUMMARY_FILE: summary.model_dump_json(indent=2),
            CARD_FILE: card(recipe, read_origins(folder, recipe), summary, shards, folder),
        }
        copies = write_format(folder, shards, format)
        check_lease()
        for name, text in texts.items():
            folder.write(name, text.encode())
        folder.sweep(*SCHEMAS)
        writer.remove_stale()
        remove_stale_formats(folder, copies)
    # This is news of one command and no fact about the data, so no file holds it.
    summary.warnings += dropped
    return summary
