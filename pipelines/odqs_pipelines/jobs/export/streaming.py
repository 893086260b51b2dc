"""The one pass over episodes/ that gives every row, count and quality figure."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import TypeAlias

from odqs.core.records import Episode
from odqs.curiosity.pairing import TypedPairing
from odqs.curiosity.store import read_labeller, read_labels
from odqs.recipe import Recipe
from odqs.storage.folder import Folder
from odqs.storage.run import read_status
from odqs.storage.shards import EPISODES, FAILURES
from odqs_pipelines.jobs.export.audited import attach_audit
from odqs_pipelines.jobs.export.exclusion import Exclusion, as_skipped
from odqs_pipelines.jobs.export.origins import is_merged
from odqs_pipelines.jobs.export.record import Exported
from odqs_pipelines.jobs.export.rows import Row, Rows, split_of
from odqs_pipelines.jobs.export.typed import typed
from odqs_pipelines.jobs.export.writer import DatasetWriter
from odqs_pipelines.reporting import Report
from odqs_pipelines.results import advice
from odqs_pipelines.results.summary import Tally

# Takes an episode and its rows, each with the name of its dataset, and gives the rows to write.
Screen: TypeAlias = Callable[[Episode, Iterable[tuple[str, Row]]], Iterable[tuple[str, Row]]]


def stream(
    folder: Folder, recipe: Recipe, writer: DatasetWriter, screen: Screen = lambda _, rows: rows
) -> tuple[Exported, Report]:
    """Give the run's rows to `writer`. This only reads `folder`, and needs no lease."""
    # Read first: a job that ends meanwhile must not vouch for episodes that were not seen.
    status = read_status(folder)
    labeller = read_labeller(folder)
    labels = read_labels(folder, labeller)
    pairing, exclusion = TypedPairing(recipe.pairs, labels), Exclusion(recipe.pairs)
    tally, rows = Tally(recipe.pairs, pairing), Rows(recipe, pairing)
    report = Report(recipe, labeller, labels)
    failures = {(f.task_id, f.play): f.error for f in FAILURES.read(folder)}
    for episode in EPISODES.read(folder):
        failures.pop((episode.task_id, episode.play), None)
        if exclusion.covers(episode):
            tally.add(as_skipped(episode))
            continue
        pairs = tally.add(episode)
        report.add(episode, pairs)
        split = split_of(episode.family, recipe.splits)
        for config, row in screen(
            episode, typed(episode, rows.of(episode, pairs), labels, pairing)
        ):
            writer.add(config, split, row)

    summary = Exported(**dict(tally.summary) | {"splits": recipe.splits})
    summary.failed, summary.why_failed = len(failures), Counter(failures.values())
    summary.pending = max(0, status.tasks - summary.done - summary.skipped - summary.failed)
    summary.tasks = summary.done + summary.skipped + summary.failed + summary.pending
    summary.complete = status.state == "finished" or not (summary.failed or summary.pending)
    summary.seconds, summary.usd, summary.rows = status.seconds, status.usd, writer.rows
    summary.projection = advice.projection(summary, recipe)
    summary.quality = report.quality()
    summary.warnings = [
        *advice.warnings(summary, recipe, merged=is_merged(folder)),
        *exclusion.warnings(folder),
        *summary.quality.warnings,
    ]
    attach_audit(folder, summary)
    return summary, report
