"""A run as tables of episodes, candidates and comparisons, which DuckDB queries.

One pass flattens the stored episodes into Parquet files in a scratch folder. DuckDB reads those
under a memory limit, so memory stays flat as a run grows. No text of a user's is ever put into SQL.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import fields
from typing import Any, TypeAlias

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from odqs.core.records import Episode
from odqs.core.seeds import stable_hash
from odqs.recipe import PairRules
from odqs.scoring.pairs import Pair, answers_allowed
from odqs.storage.folder import Folder
from odqs.storage.shards import EPISODES, INT, TEXT

Row: TypeAlias = dict[str, Any]
# A row with the name of its table or dataset.
NamedRow: TypeAlias = tuple[str, Row]
Columns: TypeAlias = Mapping[str, pa.DataType]

# Queries of a small run are several times quicker in memory. A larger one stays in files.
MOST_IN_MEMORY = 10_000
# Every table has these. `episode` numbers the episodes in the order in which they are stored.
_KEYS = {"episode": INT, "task_id": TEXT, "play": INT, "task_hash": TEXT, "family": TEXT}
_ROWS_A_BATCH = 10_000
# One thread adds floats in one order. Beyond the memory limit, DuckDB spills to the scratch folder.
_DUCKDB: dict[str, Any] = {
    "threads": 1,
    "memory_limit": "256MB",
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
}

# The comparisons that are still pairs, while the rules that span the run are applied.
_STANDING = """(
    select *, score_chosen - score_rejected as margin
    from all_comparisons anti join hidden using (episode)
    anti join dropped using (episode, turn, rejected)
    where len(reasons) = 0
)"""
_REPEATED = "qualify row_number() over (partition by pair_id order by episode, rejected) > 1"
# A task's plays share its cap. Within a play, the widest margins come first.
_OVER_TASK_CAP = """
    qualify row_number() over (
        partition by task_id order by episode, margin desc, turn, rejected
    ) > ?
"""
_OVER_ANSWER_SHARE = """
    where chosen_answers
    qualify row_number() over (order by lottery, episode, margin desc, turn, rejected) > ?
"""
_COMPARISONS = """(
    select * exclude (reason) replace (if(reason is null, reasons, [reason]) as reasons),
        reason is null and len(reasons) = 0 as paired
    from all_comparisons left join dropped using (episode, turn, rejected)
)"""


def _pair_of(episode: Episode, row: Row) -> Pair:
    candidates = episode.turns[row["turn"]].candidates
    records = {side: candidates[row[side]] for side in ("chosen", "rejected")}
    cells: Row = row | records | {"reasons": tuple(row["reasons"])}
    return Pair(**{each.name: cells[each.name] for each in fields(Pair)})


class Tables:
    """`schemas` has each table's columns, and `flatten` gives an episode's rows in all of them."""

    def __init__(
        self,
        folder: Folder,
        scratch: str,
        rules: PairRules,
        schemas: Mapping[str, Columns],
        flatten: Callable[[Episode], Iterable[NamedRow]],
        accepted_only: bool = False,
    ) -> None:
        self._folder, self.rules, self.accepted_only = folder, rules, accepted_only
        self._shards = _write_tables(folder, scratch, schemas, flatten)
        self._db = duckdb.connect(config=_DUCKDB | {"temp_directory": f"{scratch}/spill"})
        self._db.execute("set enable_progress_bar = false")
        for name in schemas:
            self._db.read_parquet(f"{scratch}/{name}.parquet").create_view(f"all_{name}")
        # An episode is stored twice only if two jobs overlapped in a takeover. The first counts.
        self._db.execute(
            "create table hidden as select episode from all_episodes "
            "qualify row_number() over (partition by task_id, play order by episode) > 1"
        )
        self._drop_pairs()
        kind = "table" if sum(map(len, self._shards.values())) <= MOST_IN_MEMORY else "view"
        for name in schemas:
            rows = _COMPARISONS if name == "comparisons" else f"all_{name}"
            self._db.execute(
                f"create {kind} {name} as from {rows} anti join hidden using (episode)"
            )
        self._db.execute("create view pairs as from comparisons where paired")

    def close(self) -> None:
        self._db.close()

    def query(self, sql: str, *params: object) -> list[Row]:
        result = self._db.execute(sql, params)
        names = [column[0] for column in result.description]
        return [dict(zip(names, row, strict=True)) for row in result.fetchall()]

    def value(self, sql: str, *params: object) -> Any:
        """The one cell that a query selects."""
        ((cell,),) = self._db.execute(sql, params).fetchall()
        return cell

    def counts(self, sql: str, *params: object) -> Counter[Any]:
        """The counts that a query selects as rows of a key and a number."""
        return Counter(dict(self._db.execute(sql, params).fetchall()))

    def episodes(
        self, sql: str = "from episodes where not left_out", *params: object
    ) -> Iterator[tuple[Episode, list[Pair]]]:
        """The records of the episodes that a query selects, each with all its comparisons."""
        selected = f"select distinct episode from ({sql}) order by episode"
        numbers = self._db.execute(selected, params).fetchnumpy()["episode"]
        for name, own in self._shards.items():
            start, stop = numbers.searchsorted([own.start, own.stop])
            if wanted := set(numbers[start:stop].tolist()):
                rows = defaultdict[int, list[Row]](list)
                compared = "from comparisons where episode between ? and ? order by turn, rejected"
                for row in self.query(compared, min(wanted), max(wanted)):
                    rows[row["episode"]].append(row)
                for number, episode in zip(own, EPISODES.of_shard(self._folder, name), strict=True):
                    if number in wanted:
                        yield episode, [_pair_of(episode, row) for row in rows[number]]

    def sample(self, size: int, seed: str) -> list[tuple[Episode, Pair]]:
        """A seeded sample of pairs, one a task: a task's pairs share their luck."""
        first = "select min(episode) as episode from pairs group by task_hash"
        found = []
        for episode, compared in self.episodes(
            f"{first} order by md5(concat(?, task_hash)) limit ?", seed, size
        ):
            pairs = [pair for pair in compared if not pair.reasons]
            found.append((episode, pairs[stable_hash(seed, episode.task_hash) % len(pairs)]))
        return found

    def _drop_pairs(self) -> None:
        """Apply the rules that span the run, in their order.

        Repeats go first, so that they use up no cap. Reviews come last, so that a rejected pair
        keeps its place under a cap, and no other pair takes it.
        """

        def drop(reason: str, condition: str, *params: object) -> None:
            rows = f"select episode, turn, rejected, '{reason}' from {_STANDING} {condition}"
            self._db.execute(f"insert into dropped {rows}", params)

        self._db.execute("create table dropped (episode long, turn int, rejected int, reason text)")
        drop("repeated_pair", _REPEATED)
        if self.rules.max_per_task is not None:
            drop("over_task_cap", _OVER_TASK_CAP, self.rules.max_per_task)
        if (share := self.rules.max_answer_share) is not None:
            asking = self.value(f"select count(*) from {_STANDING} where not chosen_answers")
            # If no pair prefers a question, there is no share to hold, and the verdict says so.
            if asking or share == 0:
                allowed = answers_allowed(self.rules, asking=asking)
                drop("over_answer_share", _OVER_ANSWER_SHARE, allowed)
        drop("rejected_in_review", "where not accept")
        if self.accepted_only:
            drop("not_accepted", "where accept is null")


def _write_tables(
    folder: Folder,
    scratch: str,
    schemas: Mapping[str, Columns],
    flatten: Callable[[Episode], Iterable[NamedRow]],
) -> dict[str, range]:
    """Write a Parquet file for each table, and return the numbers of each shard's episodes."""
    shards: dict[str, range] = {}

    def rows() -> Iterator[NamedRow]:
        number = 0
        for shard in folder.names(EPISODES.name, ".parquet"):
            start = number
            for episode in EPISODES.of_shard(folder, shard):
                keys = {key: number if key == "episode" else getattr(episode, key) for key in _KEYS}
                yield from ((name, keys | row) for name, row in flatten(episode))
                number += 1
            shards[shard] = range(start, number)

    with ExitStack() as stack:
        files = {
            name: stack.enter_context(
                pq.ParquetWriter(f"{scratch}/{name}.parquet", pa.schema({**_KEYS, **own}))
            )
            for name, own in schemas.items()
        }
        batches = defaultdict[str, list[Row]](list)
        for name, row in rows():
            batches[name].append(row)
            if len(batches[name]) == _ROWS_A_BATCH:
                files[name].write(pa.Table.from_pylist(batches.pop(name), files[name].schema))
        for name, batch in batches.items():
            files[name].write(pa.Table.from_pylist(batch, files[name].schema))
    return shards
