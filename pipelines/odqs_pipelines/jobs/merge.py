"""`odqs merge`: one run from several that differ only in their seeds, tasks and rounds.

Splits go by a task's family, which merging keeps, so no task can be on both sides of one.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from odqs.core.errors import InputError
from odqs.core.log import log
from odqs.core.records import Episode
from odqs.curiosity import LABELS, Labeller, check_types, read_labeller
from odqs.recipe import Recipe
from odqs.recipe.keys import Publish, Stop
from odqs.recipe.resume import changes_to_data
from odqs.storage.folder import Folder
from odqs.storage.lease import leased
from odqs.storage.run import (
    Status,
    check_usable,
    is_run,
    read_status,
    write_recipe,
    write_status,
)
from odqs.storage.shards import EPISODES
from odqs_pipelines.inputs import Location
from odqs_pipelines.jobs.export import export
from odqs_pipelines.jobs.export.decisions import (
    REVIEWS_FILE,
    Decisions,
    add_reviews,
    is_merged,
    read_origins,
    recipe_as_exported,
    standing_decisions,
    standing_reviews,
    with_rules,
    write_decisions,
    write_origins,
)
from odqs_pipelines.jobs.export.selection import EXCLUDED, FILTERED, Selection
from odqs_pipelines.results.summary import Summary, why_incomplete

_EPISODES_A_SHARD = 500
# These go into the merge's decisions and not its recipe, so that they can be cleared.
_NOTHING_LEFT_OUT: dict[str, Any] = {"pairs.exclude_tasks": [], "pairs.where": None}


def merge(
    runs: Sequence[Location], *, out: Location, overrides: Mapping[str, Any] | None = None
) -> Summary:
    """Join `runs` into the new run `out`, and export it.

    Its pair rules and splits are those of the first run's last export, changed by `overrides`.
    The exclusions, filters and reviews of every run hold for the whole merge.
    """
    if isinstance(runs, str) or len(runs) < 2:
        raise InputError("Name two runs or more to merge.")
    folders = [Folder(run) for run in runs]
    parts = [(folder, recipe_as_exported(folder)) for folder in folders]
    recipe = with_rules(_shared_recipe(parts), overrides or {})
    origins = [origin for part in parts for origin in read_origins(*part)]
    labelled = _labelled(folders)
    check_types(recipe.pairs, labelled=bool(labelled))
    decisions = _joint_decisions(folders)
    reviews = [review for folder in folders for review in standing_reviews(folder).values()]
    merged, joiner = Folder(out), _Joiner()
    _check_new(merged)
    with leased(merged):
        _check_new(merged)
        for name in (*merged.names(EPISODES.name), REVIEWS_FILE):
            merged.remove(name)
        write_origins(merged, [o for i, o in enumerate(origins) if o not in origins[:i]])
        for part in parts:
            episodes = joiner.episodes(*part)
            while batch := list(islice(episodes, _EPISODES_A_SHARD)):
                EPISODES.write(merged, batch)
        if joiner.renamed:
            log.warning("%d task(s) had another task's id, and are now ID@HASH.", joiner.renamed)
        _carry_labels(labelled, merged)
        if reviews:
            # The later review stands, so a rejection does if two runs disagree.
            add_reviews(merged, sorted(reviews, key=lambda review: not review.accept))
        write_status(merged, joiner.status)
        write_decisions(merged, decisions.adding(tuple(sorted(joiner.excluded))))
        # The recipe comes last: until it is there, no command takes the folder for a run.
        write_recipe(merged, recipe)
        summary = export(out)
        write_status(merged, joiner.status.model_copy(update={"pairs": summary.pairs}))
        return summary


def _joint_decisions(folders: Sequence[Folder]) -> Decisions:
    each = [standing_decisions(folder) for folder in folders]
    if len({(own.filters, own.accepted_only) for own in each}) > 1:
        log.warning("These runs have different filters. A row of the merge must meet them all.")
    joint = Decisions(accepted_only=any(own.accepted_only for own in each))
    return joint.adding((), *(text for own in each for text in own.filters))


def _shared_recipe(parts: Sequence[tuple[Folder, Recipe]]) -> Recipe:
    """The first run's recipe, if one card can describe every run by it."""
    (leader, first), *others = parts
    shared = with_rules(first, _NOTHING_LEFT_OUT)
    for folder, recipe in others:
        source = {key: getattr(first.tasks, key) for key in ("subset", "split", "keep")}
        alike = {"seed": first.seed, "tasks": recipe.tasks.model_copy(update=source)}
        # A later round is played by the same student, with the adapter that it has gained.
        adapter = {"adapter_hash": first.student.adapter_hash}
        alike["student"] = recipe.student.model_copy(update=adapter)
        if changes := changes_to_data(first, recipe.model_copy(update=alike)):
            raise InputError(
                f"Cannot merge {leader} with {folder}, since their scores would not mean the same: "
                f"{changes[0]}. Merge runs that differ in seed, tasks and student.adapter."
            )
        own = with_rules(recipe, _NOTHING_LEFT_OUT)
        if (own.pairs, own.splits) != (shared.pairs, shared.splits):
            log.warning("%s has other pair rules or splits. Those of %s apply.", folder, leader)
    kept = tuple(dict.fromkeys(name for _, recipe in parts for name in recipe.tasks.keep))
    tasks = first.tasks.model_copy(update={"keep": kept})
    return shared.model_copy(update={"tasks": tasks, "stop": Stop(), "publish": Publish()})


def _labelled(folders: Sequence[Folder]) -> list[tuple[Folder, Labeller]]:
    """The runs whose labels the merge carries: all that have some, if one judge gave them."""
    found = [(folder, labeller) for folder in folders if (labeller := read_labeller(folder))]
    if any(found[0][1].changes(labeller.recipe) for _, labeller in found[1:]):
        log.warning("These runs' labels are by different judges, so the merge carries none.")
        return []
    return found


def _carry_labels(parts: Sequence[tuple[Folder, Labeller]], merged: Folder) -> None:
    LABELS.remove(merged)
    if parts:
        joint = Labeller(recipe=parts[0][1].recipe, usd=sum(each.usd for _, each in parts))
        for batch in (batch for part in parts for batch in LABELS.batches(*part)):
            LABELS.write(merged, joint, list(batch))


def _check_new(folder: Folder) -> None:
    """Refuse a folder that holds a run, unless that is an interrupted merge."""
    check_usable(folder)
    if is_run(folder) and not (is_merged(folder) and not folder.exists("recipe.yaml")):
        raise InputError(f"{folder} already holds a run. Use another --out.")


@dataclass
class _Joiner:
    """Gives each task one id, and each of its episodes a play number of its own."""

    status: Status = field(default_factory=lambda: Status(state="finished"))
    excluded: set[str] = field(default_factory=set)
    renamed: int = 0
    _ids: dict[str, str] = field(default_factory=dict)
    _taken: set[str] = field(default_factory=set)
    _plays: Counter[str] = field(default_factory=Counter)
    _seen: set[int] = field(default_factory=set)

    def episodes(self, folder: Folder, recipe: Recipe) -> Iterator[Episode]:
        theirs, total = read_status(folder), self.status
        selection, fingerprints, read = Selection(folder, recipe), set(), 0
        unplayed = set(recipe.pairs.exclude_tasks)
        for episode in EPISODES.read(folder):
            read += 1
            task_id, left_out = self._id(episode), selection.why_left_out(episode)
            if left_out == EXCLUDED:
                self.excluded.add(task_id)
                unplayed.discard(episode.task_id)
            renamed = replace(episode, task_id=task_id, play=self._plays[task_id])
            # A filter on `task_id` or `play` may not know the episode by its new ones.
            if left_out == FILTERED and not selection.why_left_out(renamed):
                continue
            if (fingerprint := _fingerprint(episode, recipe)) in self._seen:
                continue
            fingerprints.add(fingerprint)
            total.tasks += 1
            total.done += episode.status == "done"
            total.skipped += episode.status == "skipped"
            yield renamed
            self._plays[task_id] += 1
        self._seen |= fingerprints
        # Another run may have played a task that this one excluded and never reached.
        self.excluded |= unplayed
        total.seconds += theirs.seconds
        total.tokens += theirs.tokens
        total.usd += theirs.usd
        total.refused = total.refusing(theirs.refused)
        if why := why_incomplete(theirs, read):
            log.warning("%s is incomplete: %s. Finish it and merge again.", folder, why)
            total.tasks += max(0, theirs.tasks - read)
            total.state, total.reason = "incomplete", "a merged run was unfinished"

    def _id(self, episode: Episode) -> str:
        if (task_id := self._ids.get(episode.task_hash)) is None:
            task_id = episode.task_id
            if task_id in self._taken:
                task_id = f"{task_id}@{episode.task_hash}"
                self.renamed += 1
            self._ids[episode.task_hash] = task_id
            self._taken.add(task_id)
        return task_id


def _fingerprint(episode: Episode, recipe: Recipe) -> int:
    """A hash that is equal for copies of an episode, and for two plays under one seed.

    Only the first messages count, since batching can make such plays drift apart later.
    """
    if not episode.turns:
        return hash((episode.task_hash, recipe.seed, recipe.student.adapter_hash, episode.play))
    first = episode.turns[0]
    said = (candidate.completion for candidate in first.candidates)
    return hash((episode.task_hash, first.work and first.work.steps, *said))
