"""The kinds of task. A kind is a preset: a domain, a user and a way of asking, in one class."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import entry_points

from odqs.core.errors import InputError
from odqs.core.imports import import_class
from odqs.method.environment import Environment
from odqs.recipe.keys import Tasks
from odqs.tasks import Cells, Column, ColumnMapper, MissingColumn, RowError, layout_of

# Each kind's class in this package, which is imported only when it is used. A kind with several
# has one for each value of `tasks.options.domain`, and the first is the default.
KINDS: Mapping[str, str | Mapping[str, str]] = {
    "blockers": {
        "ungraded": "blockers:UngradedBlockers",
        "python": "blockers:PythonBlockers",
        "sql": "blockers:SqlBlockers",
    },
    "calls": "calls.environment:CallsEnvironment",
    "code": "code:CodeEnvironment",
    "detective": "detective:DetectiveEnvironment",
    "guess_number": "guess_number:GuessNumberEnvironment",
    "math": "math:MathEnvironment",
    "pir": {
        "math": "pir:PirMath",
        "code": "pir:PirCode",
        "edit": "pir:PirEdit",
        "facts": "pir:PirFacts",
    },
    "premise": "premise:PremiseEnvironment",
    "puzzle": "mystery:PuzzleEnvironment",
    "sql": "sql:SqlEnvironment",
    "text": "text:TextEnvironment",
}


def find_environment(tasks: Tasks) -> type[Environment]:
    """`tasks.kind` is a built-in name, an `odqs.environments` entry point, or `module:Class`."""
    if (kind := tasks.kind) in KINDS:
        return _built_in(kind, str(tasks.options.get("domain")))
    plugins = {point.name: point.value for point in entry_points(group="odqs.environments")}
    if kind not in plugins and ":" not in kind:
        raise InputError(
            f'tasks.kind: there is no kind "{kind}". Use {", ".join(sorted({*KINDS, *plugins}))}, '
            "or module:Class for an environment of your own."
        )
    found = import_class(plugins.get(kind, kind), "tasks.kind")
    if not issubclass(found, Environment):
        raise InputError(f"tasks.kind: {kind} is not a subclass of odqs.Environment.")
    for fault in _faults(found):
        raise InputError(f"tasks.kind: {kind}: {fault}.")
    return found


def _built_in(kind: str, domain: str = "") -> type[Environment]:
    """An unknown domain gets the default class, whose options then refuse it."""
    if not isinstance(path := KINDS[kind], str):
        path = path.get(domain) or next(iter(path.values()))
    return import_class(f"{__name__}.{path}", "tasks.kind")


def _faults(kind: type[Environment]) -> Iterator[str]:
    """Slips in a user's class that would otherwise show only once models have loaded."""
    for name in ("columns", "prompts"):
        if not hasattr(kind, name):
            yield f"it defines no `{name}`"
    if kind.verdict is Environment.verdict:
        yield "it defines no `verdict`"
    if not all(isinstance(column, Column) for column in kind.columns):
        yield 'write `columns` as (Column("question"), ...)'
    for name, usual in inspect.getmembers(Environment, inspect.isfunction):
        is_async = inspect.iscoroutinefunction(usual)
        if is_async != inspect.iscoroutinefunction(getattr(kind, name)):
            yield f"write `{name}` with `{'async def' if is_async else 'def'}`"


@contextmanager
def naming_other_kinds(kind: str) -> Iterator[None]:
    """Add to a missing column's message the kinds that the row has the columns for."""
    try:
        yield
    except InputError as error:
        if not isinstance(missing := error.__cause__, MissingColumn):
            raise
        if not (kinds := [other for other in kinds_fitting(missing.cells) if other != kind]):
            raise
        raise InputError(f"{error} Or set tasks.kind: the file fits {', '.join(kinds)}.") from None


def kinds_fitting(row: Cells) -> list[str]:
    """A kind that fits only by aliases counts if no other fits: to some, any answer is a secret."""
    # `pir` has no columns of its own: it takes those of a domain.
    fits = {kind: fit for kind in KINDS if kind != "pir" and (fit := _fit(kind, row))}
    return [kind for kind, fit in fits.items() if fit == max(fits.values())]


def _fit(kind: str, row: Cells) -> int:
    """0 if the row lacks a column, 2 if it has a required one by its own name, and else 1."""
    environment = _built_in(kind)
    columns = environment.columns
    try:
        if layout := layout_of(row, environment.layouts):
            row = layout.applied(row)
        matched = ColumnMapper(columns).headers(row)
    except RowError:
        return 0
    if any(column.required and column.name not in matched for column in columns):
        return 0
    # Some kinds require no more than a question, but can do nothing with that alone.
    if not matched or len(matched) < min(2, len(columns)):
        return 0
    return 1 + any(c.required and matched[c.name].lower() == c.name for c in columns)
