"""The kinds of task. A kind is a preset: a domain, a user and a way of asking, in one class."""

import inspect
from collections.abc import Iterator, Mapping
from importlib.metadata import entry_points

from odqs.core.errors import InputError
from odqs.core.imports import import_class
from odqs.method.environment import Environment
from odqs.recipe.keys import Tasks
from odqs.tasks import Column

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
        if not isinstance(path := KINDS[kind], str):
            # An unknown domain gets the default class, whose options then refuse it.
            path = path.get(str(tasks.options.get("domain"))) or next(iter(path.values()))
        return import_class(f"{__name__}.{path}", "tasks.kind")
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
