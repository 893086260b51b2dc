"""Which episodes, pairs and rows of a run its pair rules and the user's decisions let through.

`--where` is an expression in Jinja's language, and runs in Jinja's sandbox. The datasets have
different columns, so each clause that `and` joins holds for the datasets that have all of its own.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import pyarrow as pa
from jinja2 import ChainableUndefined, StrictUndefined, TemplateError, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

from odqs.core.errors import InputError
from odqs.core.records import Episode
from odqs.curiosity import Labels, read_labeller, read_labels
from odqs.recipe import Recipe
from odqs.recipe.checks import OURS
from odqs.scoring.pairs import Pair, Pairing
from odqs.storage.folder import Folder
from odqs.storage.shards import EPISODES
from odqs.tasks import Task
from odqs_pipelines.inputs import with_overrides
from odqs_pipelines.jobs.export.decisions import Decisions, Review, read_decisions, standing_reviews
from odqs_pipelines.jobs.export.rows import Rows
from odqs_pipelines.jobs.export.schemas import KeptColumns, schemas_of
from odqs_pipelines.results.tables import NamedRow, Row

# The reasons for which the user leaves an episode or a pair out.
EXCLUDED, FILTERED = "excluded", "filtered"
_MAX_CHARACTERS = 10_000
_EXAMPLE = "language == 'de' and confidence > 0.99"


class _Null(ChainableUndefined):
    """An empty cell. It equals `none`, and is neither more nor less than anything."""

    def __eq__(self, other: object) -> bool:
        return other is None or other is self

    def _false(self, other: object) -> bool:
        return False

    def _null(self, *others: object) -> Self:
        return self

    __lt__ = __le__ = __gt__ = __ge__ = _false  # type: ignore[assignment]
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _null  # type: ignore[assignment]
    __truediv__ = __rtruediv__ = __mod__ = __neg__ = __call__ = _null  # type: ignore[assignment]


_NULL = _Null()
_JINJA = ImmutableSandboxedEnvironment(undefined=StrictUndefined)
_JINJA.tests["none"] = lambda value: value is None or value is _NULL


def with_filter(recipe: Recipe, where: str | None) -> Recipe:
    """The recipe, with `where` added to any filter that it has."""
    if where is None:
        return recipe
    _parsed(where)
    both = f"({recipe.pairs.where}) and ({where})" if recipe.pairs.where else where
    return with_overrides(recipe, {"pairs.where": both})


def check_filter(recipe: Recipe) -> None:
    """Refuse a recipe's own filter before a run is paid for, and not at its export."""
    RowFilter(recipe.pairs.where, {"": {*OURS, *(recipe.tasks.keep or ())}})


class RowFilter:
    """`columns` has the names in each dataset. With no expression, every row passes."""

    def __init__(self, expression: str | None, columns: Mapping[str, Collection[str]]) -> None:
        parts = _conjuncts(_parsed(expression)) if expression else ()
        self._clauses = [_Clause(part) for part in parts]
        known = dict.fromkeys(name for names in columns.values() for name in names)
        for clause in self._clauses:
            for name in sorted(clause.columns - known.keys()):
                raise InputError(
                    f"--where: there is no column {name}. If it is text, write '{name}'. If it is "
                    f"a column of your tasks, a run must list it in tasks.keep. "
                    f"The columns are {', '.join(known)}."
                )
            if not any(clause.columns <= {*names} for names in columns.values()):
                raise InputError(
                    f"--where: no dataset has all of {', '.join(sorted(clause.columns))}. "
                    "Give each dataset's columns a clause of their own, joined by `and`."
                )

    def admits(self, row: Mapping[str, Any]) -> bool:
        """Whether the row meets every clause that it has the columns for."""
        return all(clause.holds(row) for clause in self._clauses if clause.columns <= row.keys())


class _Clause:
    def __init__(self, test: nodes.Expr) -> None:
        branch = nodes.If(test, [nodes.Output([nodes.TemplateData("true")])], [], [])
        tree = nodes.Template([branch]).set_lineno(1).set_environment(_JINJA)
        self.columns = {name.name for name in tree.find_all(nodes.Name)}
        try:
            self._template = _JINJA.from_string(tree)  # type: ignore[arg-type]
        except (TemplateError, RecursionError) as error:
            raise InputError(f"--where: {error}") from None

    def holds(self, row: Mapping[str, Any]) -> bool:
        cells = {name: _NULL if row[name] is None else row[name] for name in self.columns}
        try:
            return bool(self._template.render(cells))
        except Exception as error:  # An expression can raise whatever its operators and methods do.
            raise InputError(
                f"--where: the clause on {', '.join(sorted(self.columns))} fails for task "
                f'"{row["task_id"]}" ({error}). Check it against the types of those columns.'
            ) from None


def _parsed(expression: str) -> nodes.Expr:
    why = f"it is over {_MAX_CHARACTERS:,} characters"
    try:
        if len(expression) <= _MAX_CHARACTERS:
            match _JINJA.parse(f"{{{{ {expression} }}}}").body:
                case [nodes.Output(nodes=[parsed])] if not isinstance(parsed, nodes.Tuple):
                    return parsed
            why = "it is not one expression"
    except (TemplateError, RecursionError) as error:
        why = str(error).replace("print statement", "expression").splitlines()[0]
    raise InputError(
        f"--where: cannot read {expression[:200]!r} ({why}). Write it as in Python: {_EXAMPLE}"
    )


def _conjuncts(test: nodes.Expr) -> Iterator[nodes.Expr]:
    if isinstance(test, nodes.And):
        yield from _conjuncts(test.left)
        yield from _conjuncts(test.right)
    else:
        yield test


@dataclass(frozen=True)
class Selection:
    """A run, with all that decides which of its rows are written. `reviews` are by pair id.

    `pairs.where` acts as early as its columns allow: on a task, else on a pair, else on a row. So
    the counts, the caps, the report and the audit are all of the data that is written.
    """

    folder: Folder
    recipe: Recipe
    labels: Labels = field(default_factory=Labels)
    reviews: Mapping[str, Review] = field(default_factory=dict)
    accepted_only: bool = False

    @classmethod
    def of(cls, folder: Folder, recipe: Recipe, decisions: Decisions | None = None) -> Self:
        """With the run's labels and reviews. `decisions` take the place of the stored ones."""
        labels = read_labels(folder, read_labeller(folder))
        accepted_only = (decisions or read_decisions(folder)).accepted_only
        return cls(folder, recipe, labels, standing_reviews(folder), accepted_only)

    @cached_property
    def kept(self) -> KeptColumns:
        return KeptColumns(
            self.recipe.tasks.keep or (), map(dict, EPISODES.column(self.folder, "kept"))
        )

    @cached_property
    def schemas(self) -> dict[str, pa.Schema]:
        return schemas_of(self.folder, self.recipe, self.kept)

    @cached_property
    def row_filter(self) -> RowFilter:
        columns = {config: schema.names for config, schema in self.schemas.items()}
        return RowFilter(self.recipe.pairs.where, columns)

    @cached_property
    def _excluded(self) -> frozenset[str]:
        return frozenset(self.recipe.pairs.exclude_tasks)

    def why_left_out(self, episode: Episode) -> str | None:
        if episode.task_id in self._excluded:
            return EXCLUDED
        cells = {"task_id": episode.task_id, "play": episode.play} | self.kept.values(episode.kept)
        return None if self.row_filter.admits(cells) else FILTERED

    def played_tasks(self) -> Iterator[Task]:
        """The task of each episode that was played, and is not left out."""
        kept = (e for e in EPISODES.read(self.folder) if not self.why_left_out(e))
        return (episode.as_task() for episode in kept if episode.status == "done")

    def compare(self, episode: Episode) -> Iterator[Pair]:
        """The episode's comparisons, before any cap or review."""
        rules, rows = self.recipe.pairs, Rows(self.recipe, self.labels)
        for pair in Pairing(rules).comparisons(episode):
            if pair.is_rival and (reason := self.labels.why_unwanted(episode, pair.chosen, rules)):
                yield replace(pair, reasons=(*pair.reasons, reason))
            elif rules.where and not pair.reasons:
                row = rows.of_pair(episode, pair) | self.kept.values(episode.kept)
                yield pair if self._admits("dpo", row) else replace(pair, reasons=(FILTERED,))
            else:
                yield pair

    def rows(self, episode: Episode, pairs: Sequence[Pair]) -> Iterator[NamedRow]:
        """The episode's rows that pass the filter, each with the kept columns.

        `pairs` are all its comparisons. An SFT row need not rest on a pair, but it goes too if
        review has left its turn with none.
        """
        paired = {pair.turn for pair in pairs if not pair.reasons}
        reviewed = ((pair.turn, self.reviews.get(pair.pair_id)) for pair in pairs)
        rejected = {turn for turn, review in reviewed if review and not review.accept}
        kept = self.kept.values(episode.kept)
        for config, row in Rows(self.recipe, self.labels).of(episode, pairs):
            is_unpaired_sft = config == "sft" and row["turn"] not in paired
            if is_unpaired_sft and (self.accepted_only or row["turn"] in rejected):
                continue
            if self._admits(config, row | kept):
                yield config, row | kept

    def _admits(self, config: str, row: Row) -> bool:
        if not self.recipe.pairs.where:
            return True
        return self.row_filter.admits({name: row.get(name) for name in self.schemas[config].names})
