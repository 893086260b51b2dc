"""Rows from Parquet, a batch at a time."""

from collections.abc import Iterator
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from odqs.core.errors import InputError
from odqs.tasks.row import MAX_ROW_CHARS, Row, require_distinct, too_large

_BATCH_ROWS = 64
_BUFFER_BYTES = 1 << 20


def parquet_rows(file: BinaryIO, name: str) -> Iterator[Row]:
    try:
        parquet = pq.ParquetFile(file, buffer_size=_BUFFER_BYTES, pre_buffer=False)
        require_distinct(parquet.schema_arrow.names, name)
        number = 0
        for index in range(parquet.num_row_groups):
            group = parquet.metadata.row_group(index)
            # The footer gives sizes before anything is unpacked, but only for a group of rows.
            if group.total_byte_size > max(group.num_rows, 1) * MAX_ROW_CHARS:
                raise too_large(f"{name}, rows {number + 1} to {number + group.num_rows}")
            for batch in parquet.iter_batches(_BATCH_ROWS, row_groups=[index], use_threads=False):
                for values in arrow_rows(batch):
                    number += 1
                    yield Row(f"{name}, row {number}", values)
    except pa.ArrowException as error:
        raise InputError(f"{name}: not readable as Parquet ({error}). Save it again.") from None


def arrow_rows(batch: pa.RecordBatch | pa.Table) -> list[dict[str, Any]]:
    for index, field in enumerate(batch.schema):
        # Widened directly, a 32-bit 0.1 would become the answer 0.10000000149011612.
        if pa.types.is_float32(field.type):
            widened = batch.column(index).cast(pa.string()).cast(pa.float64())
            batch = batch.set_column(index, field.name, widened)
    rows: list[dict[str, Any]] = batch.to_pylist()
    return rows
