"""The passes over a run's episodes: part by part, and where there are several, side by side."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import TypeAlias, TypeVar

from odqs.core.messages import text_of
from odqs.core.records import Episode
from odqs.curiosity.labels import Labels
from odqs.curiosity.pairing import TypedPairing
from odqs.curiosity.store import read_labeller
from odqs.method.pairs import answer_cutoff
from odqs.storage.folder import Folder
from odqs_pipelines.jobs.export.exclusion import as_skipped
from odqs_pipelines.jobs.export.index import Part
from odqs_pipelines.jobs.export.processes import side_by_side
from odqs_pipelines.jobs.export.rows import NamedRow, Row, Rows, split_of
from odqs_pipelines.jobs.export.selection import Selection
from odqs_pipelines.jobs.export.writer import DatasetWriter, RowCounts, Shards
from odqs_pipelines.reporting import Report
from odqs_pipelines.results.merging import Mergeable, merged
from odqs_pipelines.results.summary import Tally

T = TypeVar("T")

# A filter that takes an episode and its rows, and gives the rows to write.
Screen: TypeAlias = Callable[[Episode, Iterable[NamedRow]], Iterable[NamedRow]]


@dataclass
class Counted(Mergeable):
    tally: Tally
    report: Report


def write_rows(
    selection: Selection, parts: Sequence[Part], writer: DatasetWriter, screen: Screen | None
) -> Counted:
    """Give every row to `writer`. A screen keeps counts of its own, so it stays in this process."""
    cutoff = cutoff_of(selection, parts)
    if screen or len(parts) == 1:
        return reduce(merged, (_write(selection, cutoff, part, writer, screen) for part in parts))

    def apart() -> Iterator[Counted]:
        with tempfile.TemporaryDirectory(prefix="odqs-export-") as scratch:
            work = partial(_write_apart, selection, cutoff, scratch)
            for counted, folder, shards, rows in side_by_side(work, parts, scratch):
                writer.adopt(folder, shards, rows)
                yield counted

    return reduce(merged, apart())


def cutoff_of(selection: Selection, parts: Sequence[Part]) -> float:
    """`pairs.max_answer_share` is of all pairs, so it takes a pass of its own."""
    rules = selection.recipe.pairs
    ranks = by_part(
        selection, parts, lambda episodes: selection.pairing(rules).answer_ranks(episodes)
    )
    return answer_cutoff(rules, ranks)


def by_part(
    selection: Selection, parts: Sequence[Part], count: Callable[[Iterable[Episode]], T]
) -> Iterator[T]:
    """What `count` makes of each part's selected episodes. Nothing is read until it is wanted."""

    def work(part: Part) -> T:
        return count(e for e in part.episodes(selection.folder) if not selection.why_left_out(e))

    return side_by_side(work, parts)


def _write_apart(
    selection: Selection, cutoff: float, scratch: str, part: Part
) -> tuple[Counted, Folder, Shards, RowCounts]:
    """Only the process that holds the lease may write in the run's folder."""
    folder = Folder(tempfile.mkdtemp(dir=scratch))
    with DatasetWriter(folder, selection.schemas) as writer:
        return _write(selection, cutoff, part, writer, None), folder, writer.finish(), writer.rows


def _write(
    selection: Selection, cutoff: float, part: Part, writer: DatasetWriter, screen: Screen | None
) -> Counted:
    folder, recipe, labels = selection.folder, selection.recipe, selection.labels
    pairing = selection.pairing(recipe.pairs)
    pairing.answer_cutoff = cutoff
    tally, rows = Tally(recipe.pairs, pairing), Rows(recipe, pairing)
    report = Report(recipe, read_labeller(folder), labels)
    for episode in part.episodes(folder):
        if reason := selection.why_left_out(episode):
            tally.add(as_skipped(episode, reason))
            continue
        compared = tally.add(episode)
        report.add(episode, compared)
        split = split_of(episode.family, recipe.splits)
        labelled = _with_labels(episode, rows.of(episode, compared.pairs), labels, pairing)
        wanted = selection.rows(episode, labelled)
        for config, row in screen(episode, wanted) if screen else wanted:
            writer.add(config, split, row)
    return Counted(tally, report)


def _with_labels(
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
