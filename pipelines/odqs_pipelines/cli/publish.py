"""The `odqs publish` command, and what it prints."""

from collections.abc import Iterator
from typing import Annotated

import typer
from rich.filesize import decimal

import odqs_pipelines as jobs
from odqs_pipelines.cli.arguments import IgnoreVerdict, Run, Where
from odqs_pipelines.cli.messages import Result, counted, warned
from odqs_pipelines.jobs.publish import Publication


def publish(
    run: Run,
    repo_id: Annotated[str, typer.Argument(metavar="REPO_ID", help="OWNER/NAME on the Hub.")],
    license: Annotated[
        str | None,
        typer.Option(metavar="ID", help="mit, cc-by-4.0, ... By default, publish.license."),
    ] = None,
    public: Annotated[bool, typer.Option("--public", help="Let anyone see it.")] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List what would go up, with no network.")
    ] = False,
    unfinished: Annotated[
        bool, typer.Option("--unfinished", help="Publish although tasks are missing.")
    ] = False,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="NAMES", help="The datasets to upload. By default, dpo,sft,kto."),
    ] = None,
    where: Where = None,
    redact: Annotated[
        bool, typer.Option("--redact", help="Replace private values with placeholders.")
    ] = False,
    allow_private: Annotated[
        bool,
        typer.Option("--allow-private", help="Upload private values, and let logs be public."),
    ] = False,
    strict: Annotated[
        bool, typer.Option("--strict", help="Overrule the recipe's publish.allow_private.")
    ] = False,
    ignore_verdict: IgnoreVerdict = False,
) -> Result:
    """Upload the datasets and their card to the Hugging Face Hub, privately by default."""
    published = jobs.publish(
        run,
        repo_id,
        license=license,
        public=public,
        dry_run=dry_run,
        unfinished=unfinished,
        only=only or None,
        where=where,
        redact=redact,
        allow_private=allow_private,
        strict=strict,
        ignore_verdict=ignore_verdict,
    )
    return Result(publication_lines(published))


def publication_lines(publication: Publication) -> Iterator[str]:
    yield from (f"{decimal(size):>9}  {name}" for name, size in publication.files.items())
    yield from (f"{'removed':>9}  {name}" for name in publication.removed)
    yield from (f"{config:<11}{counted(rows)}" for config, rows in publication.rows.items())
    yield from warned(publication.warnings)
    terms = (
        f"{'public' if publication.public else 'private'}, {publication.license or 'no licence'}"
    )
    if publication.url:
        yield f"{'Published':<11}{publication.url} ({terms})"
    else:
        yield f"{'Dry run':<11}these files would go to {publication.repo_id} ({terms})"
