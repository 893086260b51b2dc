"""One pair to show at the end of a run."""

import pyarrow.parquet as pq

from odqs.storage.folder import Folder
from odqs_pipelines.inputs import Location
from odqs_pipelines.jobs.export.rows import Row


def example_pair(run: Location) -> Row | None:
    """Of the first few pairs, a plain question from the earliest turn with the widest margin."""
    folder = Folder(run)
    for name in folder.names("dpo", ".parquet")[-1:]:
        with folder.open(name) as file:
            # An Arrow thread that still holds a Python file as the process ends aborts it.
            group = pq.ParquetFile(file, pre_buffer=False).read_row_group(0, use_threads=False)
        rows: list[Row] = group.to_pylist()
        return min(rows, key=_obscurity)
    return None


def _obscurity(row: Row) -> tuple[bool, int, float]:
    asks = row["chosen"][0]["content"].endswith("?")
    return not asks, row["turn"], row["score_rejected"] - row["score_chosen"]
