"""Classes and functions that a recipe names by import path."""

import inspect
import os
import pkgutil
import sys
from collections.abc import Callable
from typing import Any

from odqs.core.errors import InputError


def import_class(path: str, key: str) -> type[Any]:
    """Import the class at `module:Class`. `key` is the recipe key that names it, for errors."""
    if not isinstance(found := _imported(path, key, "module:Class"), type):
        raise InputError(f"{key}: {path} is not a class.")
    return found


def import_function(path: str, key: str, signature: str) -> Callable[..., Any]:
    """Import a function of two arguments. Errors show `signature`, as `grade(attempt, task)`."""
    function: Callable[..., Any] = _imported(path, key, "module:function")
    try:
        inspect.signature(function).bind(None, None)
    except (TypeError, ValueError):
        raise InputError(
            f"{key}: {path} is not a function of two arguments. Write it as `def {signature}`."
        ) from None
    return function


def _imported(path: str, key: str, form: str) -> Any:
    # The `odqs` command, unlike `python -m`, does not look in the working folder by itself.
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        return pkgutil.resolve_name(path)
    except Exception as error:  # Importing runs the user's module, which may raise anything.
        cause = f"{type(error).__name__}: {error}"
        if isinstance(error, ImportError) and not path.startswith(error.name or ""):
            raise InputError(f"{key}: {path} fails as it is imported: {error}.") from error
        raise InputError(
            f"{key}: cannot import {path} ({cause}). Write {form}, and put the module beside "
            "the recipe, in the working folder or on PYTHONPATH."
        ) from error
