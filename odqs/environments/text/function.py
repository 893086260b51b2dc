"""Grading by a function of the user's own."""

import asyncio
import inspect
import os
import pkgutil
import sys
from collections.abc import Callable
from dataclasses import asdict
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from odqs.core.errors import InputError
from odqs.environments.text.mark import Mark
from odqs.environments.text.request import Request

Function: TypeAlias = Callable[..., Any]


class GraderFault(Exception):
    """The function gave no grade. That fails the episode, and is never a wrong answer."""


def import_grader(path: str) -> Function:
    # The `odqs` command, unlike `python -m`, does not look in the working folder by itself.
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        function: Function = pkgutil.resolve_name(path)
    except Exception as error:  # Importing runs the user's module, which may raise anything.
        raise InputError(
            f"tasks.options.grader: cannot import {path} ({type(error).__name__}: {error}). Put "
            "the module beside the recipe, in the working folder or on PYTHONPATH."
        ) from error
    try:
        inspect.signature(function).bind("attempt", {})
    except (TypeError, ValueError):
        raise InputError(
            f"tasks.options.grader: {path} is not a function of two arguments. "
            "Write it as `def grade(attempt, task)`."
        ) from None
    return function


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
