"""`odqs export`: everything that is derived from episodes/, streamed, with no model loaded."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias, get_args

from odqs.core.errors import InputError
from odqs.core.log import log
from odqs.core.records import Episode
from odqs.curiosity import read_labeller
from odqs.recipe import Recipe
from odqs.recipe.parsing import overridden
from odqs.storage.folder import Folder
from odqs.storage.lease import EXPORT, awaited
from odqs.storage.run import read_recipe, read_status, require_run
from odqs.storage.shards import EPISODES, FAILURES
from odqs.tasks import split_of
from odqs_pipelines.inputs import Location
from odqs_pipelines.jobs.export.card import CARD_FILE, card
from odqs_pipelines.jobs.export.decisions import (
    DECISIONS_FILE,
    LASTING_KEYS,
    SUMMARY_FILE,
    Decisions,
    changed_rules,
    read_decisions,
    rules_of,
    standing_decisions,
    with_rules,
    write_decisions,
)
from odqs_pipelines.jobs.export.flatten import tables_of
from odqs_pipelines.jobs.export.schemas import SCHEMAS
from odqs_pipelines.jobs.export.selection import Selection, with_filter
from odqs_pipelines.jobs.export.writer import (
    DatasetWriter,
    Format,
    remove_stale_formats,
    write_format,
)
from odqs_pipelines.results.audit import read_audits
from odqs_pipelines.results.luck import FEW_PAIRS, remedy
from odqs_pipelines.results.metrics import quality_of
from odqs_pipelines.results.report import page
from odqs_pipelines.results.rules import Evidence, findings, verdict
from odqs_pipelines.results.summary import Summary, summarize, why_incomplete
from odqs_pipelines.results.tables import NamedRow, Tables
from odqs_pipelines.results.wording import counted

REPORT_FILE = "report.html"
# A filter that takes an episode and its rows, and gives the rows to write.
Screen: TypeAlias = Callable[[Episode, Iterable[NamedRow]], Iterable[NamedRow]]


def export(
    run: Location,
    *,
    overrides: Mapping[str, Any] | None = None,
    exclude_tasks: Iterable[str] = (),
    where: str | None = None,
    format: Format = "parquet",
    clear_exclusions: bool = False,
    clear_filters: bool = False,
    accepted_only: bool | None = None,
) -> Summary:
    """Write the datasets, the report, the summary and the card again.

    `exclude_tasks` lists the ids of tasks to leave out, and `where` is an expression that rows must
    meet. Both are stored with the run, and add to the earlier ones unless those are cleared.
    `accepted_only` keeps just the pairs that a review has accepted, until it is set to False.

    `overrides` change the pair rules or splits, until the next export. Any format but "parquet" is
    written beside the Parquet shards, in a folder of its name.
    """
    if format not in get_args(Format):
        known = ", ".join(get_args(Format))
        raise InputError(f'There is no format "{format}". Use one of {known}.')
    require_run(folder := Folder(run))  # Taking the lease would create a misspelt folder.
    ids = [exclude_tasks] if isinstance(exclude_tasks, str) else exclude_tasks
    overrides = overrides or {}
    with awaited(folder, EXPORT) as check_lease:
        own, last = read_recipe(folder), read_decisions(folder)
        ruled = with_rules(own, overrides)
        with_filter(own, where)  # This refuses an expression that cannot be read on its own.
        decisions = Decisions(
            exclude_tasks=() if clear_exclusions else last.exclude_tasks,
            filters=() if clear_filters else last.filters,
            accepted_only=last.accepted_only if accepted_only is None else accepted_only,
            overrides=changed_rules(own, ruled),
            format=format,
        )
        decisions = decisions.including(ruled.pairs).adding(tuple(ids), where)
        # Every pass must see the same episodes, and a job may be adding some.
        folder, recipe = folder.snapshot(EPISODES.name, ".parquet"), decisions.applied_to(own)
        selection = Selection.of(folder, recipe, decisions)
        with tables_of(selection) as tables, DatasetWriter(folder, selection.schemas) as writer:
            summary = _written(selection, tables, writer, lambda _, rows: rows)
            shards, html = writer.finish(), page(tables, summary, recipe, selection.labels)
        summary.format, summary.overrides = format, changed_rules(own, recipe)
        summary.overrides.pop("pairs.exclude_tasks", None)
        # Until the card is replaced, the last export stays whole.
        texts = {
            REPORT_FILE: html,
            SUMMARY_FILE: summary.model_dump_json(indent=2),
            CARD_FILE: card(selection, summary, shards, folder),
        }
        copies = write_format(folder, shards, format)
        check_lease()
        write_decisions(folder, decisions)
        for name, text in texts.items():
            folder.write(name, text.encode())
        folder.sweep(*SCHEMAS)
        writer.remove_stale()
        remove_stale_formats(folder, copies)
    _log_left_out(folder, decisions)
    # This is news of one command and no fact about the data, so no file holds it.
    summary.warnings += _dropped_overrides(last, overrides, recipe)
    return summary


def report(run: Location) -> Summary:
    """Write report.html again, with all else that is derived, under the last export's rules."""
    last = read_decisions(Folder(run))
    return export(run, overrides=last.overrides, format=last.format)


def keep_decisions(folder: Folder) -> None:
    """Store the recipe's exclusions and filter, before a resumed run replaces the recipe."""
    if standing_decisions(folder) != read_decisions(folder):
        with awaited(folder, EXPORT):
            write_decisions(folder, standing_decisions(folder))


def _log_left_out(folder: Folder, decisions: Decisions) -> None:
    if decisions.exclude_tasks:
        told = "%d task(s) stay excluded until `odqs export --clear-exclusions`. %s/%s lists them."
        log.info(told, len(decisions.exclude_tasks), folder, DECISIONS_FILE)
    if decisions.accepted_only:
        log.info("Only accepted pairs are written, until `odqs export --no-accepted-only`.")
    for text in decisions.filters:
        log.info("This filter holds until `odqs export --clear-filters`: %s", text)


def _dropped_overrides(
    last: Decisions, overrides: Mapping[str, Any], recipe: Recipe
) -> Iterator[str]:
    """Warn of the last export's overrides that no longer apply, except those just given."""
    tree, now = overridden({}, overrides), rules_of(recipe)
    given = {*tree, *(f"pairs.{key}" for key in tree.get("pairs") or ()), *LASTING_KEYS}
    lost = [
        f"{key} (was {value!r:.120})"
        for key, value in last.overrides.items()
        if value != now.get(key) and key not in given
    ]
    if lost:
        yield (
            f"The last export's settings are back at the recipe's values: {', '.join(lost)}. "
            "To keep them, export with --set again, or put them in the recipe."
        )


def stream(selection: Selection, writer: DatasetWriter, screen: Screen) -> Summary:
    """Give `writer` the run's rows that pass a screen. This only reads the run's folder."""
    with tables_of(selection) as tables:
        return _written(selection, tables, writer, screen)


def _written(
    selection: Selection, tables: Tables, writer: DatasetWriter, screen: Screen
) -> Summary:
    """Write the rows, and return their counts, quality figures, warnings and verdict."""
    folder, recipe, summary = selection.folder, selection.recipe, summarize(tables)
    for episode, compared in tables.episodes():
        split = split_of(episode.family, recipe.splits)
        for config, row in screen(episode, selection.rows(episode, compared)):
            writer.add(config, split, row)
    summary.splits, summary.rows = recipe.splits, writer.rows
    _add_progress(summary, folder, tables)
    summary.quality = quality_of(tables, recipe, read_labeller(folder))
    summary.remedy = remedy(tables) if summary.pairs < FEW_PAIRS else ""
    audits = read_audits(folder)
    if audits and audits[0].covers(summary.pair_rules, summary.pairs):
        summary.audit = audits[0]
    evidence = Evidence(summary, recipe, audits)
    summary.warnings = [*map(str, findings(evidence)), *_unmatched_exclusions(tables)]
    summary.verdict = verdict(evidence)
    return summary


def _add_progress(summary: Summary, folder: Folder, tables: Tables) -> None:
    """Add what the job's own files say of the episodes that the tables lack."""
    status = read_status(folder)
    errors = {(f.task_id, f.play): f.error for f in FAILURES.read(folder)}
    retried = "select task_id, play from episodes where task_id in (select unnest(?::text[]))"
    for row in tables.query(retried, [task_id for task_id, _ in errors]):
        errors.pop((row["task_id"], row["play"]), None)
    stored = summary.done + summary.skipped
    summary.failed, summary.why_failed = len(errors), Counter(errors.values())
    summary.tasks = max(status.tasks, stored + summary.failed)
    summary.pending = summary.tasks - stored - summary.failed
    summary.why_incomplete = why_incomplete(status, stored)
    summary.complete = summary.why_incomplete is None
    summary.seconds, summary.usd, summary.refused = status.seconds, status.usd, status.refused


def _unmatched_exclusions(tables: Tables) -> Iterator[str]:
    sql = "select unnest(?::text[]) as id except select task_id from episodes order by id"
    if ids := [row["id"] for row in tables.query(sql, list(tables.rules.exclude_tasks))]:
        examples = ", ".join(f'"{each:.40}"' for each in ids[:3])
        yield f"No finished task matches {counted(len(ids), 'excluded id')}, such as {examples}."
