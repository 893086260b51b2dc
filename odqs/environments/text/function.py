"""Grading by a function of the user's own."""

import asyncio
import inspect
from collections.abc import Callable
from dataclasses import asdict
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from odqs.core.imports import import_function
from odqs.environments.text.mark import Mark
from odqs.environments.text.request import Request

Function: TypeAlias = Callable[..., Any]


class GraderFault(Exception):
    """The function gave no grade. That fails the episode, and is never a wrong answer."""


def import_grader(path: str) -> Function:
    return import_function(path, "tasks.options.grader", "grade(attempt, task)")


async def called(function: Function, path: str, request: Request, attempt: str) -> Mark:
    task = asdict(request) | {"reference": next(iter(request.references), "")}
    try:
        # On a thread, since a function that blocks would hold up every other episode.
        result = await asyncio.to_thread(function, attempt, task)
        if inspect.isawaitable(result):
            result = await result
    except (Exception, SystemExit) as error:
        raise GraderFault(f"{path} raised {type(error).__name__}: {error}") from error
    if not (isinstance(result, Real | np.bool_) and 0 <= float(result) <= 1):
        raise GraderFault(
            f"{path} returned {result!r:.60}. Return True, False or a number from 0 to 1"
        )
    return Mark(float(result), f"{path} returned {result}")
