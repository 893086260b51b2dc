"""The `odqs` command. Results go to standard output; progress and logs go to standard error."""

import atexit
import gc
import json
import logging
import os
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

import odqs_pipelines as jobs
from odqs.core.errors import InputError, OdqsError
from odqs.core.log import log
from odqs.recipe.parsing import parse_overrides
from odqs_pipelines.cli import messages
from odqs_pipelines.cli.messages import Result, example_pair
from odqs_pipelines.interrupts import Terminated, sigterm_interrupts
from odqs_pipelines.jobs.export import REPORT_FILE
from odqs_pipelines.jobs.export.decisions import read_ids
from odqs_pipelines.jobs.export.writer import Format
from odqs_pipelines.jobs.pilot import PILOT_FILE
from odqs_pipelines.jobs.prepare import TASKS_FILE
from odqs_pipelines.terminal import ConsoleLog, console, printable

# The exit status of a job that has work left, which the same command goes on with.
INCOMPLETE = 3

# The arguments and options that several commands take.
Run = Annotated[str, typer.Argument(metavar="DIR", help="A run's folder or URL.")]
Out = Annotated[str, typer.Option(metavar="DIR", help="A folder or URL.")]
RecipeName = Annotated[str, typer.Argument(help="A YAML file, or a shipped name: quickstart, ...")]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Set a recipe key. May be repeated."),
]
Address = Annotated[
    str | None, typer.Option(help="A Ray cluster. By default RAY_ADDRESS, else this machine.")
]
Where = Annotated[
    str | None,
    typer.Option(metavar="EXPRESSION", help="Keep the rows that meet it: \"language == 'de'\"."),
]
IgnoreVerdict = Annotated[
    bool, typer.Option("--ignore-verdict", help="Go on although the verdict is not to train.")
]

app = typer.Typer(
    help="Generate preference pairs that teach language models to ask good questions.",
    add_completion=False,
    no_args_is_help=True,
    # Typer's own tracebacks can show local variables, and those can hold keys.
    pretty_exceptions_enable=False,
)


def command(function: Callable[..., Result]) -> None:
    """Add a command. Whatever Ray or a library prints while it works goes to standard error."""

    @app.command()
    @wraps(function)
    def printing(**arguments: Any) -> None:
        with redirect_stdout(sys.stderr):
            result = function(**arguments)
        for line in result.lines:
            typer.echo(printable(line))
        raise typer.Exit(0 if result.complete else INCOMPLETE)


def _written(folder: str, file: str = "") -> str:
    """The last line of a result, which says where it is."""
    place = f"{folder.rstrip('/')}/{file}" if file else folder
    return f"{'Written':<11}{place}"


@command
def prepare(
    recipe: RecipeName,
    out: Out,
    settings: Settings = None,
    address: Address = None,
) -> Result:
    """Turn logs or complete tasks into tasks with facts, as DIR/tasks.jsonl. It resumes."""
    overrides = parse_overrides(settings)
    made = jobs.prepare(recipe, out=out, overrides=overrides, address=address, progress=True)
    return Result([*messages.preparation_lines(made), _written(out, TASKS_FILE)], made.complete)


@command
def pilot(
    recipe: RecipeName,
    out: Annotated[str, typer.Option(metavar="DIR", help="The folder or URL of the run to come.")],
    tasks: Annotated[int, typer.Option(metavar="N", help="How many to play.")] = 40,
    settings: Settings = None,
    address: Address = None,
) -> Result:
    """Play a random sample, forecast the whole run, and say whether to go on."""
    overrides = parse_overrides(settings)
    found = jobs.pilot(
        recipe, out=out, tasks=tasks, overrides=overrides, address=address, progress=True
    )
    return Result([*messages.pilot_lines(found), _written(out, PILOT_FILE)], found.complete)


@command
def run(
    recipe: RecipeName,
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
) -> Result:
    """Generate episodes, then export them. The same command resumes."""
    overrides = parse_overrides(settings)
    if dry_run:
        return Result(messages.plan_lines(jobs.plan(recipe, overrides=overrides, address=address)))
    out = out or f"runs/{Path(recipe).stem}"
    summary = jobs.generate(recipe, out=out, overrides=overrides, address=address, progress=True)
    example = [*messages.pair_lines(pair), ""] if (pair := example_pair(out)) else []
    return Result([*example, *messages.summary_lines(summary), _written(out)], summary.complete)


@command
def export(
    run: Run,
    settings: Settings = None,
    exclude: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Leave out the tasks that it lists, one id a line."),
    ] = None,
    where: Where = None,
    format: Annotated[
        Format, typer.Option(help="Also write JSON Lines, as they are or for that trainer.")
    ] = "parquet",
    clear_exclusions: Annotated[
        bool, typer.Option("--clear-exclusions", help="Bring back the tasks of earlier --exclude.")
    ] = False,
    clear_filters: Annotated[
        bool, typer.Option("--clear-filters", help="Drop the filters of earlier --where.")
    ] = False,
    accepted_only: Annotated[
        bool | None, typer.Option(help="Write only the pairs that a review accepted, from now on.")
    ] = None,
) -> Result:
    """Rebuild the datasets from episodes/, under other pairs.* rules if given."""
    overrides = parse_overrides(settings)
    ids = [task_id for path in exclude or [] for task_id in read_ids(path)]
    summary = jobs.export(
        run,
        overrides=overrides,
        exclude_tasks=ids,
        where=where,
        format=format,
        clear_exclusions=clear_exclusions,
        clear_filters=clear_filters,
        accepted_only=accepted_only,
    )
    return Result(messages.summary_lines(summary))


@command
def report(run: Run) -> Result:
    """Write report.html again, under the last export's rules, and print its figures."""
    return Result([*messages.quality_lines(jobs.report(run)), _written(run, REPORT_FILE)])


@command
def audit(
    run: Run,
    pairs: Annotated[int, typer.Option(help="How many to replay, one a task.")] = 200,
    replies: Annotated[int, typer.Option(help="Fresh replies to each side of a pair.")] = 8,
    judge: Annotated[
        str | None, typer.Option(metavar="MODEL", help="Another model, to read the pairs again.")
    ] = None,
    settings: Settings = None,
    address: Address = None,
) -> Result:
    """Replay a sample of pairs with fresh replies and attempts, and see if their order holds."""
    overrides = parse_overrides(settings)
    summary = jobs.audit(
        run,
        pairs=pairs,
        replies=replies,
        judge=judge,
        overrides=overrides,
        address=address,
        progress=True,
    )
    return Result(messages.audit_lines(summary), bool(summary.audit and summary.audit.complete))


@command
def review(
    run: Run,
    judge: Annotated[
        str | None, typer.Option(metavar="MODEL", help="Have this model review, with no page.")
    ] = None,
    pairs: Annotated[
        int | None, typer.Option(metavar="N", help="A random sample for --judge. By default, all.")
    ] = None,
    import_file: Annotated[
        Path | None,
        typer.Option("--import", metavar="FILE", help="Store JSON lines of pair_id and accept."),
    ] = None,
    port: Annotated[int, typer.Option(help="The page's port. 0 is any free one.")] = 0,
    settings: Settings = None,
    address: Address = None,
) -> Result:
    """Accept or reject pairs on a local page, then export again. The same command goes on."""
    summary = jobs.review(
        run,
        judge=judge,
        pairs=pairs,
        import_file=import_file,
        port=port,
        overrides=parse_overrides(settings),
        address=address,
        progress=True,
    )
    return Result(messages.summary_lines(summary))


@command
def label(
    run: Run,
    settings: Settings = None,
    restart: Annotated[
        bool, typer.Option("--restart", help="Replace the labels that are there.")
    ] = False,
    address: Address = None,
) -> Result:
    """Have a judge model type each question, then export again. The same command resumes."""
    overrides = parse_overrides(settings)
    summary = jobs.label(run, overrides=overrides, restart=restart, address=address)
    typed = summary.quality.curiosity
    return Result(messages.quality_lines(summary), not (typed and typed.unlabelled))


@command
def merge(
    runs: Annotated[list[str], typer.Argument(metavar="RUN...", help="Two runs or more.")],
    out: Annotated[str, typer.Option(metavar="DIR", help="A new folder or URL.")],
    settings: Settings = None,
) -> Result:
    """Join runs that differ only in seeds, tasks and student.adapter, and export the result."""
    summary = jobs.merge(runs, out=out, overrides=parse_overrides(settings))
    return Result([*messages.summary_lines(summary), _written(out)], summary.complete)


@command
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
    return Result(messages.publication_lines(published))


@command
def train(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run or, without DPO, a recipe.")],
    out: Annotated[str, typer.Option(metavar="ADAPTER", help="A local folder.")],
    settings: Settings = None,
    where: Where = None,
    ignore_verdict: IgnoreVerdict = False,
) -> Result:
    """Train a LoRA adapter on a run: SFT, DPO and, if asked, GRPO. The same command resumes."""
    training = jobs.train(
        run,
        out=out,
        overrides=parse_overrides(settings),
        where=where,
        ignore_verdict=ignore_verdict,
    )
    # Under a launcher, every process ends here.
    is_first = os.environ.get("RANK", "0") == "0"
    return Result([*messages.training_lines(training), _written(out)] if is_first else [])


@command
def eval(
    recipe: RecipeName,
    out: Out,
    settings: Settings = None,
    tasks_from: Annotated[
        str | None, typer.Option(metavar="RUN", help="Play the tasks that this run selected.")
    ] = None,
    split: Annotated[str, typer.Option(help="One of the recipe's splits, or all.")] = "test",
    compare: Annotated[
        list[str] | None,
        typer.Option(metavar="DIR", help="An earlier evaluation. May be repeated."),
    ] = None,
    level: Annotated[float, typer.Option(help="Count the turns to this score.")] = 0.5,
    allow_trained: Annotated[
        bool, typer.Option("--allow-trained", help="Accept tasks that the adapter was trained on.")
    ] = False,
    address: Address = None,
) -> Result:
    """Score a student by turn on held-out tasks, with one question a turn. It resumes."""
    evaluation = jobs.evaluate(
        recipe,
        out=out,
        overrides=parse_overrides(settings),
        tasks_from=tasks_from,
        split=split,
        compare=compare or [],
        level=level,
        allow_trained=allow_trained,
        address=address,
        progress=True,
    )
    written = f"Written to {out}, as eval.json and eval.svg"
    return Result([*messages.evaluation_lines(evaluation), written], evaluation.complete)


@command
def experiment(
    file: Annotated[str, typer.Argument(help="A YAML file, or a shipped name: stages, ...")],
    out: Annotated[str, typer.Option(metavar="DIR", help="A local folder.")],
    settings: Settings = None,
    address: Address = None,
) -> Result:
    """Run, train and evaluate each arm of an experiment, and compare them. It resumes."""
    overrides = parse_overrides(settings)
    last = jobs.experiment(file, out=out, overrides=overrides, address=address, progress=True)
    lines = []
    if len(last.tests) > 1:
        for name, evaluation in last.tests.items():
            lines += [name, *messages.evaluation_lines(evaluation), ""]
        lines.append("All tests")
    return Result([*lines, *messages.evaluation_lines(last)], last.complete)


@command
def prompts(
    recipe: RecipeName,
    out: Out,
    settings: Settings = None,
    tools: Annotated[
        bool, typer.Option("--tools", help="For the multi-turn form, as under dialogue.tools.")
    ] = False,
) -> Result:
    """Write a recipe's tasks as prompts for TRL's GRPOTrainer. No model is loaded."""
    rows = jobs.prompts(recipe, out=out, overrides=parse_overrides(settings), tools=tools)
    return Result([*(f"{split:<11}{n:,} prompts" for split, n in rows.items()), _written(out)])


@command
def status(
    run: Run,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> Result:
    """Show counts, pace and time left, also while the run is going."""
    now = jobs.status(run)
    return Result([json.dumps(now.model_dump())] if as_json else messages.status_lines(now))


@command
def grade(
    kind: Annotated[str, typer.Argument(help="math, code, text or another kind of task.")],
    file: Annotated[
        str,
        typer.Argument(help="Tasks, each with a response, a teacher_reply or a student_question."),
    ],
    settings: Settings = None,
) -> Result:
    """Grade a response, check a reply for a leak, or match a question to a fact. Prints JSON."""
    rows = jobs.grade(kind, file, overrides=parse_overrides(settings))
    return Result(map(json.dumps, rows))


def main() -> None:
    # What is imported stays, so no collection need visit it, and the exit is quicker too.
    gc.freeze()
    atexit.register(gc.freeze)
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
