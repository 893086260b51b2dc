"""Environments: all that is particular to a kind of task."""

from importlib.metadata import entry_points

from odqs.environments.environment import Environment
from odqs.environments.prompts import Prompts
from odqs.errors import InputError
from odqs.imports import import_class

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
    return found
