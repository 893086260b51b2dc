"""`odqs export`: everything that is derived from episodes/, streamed, with no model loaded."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from odqs.errors import InputError
from odqs.recipe import Recipe
from odqs.recipe.text import overridden, validated
from odqs.storage.folder import Folder
from odqs.storage.lease import leased
from odqs.storage.run import read_recipe, read_status
from odqs.storage.shards import EPISODES, FAILURES
from odqs_pipelines import advice
from odqs_pipelines.exporting.card import card
from odqs_pipelines.exporting.rows import SCHEMAS, Rows, split_of
from odqs_pipelines.exporting.writer import DatasetWriter
from odqs_pipelines.inputs import Location
from odqs_pipelines.summary import Summary, Tally


def export(run: Location, *, overrides: Mapping[str, Any] | None = None) -> Summary:
    """Derive the datasets again. `overrides` change the run's pair rules for this export only."""
    folder, overrides = Folder(run), overrides or {}
    for key in overrides:
        if key.partition(".")[0] not in ("pairs", "splits"):
            hint = "Set pairs.k" if key == "score.k" else "For anything else, start a new run"
            raise InputError(f"{key}: export can change only pairs.* and splits. {hint}.")
    recipe = validated(Recipe, overridden(read_recipe(folder).model_dump(), overrides), "--set")
    with leased(folder):
        return derive(folder, recipe)


def derive(folder: Folder, recipe: Recipe) -> Summary:
    """The caller holds the lease. Until the card is replaced, the last export stays whole."""
    tally = Tally(recipe.pairs)
    rows = Rows(recipe, tally.pairing)
    failures = {(f.task_id, f.play): f.error for f in FAILURES.read(folder)}
    with DatasetWriter(folder, SCHEMAS) as writer:
        for episode in EPISODES.read(folder):
            failures.pop((episode.task_id, episode.play), None)
            split = split_of(episode.task_hash, recipe.splits)
            for config, row in rows.of(episode, tally.add(episode)):
                writer.add(config, split, row)
        shards = writer.finish()

    status, summary = read_status(folder), tally.summary
    summary.failed, summary.why_failed = len(failures), Counter(failures.values())
    summary.pending = max(0, status.tasks - summary.done - summary.skipped - summary.failed)
    summary.tasks = summary.done + summary.skipped + summary.failed + summary.pending
    summary.complete = status.state == "finished" or not (summary.failed or summary.pending)
    summary.seconds, summary.usd, summary.rows = status.seconds, status.usd, writer.rows
    summary.projection = advice.projection(summary, recipe)
    summary.warnings = advice.warnings(summary, recipe)

    folder.write("summary.json", summary.model_dump_json(indent=2).encode())
    folder.write("README.md", card(recipe, summary, shards).encode())
    writer.remove_stale()
    return summary
