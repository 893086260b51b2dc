"""The `odqs` command. Results go to standard output; progress and logs go to standard error."""

import json
import logging
import sys
from collections.abc import Iterable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

import odqs_pipelines as jobs
from odqs.errors import InputError, OdqsError
from odqs.recipe.text import parse_overrides
from odqs_pipelines import telling
from odqs_pipelines.display import ConsoleLog, console, printable
from odqs_pipelines.exporting import REPORT_FILE
from odqs_pipelines.exporting.example import example_pair
from odqs_pipelines.exporting.exclusion import read_ids
from odqs_pipelines.exporting.record import Format
from odqs_pipelines.interrupts import Terminated, sigterm_interrupts

app = typer.Typer(
    help="Generate preference pairs that teach language models to ask good questions.",
    add_completion=False,
    no_args_is_help=True,
    # Typer's own tracebacks can show local variables, and those can hold keys.
    pretty_exceptions_enable=False,
)

Run = Annotated[str, typer.Argument(metavar="DIR", help="A run's folder or URL.")]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Set a recipe key. May be repeated."),
]
Address = Annotated[
    str | None, typer.Option(help="A Ray cluster. By default RAY_ADDRESS, else this machine.")
]


@app.command()
def run(
    recipe: Annotated[str, typer.Argument(help="A YAML file, or a shipped name: quickstart, ...")],
    out: Annotated[
        str | None,
        typer.Option(
            metavar="DIR", help="A folder or URL. By default, runs/ and the recipe's name."
        ),
    ] = None,
    settings: Settings = None,
    address: Address = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check recipe and tasks, and load no model.")
    ] = False,
) -> None:
    """Generate episodes, then export them. The same command resumes."""
    overrides = parse_overrides(settings or [])
    if dry_run:
        _print(telling.plan_lines(jobs.plan(recipe, overrides=overrides)))
        return
    out = out or f"runs/{Path(recipe).stem}"
    # Ray prints notices of its own.
    with redirect_stdout(sys.stderr):
        summary = jobs.generate(
            recipe, out=out, overrides=overrides, address=address, progress=True
        )
    if pair := example_pair(out):
        _print([*telling.pair_lines(pair), ""])
    _print([*telling.summary_lines(summary), f"{'Written':<11}{out}"])
    raise typer.Exit(0 if summary.complete else 3)


@app.command()
def export(
    run: Run,
    settings: Settings = None,
    exclude: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Leave out the tasks that it lists, one id a line."),
    ] = None,
    format: Annotated[
        Format, typer.Option(help="jsonl also writes the datasets under jsonl/.")
    ] = "parquet",
) -> None:
    """Rebuild the datasets from episodes/, under other pairs.* rules if given."""
    overrides = parse_overrides(settings or [])
    ids = [task_id for path in exclude or [] for task_id in read_ids(path)]
    summary = jobs.export(run, overrides=overrides, exclude_tasks=ids, format=format)
    _print(telling.summary_lines(summary))


@app.command()
def report(run: Run) -> None:
    """Write report.html again, under the last export's rules, and print its figures."""
    page = f"{run.rstrip('/')}/{REPORT_FILE}"
    _print([*telling.quality_lines(jobs.report(run)), f"{'Written':<11}{page}"])


@app.command()
def audit(
    run: Run,
    pairs: Annotated[int, typer.Option(help="How many to replay, one a task.")] = 200,
    settings: Settings = None,
    address: Address = None,
) -> None:
    """Replay a sample of pairs with fresh replies and attempts, and see if their order holds."""
    overrides = parse_overrides(settings or [])
    with redirect_stdout(sys.stderr):
        summary = jobs.audit(run, pairs=pairs, overrides=overrides, address=address)
    _print(telling.audit_lines(summary))


@app.command()
def merge(
    runs: Annotated[list[str], typer.Argument(metavar="RUN...", help="Two runs or more.")],
    out: Annotated[str, typer.Option(metavar="DIR", help="A new folder or URL.")],
    settings: Settings = None,
) -> None:
    """Join runs that differ only in their seeds and tasks, and export the result."""
    summary = jobs.merge(runs, out=out, overrides=parse_overrides(settings or []))
    _print([*telling.summary_lines(summary), f"{'Written':<11}{out}"])
    raise typer.Exit(0 if summary.complete else 3)


@app.command()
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
) -> None:
    """Upload the datasets and their card to the Hugging Face Hub, privately by default."""
    published = jobs.publish(
        run, repo_id, license=license, public=public, dry_run=dry_run, unfinished=unfinished
    )
    _print(telling.publication_lines(published))


@app.command()
def status(
    run: Run,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Show counts, pace and time left, also while the run is going."""
    now = jobs.status(run)
    _print([json.dumps(now.model_dump())] if as_json else telling.status_lines(now))


@app.command()
def grade(
    kind: Annotated[str, typer.Argument(help="math or code.")],
    file: Annotated[str, typer.Argument(help="Tasks, each with a response or a teacher_reply.")],
    settings: Settings = None,
) -> None:
    """Grade each row's response, or check its teacher_reply for a leak. Prints JSON lines."""
    _print(map(json.dumps, jobs.grade(kind, file, overrides=parse_overrides(settings or []))))


def _print(lines: Iterable[str]) -> None:
    for line in lines:
        typer.echo(printable(line))


def main() -> None:
    log = logging.getLogger("odqs")
    log.addHandler(ConsoleLog())
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        with sigterm_interrupts():
            app()
    except OdqsError as error:
        console.print(f"Error: {printable(str(error))}", style="red")
        sys.exit(2 if isinstance(error, InputError) else 1)
    except SystemExit as ending:
        # Typer turns every interrupt into the status for Ctrl-C.
        if ending.code == 130:
            console.print("Interrupted. What had finished is saved, and the same command goes on.")
            sys.exit(143 if Terminated.happened else 130)
        raise
