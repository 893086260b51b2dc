"""What the user has decided about a run's data, in decisions.json, reviews.jsonl and merged.json.

These files are stored with the run, as episodes are, and are never derived. Exclusions and filters
hold until the user clears them, wherever they were given: on the command line, or in an earlier
recipe. Reviews apply to every later export.
"""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, StrictBool, TypeAdapter, ValidationError

from odqs.core.errors import InputError
from odqs.recipe import PairRules, Recipe
from odqs.recipe.keys import Tasks
from odqs.recipe.parsing import read_text
from odqs.storage import FORMAT_VERSION, require_known_format
from odqs.storage.folder import Folder
from odqs.storage.lease import awaited
from odqs.storage.run import MERGE_FILE, read_recipe
from odqs_pipelines.inputs import with_overrides
from odqs_pipelines.jobs.export.writer import Format

DECISIONS_FILE, SUMMARY_FILE = "decisions.json", "summary.json"
# The keys of a recipe whose values are kept until the user clears them.
LASTING_KEYS = ("pairs.exclude_tasks", "pairs.where")
REVIEWS_FILE = "reviews.jsonl"
# A lease of its own, so that a reviewer need not wait for an export.
_REVIEW_LEASE = ".lease-review"


class Decisions(BaseModel, frozen=True, extra="forbid"):
    """The ids of excluded tasks, and the filters that every row must meet.

    Under `accepted_only`, a pair is written only if a review has accepted it.
    `overrides` and `format` are the options of the last export, which later jobs keep to.
    """

    format_version: int = FORMAT_VERSION
    exclude_tasks: tuple[str, ...] = ()
    filters: tuple[str, ...] = ()
    accepted_only: bool = False
    overrides: dict[str, Any] = {}
    format: Format = "parquet"

    def adding(self, exclude_tasks: tuple[str, ...], *filters: str | None) -> Self:
        """These decisions, with more excluded tasks and filters."""
        more = {
            "exclude_tasks": tuple(dict.fromkeys((*self.exclude_tasks, *exclude_tasks))),
            "filters": tuple(dict.fromkeys((*self.filters, *filter(None, filters)))),
        }
        return self.model_copy(update=more)

    def including(self, rules: PairRules) -> Self:
        return self.adding(rules.exclude_tasks, rules.where)

    def applied_to(self, recipe: Recipe) -> Recipe:
        """The recipe, with these overrides, and with these exclusions and filters added."""
        recipe = with_rules(recipe, self.overrides)
        every = self.including(recipe.pairs)
        clauses = [f"({text})" if len(every.filters) > 1 else text for text in every.filters]
        lasting = {"exclude_tasks": every.exclude_tasks, "where": " and ".join(clauses) or None}
        return with_rules(recipe, {"pairs": lasting})


def read_decisions(folder: Folder) -> Decisions:
    name = DECISIONS_FILE if folder.exists(DECISIONS_FILE) else SUMMARY_FILE
    if (content := folder.read(name)) is None:
        return Decisions()
    try:
        if name == SUMMARY_FILE:
            return _LastExport.model_validate_json(content).decisions(read_recipe(folder))
        decisions = Decisions.model_validate_json(content.decode("utf-8-sig"))
    except (ValidationError, UnicodeDecodeError):
        # To fall back on the recipe would quietly bring excluded tasks back.
        raise InputError(
            f"{folder}/{name} is damaged, so it is unknown which rows were left out. Restore it, "
            "or delete it and give each --exclude and --where to `odqs export` again."
        ) from None
    require_known_format(folder, decisions.format_version)
    return decisions


class _LastExport(BaseModel):
    """The decisions as summary.json shows them, for a run that has no decisions.json."""

    pair_rules: PairRules
    splits: dict[str, float] = {}
    accepted_only: bool = False
    format: Format = "parquet"

    def decisions(self, recipe: Recipe) -> Decisions:
        rules = {"pairs": self.pair_rules, "splits": self.splits or recipe.splits}
        overrides = changed_rules(recipe, recipe.model_copy(update=rules))
        last = Decisions(accepted_only=self.accepted_only, overrides=overrides, format=self.format)
        return last.including(self.pair_rules)


def standing_decisions(folder: Folder) -> Decisions:
    """The stored decisions, with the exclusions and the filter of the run's recipe."""
    recipe, stored = read_recipe(folder), read_decisions(folder)
    return stored.including(with_rules(recipe, stored.overrides).pairs)


def write_decisions(folder: Folder, decisions: Decisions) -> None:
    folder.write(DECISIONS_FILE, decisions.model_dump_json(indent=2).encode())


def recipe_as_exported(folder: Folder) -> Recipe:
    """The run's recipe, with the user's decisions applied."""
    recipe = read_recipe(folder)
    return read_decisions(folder).applied_to(recipe)


def with_rules(recipe: Recipe, overrides: Mapping[str, Any]) -> Recipe:
    for key in overrides:
        if key.partition(".")[0] not in ("pairs", "splits"):
            hint = "Set pairs.k" if key == "score.k" else "For anything else, start a new run"
            raise InputError(f"{key}: export can change only pairs.* and splits. {hint}.")
    return with_overrides(recipe, overrides)


def rules_of(recipe: Recipe) -> dict[str, Any]:
    """All that an export may change, by dotted key."""
    pairs = recipe.pairs.model_dump(mode="json")
    return {f"pairs.{key}": value for key, value in pairs.items()} | {"splits": recipe.splits}


def changed_rules(before: Recipe, after: Recipe) -> dict[str, Any]:
    old, new = rules_of(before), rules_of(after)
    return {key: new.get(key) for key in old | new if new.get(key) != old.get(key)}


def read_ids(path: Path) -> list[str]:
    """Read a file with one task id on each line."""
    return [line.strip() for line in read_text(path).splitlines() if line.strip()]


class Review(BaseModel, frozen=True, extra="forbid"):
    """A decision about a pair. `model` names the model that made it, if one did.

    Nobody knows who made an `imported` decision. People made the others, on the review page.
    """

    pair_id: str
    accept: StrictBool
    model: str | None = None
    imported: bool = False

    @property
    def is_by_people(self) -> bool:
        return self.model is None and not self.imported


def read_reviews(folder: Folder) -> list[Review]:
    """Every stored review, the oldest first."""
    reviews = []
    content = (folder.read(REVIEWS_FILE) or b"").decode("utf-8-sig", errors="replace")
    for number, line in enumerate(content.split("\n"), 1):
        try:
            if line.strip():
                reviews.append(Review.model_validate_json(line))
        except ValidationError:
            # To skip the line might bring a rejected pair back.
            raise InputError(
                f"{folder}/{REVIEWS_FILE}, line {number}: this is no review. Restore the file, or "
                'write the line as {"pair_id": "...", "accept": false}.'
            ) from None
    return reviews


def standing_reviews(folder: Folder) -> dict[str, Review]:
    """The review that counts for each pair: people's, an imported one, or the latest model's."""
    by_rank = sorted(read_reviews(folder), key=lambda r: (r.is_by_people, r.imported))
    return {review.pair_id: review for review in by_rank}


def add_reviews(folder: Folder, reviews: Iterable[Review]) -> None:
    """Store reviews. Each replaces the same reviewer's earlier one of that pair."""
    with awaited(folder, _REVIEW_LEASE):
        latest: dict[tuple[str, str | None, bool], Review] = {}
        for review in (*read_reviews(folder), *reviews):
            latest.pop(key := (review.pair_id, review.model, review.imported), None)
            latest[key] = review
        _write_reviews(folder, latest.values())


def remove_review(folder: Folder, pair_id: str) -> None:
    """Undo people's decision about a pair."""
    with awaited(folder, _REVIEW_LEASE):
        others = (r for r in read_reviews(folder) if r.pair_id != pair_id or not r.is_by_people)
        _write_reviews(folder, others)


def _write_reviews(folder: Folder, reviews: Iterable[Review]) -> None:
    folder.write(REVIEWS_FILE, "".join(f"{r.model_dump_json()}\n" for r in reviews).encode())


class Origin(BaseModel, frozen=True):
    """Where a run's episodes came from: the parts of a recipe in which merged runs may differ."""

    seed: int
    tasks: Tasks
    adapter_hash: str | None = None


_ORIGINS = TypeAdapter(list[Origin])


def is_merged(folder: Folder) -> bool:
    return folder.exists(MERGE_FILE)


def read_origins(folder: Folder, recipe: Recipe) -> list[Origin]:
    if (content := folder.read(MERGE_FILE)) is None:
        adapter = recipe.student.adapter_hash
        return [Origin(seed=recipe.seed, tasks=recipe.tasks, adapter_hash=adapter)]
    try:
        return _ORIGINS.validate_json(content)
    except ValidationError:
        raise InputError(f"{folder}/{MERGE_FILE} is damaged. Merge the runs again.") from None


def write_origins(folder: Folder, origins: Sequence[Origin]) -> None:
    folder.write(MERGE_FILE, _ORIGINS.dump_json(list(origins), indent=2))
