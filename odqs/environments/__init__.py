"""The kinds of task. A folder here is a kind: `guess_number` offers `GuessNumberEnvironment`."""

import inspect
import pkgutil
from collections.abc import Iterator
from importlib.metadata import entry_points

from pydantic.alias_generators import to_pascal

from odqs.core.errors import InputError
from odqs.core.imports import import_class
from odqs.method.environment import Environment
from odqs.tasks import Column


def built_in_kinds() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__) if module.ispkg]


def find_environment(kind: str) -> type[Environment]:
    """`kind` is a built-in name, an `odqs.environments` entry point, or `module:Class`."""
    known = {name: f"{__name__}.{name}:{to_pascal(name)}Environment" for name in built_in_kinds()}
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
    if kind.verdict is Environment.verdict and not any(map(_is_built_in, kind.__mro__)):
        yield "it defines no `verdict`"
    if not all(isinstance(column, Column) for column in getattr(kind, "columns", ())):
        yield 'write `columns` as (Column("question"), ...)'
    for name, usual in inspect.getmembers(Environment, inspect.isfunction):
        if inspect.iscoroutinefunction(usual) != inspect.iscoroutinefunction(getattr(kind, name)):
            yield f"write `{name}` with `{'async ' * inspect.iscoroutinefunction(usual)}def`"


def _is_built_in(kind: type) -> bool:
    return kind.__module__.startswith(f"{__name__}.")
