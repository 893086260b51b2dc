"""The ODQS method as a plain library. The jobs that run it are in `odqs_pipelines`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from odqs.core.errors import InputError, OdqsError
from odqs.core.scores import pass_at_k

if TYPE_CHECKING:
    from odqs.core.records import Dialogue, Exchange, Figure, Flag
    from odqs.core.short_answer import ShortAnswer
    from odqs.core.task import Verdict
    from odqs.method.environment import Ending, Environment, Prompts
    from odqs.recipe.keys import Section
    from odqs.tasks import Column, Row, RowError, Task

__all__ = [
    "Column",
    "Dialogue",
    "Ending",
    "Environment",
    "Exchange",
    "Figure",
    "Flag",
    "InputError",
    "OdqsError",
    "Prompts",
    "Row",
    "RowError",
    "Section",
    "ShortAnswer",
    "Task",
    "Verdict",
    "pass_at_k",
]


def __getattr__(name: str) -> Any:
    # What an environment is written with. Graders' subprocesses import this package, and must not
    # pay for pydantic and Arrow.
    for module in ("method.environment", "tasks") if name in __all__ else ():
        if found := getattr(import_module(f"odqs.{module}"), name, None):
            return found
    raise AttributeError(f"module 'odqs' has no attribute {name!r}")
