"""`odqs publish`: a run's datasets and card, as one commit on the Hugging Face Hub."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from odqs.core.errors import InputError
from odqs.core.log import log
from odqs.recipe import Recipe
from odqs.storage.folder import Folder
from odqs.storage.run import read_recipe
from odqs_pipelines.inputs import Location
from odqs_pipelines.jobs.export.origins import is_merged
from odqs_pipelines.jobs.export.record import recipe_as_exported
from odqs_pipelines.jobs.publish.staging import stage
from odqs_pipelines.jobs.publish.target import NO_LICENSE, Target, checked_target
from odqs_pipelines.results.advice import why_no_pairs
from odqs_pipelines.results.summary import Summary

if TYPE_CHECKING:
    from odqs_pipelines.jobs.publish.hub import Repository


_ALL_WITHHELD = "each one holds the gold answer. Train from the folder itself"


@dataclass(frozen=True)
class Publication:
    """What was uploaded, or would be. `files` maps names to bytes. A dry run has no `url`."""

    repo_id: str
    url: str | None
    public: bool
    license: str | None
    files: dict[str, int]
    removed: list[str]
    rows: dict[str, dict[str, int]]
    warnings: list[str]


def publish(
    run: Location,
    repo_id: str,
    *,
    license: str | None = None,
    public: bool = False,
    dry_run: bool = False,
    unfinished: bool = False,
) -> Publication:
    """Upload the datasets, under the last export's rules. The run's folder is only read.

    `license` is the recipe's `publish.license` unless it is given. A dry run needs no token and
    no network.
    """
    folder = Folder(run)
    recipe = recipe_as_exported(folder)
    target = checked_target(repo_id, license or recipe.publish.license, public)
    repository = None if dry_run else _connect(target)
    with tempfile.TemporaryDirectory(prefix="odqs-publish-") as into:
        staged = stage(folder, recipe, target, Path(into))
        summary, warnings = staged.summary, staged.warnings
        if not (summary.complete or unfinished):
            finish = "Finish the runs in it and merge again" if is_merged(folder) else "Finish it"
            raise InputError(
                f"{folder} is unfinished: {summary.failed + summary.pending:,} of its "
                f"{summary.tasks:,} tasks are missing. {finish}, or pass --unfinished."
            )
        if not _has_training_rows(summary):
            why = _ALL_WITHHELD if summary.pairs else why_no_pairs(summary, recipe)
            raise InputError(f"{folder} has no pairs to publish: {why}.")
        sizes = {name: path.stat().st_size for name, path in staged.files.items()}
        message = f"Publish {sum(summary.rows['dpo'].values()):,} pairs with ODQS"
        removed = repository.replace(staged.files, message) if repository else []

    if not target.license:
        warnings.append(NO_LICENSE)
    if repository and public and not repository.public:
        warnings.append(
            f"{repo_id} was private and stays so, since making it public would also show its "
            "earlier commits. Change that in its settings on the Hub."
        )
    if removed and recipe.pairs.exclude_tasks:
        warnings.append("Excluded tasks that were published before remain in earlier commits.")
    return Publication(
        repo_id=repo_id,
        url=repository.url if repository else None,
        public=repository.public if repository else public,
        license=target.license,
        files=sizes,
        removed=removed,
        rows=summary.rows,
        warnings=warnings,
    )


def check_publishing(recipe: Recipe) -> None:
    """Refuse, before any model loads, a `publish` section that would fail when the run ends."""
    if (wanted := recipe.publish).repo_id:
        _connect(checked_target(wanted.repo_id, wanted.license, wanted.public))


def publish_if_complete(folder: Folder, summary: Summary) -> Publication | None:
    """Publish a run that has just been exported, if its recipe names a repository."""
    if not (wanted := read_recipe(folder).publish).repo_id:
        return None
    if not (summary.complete and _has_training_rows(summary)):
        why = "has no pairs" if summary.complete else "is incomplete"
        log.warning("The run %s, so it was not published to %s.", why, wanted.repo_id)
        return None
    published = publish(folder.url, wanted.repo_id, public=wanted.public)
    for warning in published.warnings:
        if warning not in summary.warnings:
            log.warning("%s", warning)
    log.info("Published %s (%s).", published.url, "public" if published.public else "private")
    return published


def _has_training_rows(summary: Summary) -> bool:
    return bool(summary.rows["dpo"] or summary.rows["sft"])


def _connect(target: Target) -> "Repository":
    # The Hub's client is slow to import, which no other command should pay.
    from odqs_pipelines.jobs.publish.hub import Repository

    if not target.license:
        raise InputError(NO_LICENSE)
    return Repository(target)
