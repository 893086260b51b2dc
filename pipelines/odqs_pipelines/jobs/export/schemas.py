"""The columns of one run's datasets: those of every run, and those that it has a use for."""

import pyarrow as pa

from odqs.recipe import Recipe
from odqs.storage.folder import Folder
from odqs.storage.shards import EPISODES, TEXT
from odqs_pipelines.jobs.export.kept import KeptColumns
from odqs_pipelines.jobs.export.rows import ORIGINS, REPLIES, SCHEMAS


def schemas_of(folder: Folder, recipe: Recipe, kept: KeptColumns) -> dict[str, pa.Schema]:
    """The schemas for a `DatasetWriter` that is to hold all that `stream` gives."""
    has_logs = _has_logs(folder)

    def widened(config: str, schema: pa.Schema) -> pa.Schema:
        origins = ORIGINS.get(config, ()) if has_logs else ()
        replies = REPLIES if recipe.pairs.replies and config == "dpo" else ()
        texts = ((name, TEXT) for name in (*origins, *replies))
        return pa.schema([*schema, *texts, *kept.types.items()])

    return {config: widened(config, schema) for config, schema in SCHEMAS.items()}


def _has_logs(folder: Folder) -> bool:
    episodes = EPISODES.column(folder, "turns.list.element.candidates.list.element.origin")
    return any(
        c["origin"] == "logged" for turns in episodes for t in turns[:1] for c in t["candidates"]
    )
