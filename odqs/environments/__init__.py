"""Environments: all that is particular to a kind of task."""

import inspect
from collections.abc import Iterator
from importlib.metadata import entry_points

from odqs.environments.environment import Environment
from odqs.environments.prompts import Prompts
from odqs.errors import InputError
from odqs.imports import import_class
from odqs.tasks import Column

__all__ = ["Environment", "Prompts", "find_environment"]

_BUILT_IN = {
    "math": "odqs.environments.math:MathEnvironment",
    "code": "odqs.environments.code:CodeEnvironment",
    "text": "odqs.environments.text:TextEnvironment",
    "premise": "odqs.environments.premise:PremiseEnvironment",
    "guess_number": "odqs.environments.guess_number:GuessNumberEnvironment",
    "puzzle": "odqs.environments.puzzle:PuzzleEnvironment",
    "detective": "odqs.environments.detective:DetectiveEnvironment",
    "blockers": "odqs.environments.blockers:BlockersEnvironment",
    "pir": "odqs.environments.pir:PirEnvironment",
}


def find_environment(kind: str) -> type[Environment]:
    """`kind` is a built-in name, an `odqs.environments` entry point, or `module:Class`."""
    known = dict(_BUILT_IN)
    if kind not in known:
        known |= {point.name: point.value for point in entry_points(group="odqs.environments")}
    if kind not in known and ":" not in kind:
        raise InputError(
            f'tasks.kind: there is no kind "{kind}". Use {", ".join(sorted(known))}, '
            "or module:Class for an environment of your own."
        )
    found = import_class(known.get(kind, kind), "tasks.kind")
    if not issubclass(found, Environment):
        raise InputError(f"tasks.kind: {kind} is not a subclass of odqs.Environment.")
    for fault in _faults(found):
        raise InputError(f"tasks.kind: {kind}: {fault}.")
    return found


def _faults(kind: type[Environment]) -> Iterator[str]:
    """Slips in a user's class that would otherwise show only once models have loaded."""
    for name in ("prompts", *kind.__abstractmethods__):
        if name in kind.__abstractmethods__ or not hasattr(kind, name):
            yield f"it defines no `{name}`"
    if not all(isinstance(column, Column) for column in getattr(kind, "columns", ())):
        yield 'write `columns` as (Column("question"), ...)'
    for name, usual in inspect.getmembers(Environment, inspect.isfunction):
        if inspect.iscoroutinefunction(usual) != inspect.iscoroutinefunction(getattr(kind, name)):
            yield f"write `{name}` with `{'async ' * inspect.iscoroutinefunction(usual)}def`"
