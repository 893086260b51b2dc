"""The layout of Lost in Conversation: a request in shards, of which the first is said at once."""

from collections.abc import Callable, Mapping

from odqs.tasks.layouts import Cells, Layout
from odqs.tasks.literals import unpacked
from odqs.tasks.task import RowError


def sharded(task: str, more: Callable[[Cells], Cells | str] = lambda row: {}) -> Layout:
    """The layout of the rows whose `task` is this one. `more` gives their further cells."""

    def rewrite(row: Cells) -> Cells | str:
        if (found := str(row.get("task") or task).strip().lower()) != task:
            return f'of the task "{found[:40]}"'
        request, *facts = _texts(row["shards"])
        cells = more(row)
        return cells if isinstance(cells, str) else {"question": request, "facts": facts, **cells}

    return Layout("Lost in Conversation", ("shards",), rewrite, "shards")


def _texts(cell: object) -> list[str]:
    shards = listed if isinstance(listed := unpacked(cell), list) else []
    if all(isinstance(s, Mapping) and isinstance(s.get("shard_id"), int) for s in shards):
        shards = sorted(shards, key=lambda shard: shard["shard_id"])
    # The set's code reads "shard", and its README says "shard_text".
    texts = [s.get("shard") or s.get("shard_text") if isinstance(s, Mapping) else s for s in shards]
    if not texts or not all(isinstance(text, str) for text in texts):
        raise RowError('"shards" is not a list of shards. Write it as [{"shard": "..."}, ...]')
    return list(map(str, texts))
