"""The languages of a dataset, for the Hub's metadata."""

from collections import Counter
from itertools import islice

import py3langid

from odqs.core.messages import text_of
from odqs.storage.folder import Folder
from odqs_pipelines.jobs.export.rows import SIDES, Row
from odqs_pipelines.jobs.export.writer import Shards, rows_in

_ROWS_PER_SHARD = 500
# Shorter texts are often misread, and a rarer language is more likely a misreading than real.
_LEAST_CHARACTERS = 20
_LEAST_SHARE = 0.1
_NO_LANGUAGE = "zxx"


def languages_in(folder: Folder, shards: Shards) -> list[str]:
    """ISO 639 codes, commonest first, from the first rows of the first dataset's shards."""
    names = [name for split in next(iter(shards.values()), {}).values() for name in split]
    rows = (row for name in names for row in islice(rows_in(folder, [name]), _ROWS_PER_SHARD))
    texts = {text: None for text in map(_text, rows) if len(text) >= _LEAST_CHARACTERS}
    counts = Counter(py3langid.classify(text)[0] for text in texts)
    del counts[_NO_LANGUAGE]
    return [code for code, n in counts.most_common() if n >= _LEAST_SHARE * counts.total()]


def _text(row: Row) -> str:
    """The request's first paragraph, since its last is the recipe's instruction, and a question."""
    requests = (m["content"] for m in row.get("prompt", ()) if m["role"] == "user")
    said = (text_of(row[side][0]) for side in SIDES if side in row)
    return " ".join([next(requests, "").partition("\n\n")[0], row.get("question") or "", *said])
