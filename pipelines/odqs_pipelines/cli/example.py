"""One pair to show at the end of a run."""

from itertools import islice

from odqs.storage.folder import Folder
from odqs_pipelines.inputs import Location
from odqs_pipelines.jobs.export.rows import Row
from odqs_pipelines.jobs.export.writer import ROWS_PER_GROUP, rows_in


def example_pair(run: Location) -> Row | None:
    """Pick, among the first rows, an early turn's question with the widest margin."""
    folder = Folder(run)
    rows = rows_in(folder, folder.names("dpo", ".parquet")[-1:])
    return min(islice(rows, ROWS_PER_GROUP), key=_example_rank, default=None)


def _example_rank(row: Row) -> tuple[bool, int, float]:
    asks = row["chosen"][0]["content"].endswith("?")
    return not asks, row["turn"], row["score_rejected"] - row["score_chosen"]
