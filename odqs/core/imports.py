"""Classes that a recipe names by import path."""

import os
import pkgutil
import sys
from typing import Any

from odqs.core.errors import InputError


def import_class(path: str, key: str) -> type[Any]:
    """`path` is `module:Class`, and `key` is the recipe key that holds it."""
    # The `odqs` command, unlike `python -m`, does not look in the working folder by itself.
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        found = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        if isinstance(error, ImportError) and not path.startswith(error.name or ""):
            raise InputError(f"{key}: {path} fails as it is imported: {error}.") from error
        raise InputError(
            f"{key}: cannot import {path} ({error}). Write module:Class, and put the module "
            "beside the recipe, in the working folder or on PYTHONPATH."
        ) from error
    if not isinstance(found, type):
        raise InputError(f"{key}: {path} is not a class.")
    return found
