"""`odqs publish`: a run's datasets and card, as one commit on the Hugging Face Hub."""

import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, field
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
from odqs_pipelines.jobs.export.row_filter import with_filter
from odqs_pipelines.jobs.export.rows import SCHEMAS
from odqs_pipelines.jobs.publish.findings import Finding, declined, described
from odqs_pipelines.jobs.publish.target import NO_LICENSE, Target, checked_target
from odqs_pipelines.results.advice import why_no_pairs
from odqs_pipelines.results.summary import Summary

if TYPE_CHECKING:
    from odqs_pipelines.jobs.publish.hub import Repository


_ALL_WITHHELD = "each one holds the gold answer. Train from the folder itself"
_REMEDY = "`odqs publish --redact` replaces them, and `odqs export --exclude` leaves tasks out."


class _Declined(InputError):
    """The user was asked whether to upload the findings, and said no."""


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
    findings: list[Finding] = field(default_factory=list)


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
    strict: bool = False,
) -> Publication:
    """Upload the datasets, under the last export's rules. The run's folder is only read.

    `license` is the recipe's `publish.license` unless it is given. A dry run needs no token and
    no network. `only` names the datasets to upload, and `where` narrows their rows.

    Private values are a warning, and at a terminal a question. `redact` replaces them, and `strict`
    refuses any that would go up.
    """
    # The scan's libraries are slow to import, which no other command should pay.
    from odqs_pipelines.jobs.publish.staging import stage

    datasets = _datasets(only)
    folder = Folder(run)
    recipe = with_filter(recipe_as_exported(folder), where)
    target = checked_target(repo_id, license or recipe.publish.license, public)
    repository = None if dry_run else _connect(target)
    with tempfile.TemporaryDirectory(prefix="odqs-publish-") as into:
        staged = stage(folder, recipe, target, Path(into), datasets=datasets, redact=redact)
        summary, warnings = staged.summary, staged.warnings
        if not (summary.complete or unfinished):
            finish = "Finish the runs in it and merge again" if is_merged(folder) else "Finish it"
            raise InputError(
                f"{folder} is unfinished: {summary.failed + summary.pending:,} of its "
                f"{summary.tasks:,} tasks are missing. {finish}, or pass --unfinished."
            )
        rows = {name: summary.rows[name] for name in datasets}
        if not (_has_training_rows(summary) if only is None else any(rows.values())):
            why = _ALL_WITHHELD if summary.pairs else why_no_pairs(summary, recipe)
            if recipe.pairs.where:
                why = "the filter (--where or pairs.where) may be too narrow. Try a wider one"
            raise InputError(f"{folder} has no pairs to publish: {why}.")
        if staged.findings and not redact:
            _consent(staged.findings, strict=strict, ask=not dry_run)
        sizes = {name: path.stat().st_size for name, path in staged.files.items()}
        pairs = sum(summary.rows["dpo"].values())
        message = f"Publish {f'{pairs:,} pairs' if pairs else ', '.join(datasets)} with ODQS"
        removed = repository.replace(staged.files, message) if repository else []

    warnings += [f"{'Redacted' if redact else 'Found'}: {s}" for s in described(staged.findings)]
    if staged.findings and not redact:
        warnings.append(f"These values may be private. {_REMEDY}")
    if not target.license:
        warnings.append(NO_LICENSE)
    if repository and public and not repository.public:
        warnings.append(
            f"{repo_id} was private and stays so, since making it public would also show its "
            "earlier commits. Change that in its settings on the Hub."
        )
    if removed and recipe.pairs.exclude_tasks:
        warnings.append("Excluded tasks that were published before remain in earlier commits.")
    if removed and (redact or where or only is not None):
        warnings.append("What is now redacted or left out may remain in earlier commits.")
    return Publication(
        repo_id=repo_id,
        url=repository.url if repository else None,
        public=repository.public if repository else public,
        license=target.license,
        files=sizes,
        removed=removed,
        rows=rows,
        warnings=warnings,
        findings=staged.findings,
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
    try:
        published = publish(folder.url, wanted.repo_id, public=wanted.public)
    except _Declined as refusal:
        log.warning("%s", refusal)
        return None
    for warning in published.warnings:
        if warning not in summary.warnings:
            log.warning("%s", warning)
    log.info("Published %s (%s).", published.url, "public" if published.public else "private")
    return published


def _datasets(only: str | Iterable[str] | None) -> list[str]:
    if only is None:
        return list(SCHEMAS)
    names = (only if isinstance(only, str) else ",".join(only)).lower().replace(",", " ").split()
    if not names or set(names) - SCHEMAS.keys():
        raise InputError(
            f'--only "{",".join(names)}": name one or more of {", ".join(SCHEMAS)}, as in dpo,sft.'
        )
    return [name for name in SCHEMAS if name in names]


def _consent(findings: list[Finding], *, strict: bool, ask: bool) -> None:
    """Raise unless the findings may go up as they are."""
    refusal = f"Nothing was published, since some values may be private. {_REMEDY}"
    if strict:
        raise InputError(" ".join([refusal, *described(findings)]))
    if ask and declined(findings):
        raise _Declined(refusal)


def _has_training_rows(summary: Summary) -> bool:
    return bool(summary.rows["dpo"] or summary.rows["sft"])


def _connect(target: Target) -> "Repository":
    # The Hub's client is slow to import, which no other command should pay.
    from odqs_pipelines.jobs.publish.hub import Repository

    if not target.license:
        raise InputError(NO_LICENSE)
    return Repository(target)
