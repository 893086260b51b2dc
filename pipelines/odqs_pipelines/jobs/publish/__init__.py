"""`odqs publish`: upload a run's datasets and card to the Hugging Face Hub, in one commit.

Every reason to refuse is checked before the repository is created or written to.
"""

import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from odqs.core.errors import InputError
from odqs.core.log import log
from odqs.recipe import Recipe
from odqs.storage.folder import Folder
from odqs.storage.run import read_recipe
from odqs_pipelines.inputs import Location
from odqs_pipelines.jobs.export.decisions import recipe_as_exported
from odqs_pipelines.jobs.export.schemas import SCHEMAS
from odqs_pipelines.jobs.export.selection import with_filter
from odqs_pipelines.results.rules import check_verdict, diagnosis
from odqs_pipelines.results.summary import Summary

# The Hub's client and the scan's libraries are slow to import, which other commands should not pay.
if TYPE_CHECKING:
    from odqs_pipelines.jobs.publish.privacy import Finding

TRAINING_DATASETS = ("dpo", "sft", "kto")
_ALL_WITHHELD = "Its rows all hold the right answer, or fail the filter."
_WAYS_PAST_PRIVATE_TEXT = (
    "--redact replaces the values that were found, and `odqs export --exclude` leaves tasks out. "
    "Once you have read the rows, --allow-private uploads what remains. In a recipe, these flags "
    "are publish.redact and publish.allow_private."
)


@dataclass(frozen=True)
class Publication:
    """What was uploaded, or would be. `files` maps names to bytes. A dry run has no `url`.

    `findings` are the places that hold private values, or held them before they were redacted.
    """

    repo_id: str
    url: str | None
    public: bool
    license: str | None
    files: dict[str, int]
    removed: list[str]
    rows: dict[str, dict[str, int]]
    warnings: list[str]
    findings: list["Finding"]


def publish(
    run: Location,
    repo_id: str,
    *,
    license: str | None = None,
    public: bool = False,
    dry_run: bool = False,
    unfinished: bool = False,
    only: str | Iterable[str] | None = None,
    where: str | None = None,
    redact: bool = False,
    allow_private: bool = False,
    strict: bool = False,
    ignore_verdict: bool = False,
) -> Publication:
    """Upload the training datasets, or those that `only` names. The run's folder is only read.

    `where` narrows the rows. A dry run needs no token and no network. `license`, `redact` and
    `allow_private` add to the recipe's `publish` section, and `strict` withdraws `allow_private`.

    Private values are refused, unless `redact` replaces them or `allow_private` lets them go up.
    Only `allow_private` lets tasks that came from logs become public. A run whose verdict is not
    to train is refused, unless `ignore_verdict` is set.
    """
    from odqs_pipelines.jobs.publish.hub import NO_LICENSE, Repository, check_names
    from odqs_pipelines.jobs.publish.privacy import described
    from odqs_pipelines.jobs.publish.staging import stage

    datasets, folder = _datasets(only), Folder(run)
    recipe = with_filter(recipe_as_exported(folder), where)
    license = _license_id(license or recipe.publish.license)
    check_names(repo_id, license)
    redact = redact or recipe.publish.redact
    allow_private = not strict and (allow_private or _recipe_allows(recipe, repo_id, public))
    repository = None if dry_run else Repository(repo_id, license, public=public)
    is_public = repository.public if repository else public
    with tempfile.TemporaryDirectory(prefix="odqs-publish-") as into:
        staged = stage(folder, recipe, Path(into), datasets, repo_id, license, redact=redact)
        summary = staged.summary
        if not (summary.complete or unfinished):
            why = summary.why_incomplete
            raise InputError(f"{folder} is unfinished: {why}. Finish it, or pass --unfinished.")
        rows = {name: summary.rows[name] for name in datasets}
        if not any(rows.values()):
            why = _ALL_WITHHELD if summary.pairs else " ".join(diagnosis(summary, recipe))
            raise InputError(f"{folder} has no pairs to publish. {why}")
        check_verdict(summary, folder, ignore=ignore_verdict)
        findings = list(described(staged.findings))
        # All the reasons are given at once, since one --allow-private overrules them all.
        reasons = [*([] if redact else findings), *(staged.unscannable if is_public else [])]
        if reasons and not allow_private:
            raise InputError(
                f"Nothing was published, and {folder} is intact. Some text may be private. "
                f"{' '.join(reasons)} {_WAYS_PAST_PRIVATE_TEXT}"
            )
        sizes = {name: path.stat().st_size for name, path in staged.files.items()}
        message = f"Publish {', '.join(datasets)} with ODQS"
        removed = repository.replace(staged.files, message) if repository else []

    prefix = "Redacted" if redact else "Found"
    warnings = [*staged.warnings, *(f"{prefix}: {found}" for found in findings)]
    if not license:
        warnings.append(NO_LICENSE)
    if public and not is_public:
        warnings.append(
            f"{repo_id} was private and stays so, since making it public would also show its "
            "earlier commits. Change that in its settings on the Hub."
        )
    if removed:
        warnings.append("What is now excluded, redacted or left out may remain in earlier commits.")
    url = repository.url if repository else None
    return Publication(
        repo_id, url, is_public, license, sizes, removed, rows, warnings, staged.findings
    )


def check_publishing(recipe: Recipe) -> None:
    """Refuse, before any model loads, a `publish` section that would fail when the run ends."""
    if (wanted := recipe.publish).repo_id:
        from odqs_pipelines.jobs.publish.hub import Repository, check_names

        check_names(wanted.repo_id, license := _license_id(wanted.license))
        Repository(wanted.repo_id, license, public=wanted.public)


def publish_if_complete(folder: Folder, summary: Summary) -> Publication | None:
    """Publish a run that has just been exported, if its recipe names a repository."""
    if not (wanted := read_recipe(folder).publish).repo_id:
        return None
    if not (summary.complete and any(summary.rows[name] for name in TRAINING_DATASETS)):
        why = "has no pairs" if summary.complete else "is incomplete"
        log.warning("The run %s, so it was not published to %s.", why, wanted.repo_id)
        return None
    try:
        published = publish(folder.url, wanted.repo_id, public=wanted.public)
    except InputError as refusal:
        # The flags that the refusal names belong to another command than the one that is running.
        raise InputError(
            f"{refusal} The run is finished: go on with `odqs publish {folder} {wanted.repo_id}`."
        ) from None
    for warning in published.warnings:
        if warning not in summary.warnings:
            log.warning("%s", warning)
    log.info("Published %s (%s).", published.url, "public" if published.public else "private")
    return published


def _license_id(typed: str | None) -> str | None:
    return (typed or "").strip().lower() or None


def _datasets(only: str | Iterable[str] | None) -> list[str]:
    if only is None:
        return list(TRAINING_DATASETS)
    names = (only if isinstance(only, str) else ",".join(only)).lower().replace(",", " ").split()
    if not names or set(names) - SCHEMAS.keys():
        raise InputError(
            f'--only "{",".join(names)}": name one or more of {", ".join(SCHEMAS)}, as in dpo,sft.'
        )
    return [name for name in SCHEMAS if name in names]


def _recipe_allows(recipe: Recipe, repo_id: str, public: bool) -> bool:
    """A recipe's `allow_private` holds only for the repository and the audience that it names."""
    wanted = recipe.publish
    is_same_audience = wanted.repo_id in (None, repo_id) and (wanted.public or not public)
    return wanted.allow_private and is_same_audience
