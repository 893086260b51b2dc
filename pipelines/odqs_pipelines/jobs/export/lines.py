"""A copy of the datasets as JSON Lines, for trainers that read no Parquet."""

import json
import os
import re
import tempfile
from collections.abc import Collection
from contextlib import suppress

from odqs.core.log import log
from odqs.storage.folder import Folder
from odqs_pipelines.jobs.export.rows import SCHEMAS
from odqs_pipelines.jobs.export.writer import Shards, rows_in

_FOLDER = "jsonl"
_NAME = re.compile(rf"{_FOLDER}/({'|'.join(SCHEMAS)})-\w+\.jsonl")


def write_lines(folder: Folder, shards: Shards) -> list[str]:
    """Write one file for each config and split, under a name that stays the same."""
    written = []
    for config, splits in shards.items():
        for split, names in splits.items():
            with tempfile.TemporaryFile() as draft:
                draft.writelines(f"{json.dumps(row)}\n".encode() for row in rows_in(folder, names))
                draft.seek(0)
                written.append(f"{_FOLDER}/{config}-{split}.jsonl")
                folder.write(written[-1], draft)
    return written


def remove_stale_lines(folder: Folder, current: Collection[str]) -> None:
    """Remove an earlier export's files, which may hold tasks that have been excluded since."""
    folder.sweep(_FOLDER)
    stale = [n for n in folder.names(_FOLDER) if _NAME.fullmatch(n) and n not in current]
    for name in stale:
        folder.remove(name)
    if folder.is_local and not current:
        with suppress(OSError):  # it is not there, or holds somebody's own files
            os.rmdir(os.path.join(folder.path, _FOLDER))
    if stale and not current:
        log.info("Removed the last export's JSON Lines. `odqs export --format jsonl` writes them.")
