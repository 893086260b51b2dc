"""Rows from a dataset on the Hugging Face Hub, or from a local copy of one."""

import os
import re
from collections.abc import Iterator

from odqs.core.errors import InputError
from odqs.tasks.parquet_rows import arrow_rows
from odqs.tasks.row import Row

_OWNER_AND_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
# Any extension, so that a misspelt one is still a file's. `NuminaMath-1.5` has none.
_EXTENSION = re.compile(r"\.[A-Za-z][A-Za-z0-9]*$")


def is_hub_id(source: str) -> bool:
    """Whether `source` has the form `owner/name`, with no file extension."""
    return bool(_OWNER_AND_NAME.fullmatch(source)) and not _EXTENSION.search(source)


def dataset_rows(source: str, subset: str | None, split: str) -> Iterator[Row]:
    # Importing it takes seconds, which runs that read plain files should not pay.
    import datasets

    local = os.path.isdir(source)
    name = f"{source} ({subset}, {split})" if subset else f"{source} ({split})"
    try:
        # A download is cached, so that a run resumes offline. A folder is streamed, because the
        # cache can serve its old rows after an edit.
        dataset = datasets.load_dataset(source, subset, split=split, streaming=local)
        batches = dataset.with_format("arrow").iter(batch_size=256)
        rows = (values for batch in batches for values in arrow_rows(batch))
        for number, values in enumerate(rows, start=1):
            yield Row(f"{name}, row {number}", values)
    except Exception as error:  # `datasets` and the libraries under it share no error type.
        cause = "not readable as a dataset" if local else "not a file here, and the Hub load failed"
        raise InputError(
            f"{name}: {cause} ({error}). Check tasks.source, tasks.subset and tasks.split."
        ) from error
