"""The pass over episodes/ that gives every row, count and quality figure."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

from pydantic import ValidationError

from odqs.core.messages import text_of
from odqs.core.records import Episode
from odqs.curiosity.labels import Labels
from odqs.curiosity.pairing import TypedPairing
from odqs.curiosity.store import read_labeller
from odqs.storage.folder import Folder
from odqs.storage.run import read_status
from odqs.storage.shards import EPISODES, FAILURES
from odqs_pipelines.jobs.export.exclusion import as_skipped
from odqs_pipelines.jobs.export.origins import is_merged
from odqs_pipelines.jobs.export.record import Exported
from odqs_pipelines.jobs.export.rows import NamedRow, Row, Rows, split_of
from odqs_pipelines.jobs.export.selection import Selection
from odqs_pipelines.jobs.export.writer import DatasetWriter
from odqs_pipelines.reporting import Report
from odqs_pipelines.results import advice
from odqs_pipelines.results.audit import AUDIT_FILE, Audit, audit_doubt
from odqs_pipelines.results.remedies import remedies
from odqs_pipelines.results.summary import Summary, Tally
from odqs_pipelines.results.verdict import verdict

# A filter that takes an episode and its rows, and gives the rows to write.
Screen: TypeAlias = Callable[[Episode, Iterable[NamedRow]], Iterable[NamedRow]]


def stream(
    selection: Selection, writer: DatasetWriter, screen: Screen = lambda _, rows: rows
) -> tuple[Exported, Report]:
    """Give the run's rows to `writer`. This only reads its folder, and needs no lease."""
    folder, recipe, labels = selection.folder, selection.recipe, selection.labels
    # Read first: a job that ends meanwhile must not vouch for episodes that were not seen.
    status = read_status(folder)
    pairing = selection.capped_pairing()
    tally, rows = Tally(recipe.pairs, pairing), Rows(recipe, pairing)
    report = Report(recipe, read_labeller(folder), labels)
    failures = {(f.task_id, f.play): f.error for f in FAILURES.read(folder)}
    for episode in EPISODES.read(folder):
        failures.pop((episode.task_id, episode.play), None)
        if reason := selection.why_left_out(episode):
            tally.add(as_skipped(episode, reason))
            continue
        compared = tally.add(episode)
        report.add(episode, compared)
        split = split_of(episode.family, recipe.splits)
        labelled = with_labels(episode, rows.of(episode, compared.pairs), labels, pairing)
        for config, row in screen(episode, selection.rows(episode, labelled)):
            writer.add(config, split, row)

    summary = Exported(**dict(tally.summary) | {"splits": recipe.splits})
    summary.failed, summary.why_failed = len(failures), Counter(failures.values())
    summary.pending = max(0, status.tasks - summary.done - summary.skipped - summary.failed)
    summary.tasks = summary.done + summary.skipped + summary.failed + summary.pending
    # A run that has reached `stop.pairs` has tasks to spare, but no stored episode may be gone.
    is_whole = summary.done + summary.skipped >= status.done + status.skipped
    summary.complete = (status.state == "finished" and is_whole) or not (
        summary.failed or summary.pending
    )
    summary.seconds, summary.usd, summary.rows = status.seconds, status.usd, writer.rows
    summary.refused = status.refused
    summary.projection = advice.projection(summary, recipe)
    summary.quality = report.quality()
    summary.remedies = remedies(summary, recipe, selection.episodes(), selection.pairing)
    of_audit = attach_audit(folder, summary)
    summary.warnings = [
        *advice.warnings(summary, recipe, merged=is_merged(folder)),
        *selection.exclusion.warnings(folder),
        *summary.quality.warnings,
        *of_audit,
    ]
    summary.verdict = verdict(summary)
    return summary, report


def with_labels(
    episode: Episode, rows: Iterable[NamedRow], labels: Labels, pairing: TypedPairing
) -> Iterator[NamedRow]:
    """Add types to candidate rows, and drop the SFT rows that `pairs.types` rules out."""
    for config, row in rows:
        if config == "candidates":
            label = labels.of(episode, episode.turns[row["turn"]].candidates[row["candidate"]])
            yield config, row | label._asdict() if label else row
        elif config != "sft" or not pairing.rules.types or _asks_wanted_type(episode, row, pairing):
            yield config, row


def _asks_wanted_type(episode: Episode, row: Row, pairing: TypedPairing) -> bool:
    """Whether an SFT row asks a question of a wanted type. A trace's closing asks none."""
    turns, text = episode.turns[row["turn"] :][:1], text_of(row["completion"][0])
    asking = (c for turn in turns for c in turn.candidates if c.lead_in + c.completion == text)
    return any(not pairing.unwanted(episode, candidate) for candidate in asking)


def attach_audit(folder: Folder, summary: Summary) -> list[str]:
    """Add the stored audit to the summary, if it sampled these same pairs. Returns warnings."""
    if not summary.pairs or (content := folder.read(AUDIT_FILE)) is None:
        return []
    try:
        audit = Audit.model_validate_json(content)
    except ValidationError:
        return [f"{AUDIT_FILE} is damaged. Run `odqs audit` again."]
    if (audit.pair_rules, audit.of_pairs) != (summary.pair_rules, summary.pairs):
        return [
            "The audit is stale and is not shown: the pairs or their rules have changed since. "
            "Run `odqs audit` again."
        ]
    summary.audit = audit
    return [doubt] if (doubt := audit_doubt(audit)) else []
