"""What a run's labels do to its rows."""

from collections.abc import Iterable, Iterator

from odqs.core.records import Episode
from odqs.curiosity.labels import Labels
from odqs.curiosity.pairing import TypedPairing
from odqs_pipelines.jobs.export.rows import Row


def typed(
    episode: Episode, rows: Iterable[tuple[str, Row]], labels: Labels, pairing: TypedPairing
) -> Iterator[tuple[str, Row]]:
    """Candidates get their types, and SFT rows that rest on no pair keep to `pairs.types` too."""
    for config, row in rows:
        if config == "candidates":
            label = labels.of(episode, episode.turns[row["turn"]].candidates[row["candidate"]])
            yield config, row | label._asdict() if label else row
        elif config != "sft" or not pairing.rules.types or _asks_wanted(episode, row, pairing):
            yield config, row


def _asks_wanted(episode: Episode, row: Row, pairing: TypedPairing) -> bool:
    """A trace's closing comes after the last turn, and asks nothing."""
    turns, said = episode.turns[row["turn"] :][:1], row["completion"][0]["content"]
    asking = (c for turn in turns for c in turn.candidates if c.lead_in + c.completion == said)
    return any(not pairing.unwanted(episode, candidate) for candidate in asking)
