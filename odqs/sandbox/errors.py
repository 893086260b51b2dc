"""Copy exceptions between processes.

An exception arrives as the nearest of its classes that the other side knows, and never as one
that steers a test runner or a loop: raising `SkipTest` would otherwise be a way to pass.
"""

import contextlib
import sys
from typing import Any

PROGRAM_MODULE = "solution"
_RUNNERS = frozenset({"unittest", "pytest", "_pytest", "pluggy", "bdb", "doctest"})

# The module and name of a class and of each of its bases, nearest first.
Lineage = list[tuple[str, str]]


def lineage_of(kind: type) -> Lineage:
    return [(base.__module__, base.__name__) for base in kind.__mro__]


def describe_error(error: BaseException) -> tuple[Lineage, str, tuple[Any, ...], dict[str, Any]]:
    return lineage_of(type(error)), str(error), error.args, vars(error)


class ErrorClasses:
    """The classes that exceptions from the other process take on in this one.

    `namespace` holds classes that both processes define from the same source.
    """

    def __init__(self) -> None:
        self.namespace: dict[str, Any] = {}
        self._twins: dict[tuple[str, str], type[Exception]] = {}

    def twin(self, lineage: Lineage) -> type[Exception]:
        """A stand-in for the other side's class. It is new, so it catches nothing raised here."""
        (module, name), *bases = lineage
        if (module, name) not in self._twins:
            if len(bases) > 1 and bases[0][0] == PROGRAM_MODULE:
                self.twin(bases)
            self._twins[module, name] = type(name, (self.nearest(lineage),), {"__module__": module})
        return self._twins[module, name]

    def rebuild(self, description: Any, *, may_stop: bool) -> Exception:
        lineage, message, args, attributes = description
        kind = self.nearest(lineage)
        # Inside all(map(...)), a StopIteration from a call would end the checks early, as a pass.
        if issubclass(kind, StopIteration) and not may_stop:
            return RuntimeError(f"StopIteration: {message}")
        error = kind.__new__(kind)
        error.args = args
        vars(error).update((name, value) for name, value in attributes.items() if name[0] != "_")
        with contextlib.suppress(Exception):
            if str(error) == message:
                return error
        error.args = (message,)
        return error

    def nearest(self, lineage: Lineage) -> type[Exception]:
        for module, name in lineage:
            scope = getattr(sys.modules.get(module), "__dict__", {})
            own = self.namespace if module == PROGRAM_MODULE else scope
            for kind in (self._twins.get((module, name)), own.get(name)):
                if _is_ordinary(kind):
                    return kind  # type: ignore[return-value]
        return Exception


def _is_ordinary(kind: Any) -> bool:
    if not (isinstance(kind, type) and issubclass(kind, Exception)):
        return False
    packages = {base.__module__.partition(".")[0] for base in kind.__mro__}
    return not (packages & _RUNNERS or issubclass(kind, BaseExceptionGroup))
