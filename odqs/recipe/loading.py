"""From a recipe's file to a recipe with nothing left implicit but the engines."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from odqs.environments import find_environment
from odqs.errors import InputError
from odqs.recipe.keys import Recipe
from odqs.recipe.text import overridden, parse_yaml, validated
from odqs.tasks import is_hub_id

MAX_BYTES = 1_000_000


def load_recipe(source: Path | Mapping[str, Any], overrides: Mapping[str, Any]) -> Recipe:
    """Read a recipe, set the dotted keys of `overrides`, and fill in its environment's defaults."""
    if isinstance(source, Path):
        place, folder, tree = source.name, source.parent.resolve(), _read(source)
    else:
        place, folder, tree = "recipe", Path.cwd(), source
    tree = overridden(tree, overrides)
    typed = validated(Recipe, tree, place)

    # A recipe may name a class that lives beside it, or where it is run.
    sys.path += [str(path) for path in (folder, Path.cwd()) if str(path) not in sys.path]
    environment = find_environment(typed.tasks.kind)
    prompts = environment.prompts
    defaults = {
        "ask.instruction": prompts.ask,
        "reply.system": prompts.teacher,
        "attempt.instruction": getattr(prompts, typed.attempt.style),
        **environment.defaults,
    }
    filled = {key: value for key, value in defaults.items() if not _is_set(tree, key)}
    # What is typed on the command line is relative to where it is typed.
    folders = (Path.cwd(), folder) if "tasks.source" in overrides else (folder,)
    filled["tasks.source"] = _located(typed.tasks.source, folders)
    for name, role in typed.roles.items():
        if role.engine == "auto" and role.base_url:
            filled[f"{name}.engine"] = "openai"
        if role.engine != "openai" and role.model.startswith((".", "~")):
            filled[f"{name}.model"] = _located(role.model, (folder, Path.cwd()))
    recipe = validated(Recipe, overridden(tree, filled), place)
    options = environment(recipe).options.model_dump()
    return recipe.model_copy(update={"tasks": recipe.tasks.model_copy(update={"options": options})})


def _read(path: Path) -> Mapping[str, Any]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path}: over {MAX_BYTES:,} bytes, too large for a recipe.")
        tree = parse_yaml(path.read_text(encoding="utf-8-sig"), path.name)
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    if not isinstance(tree, dict):
        raise InputError(f"{path}: expected a recipe, with the keys tasks, student and teacher.")
    return tree


def _is_set(tree: Mapping[str, Any], key: str) -> bool:
    section, _, name = key.partition(".")
    return (tree.get(section) or {}).get(name) is not None


def _located(source: str, folders: tuple[Path, ...]) -> str:
    """A path in the first folder that has it. URLs and Hub ids stay as they are."""
    if "://" in source:
        return source
    paths = [folder / Path(source).expanduser() for folder in folders]
    found = next((path for path in paths if path.exists()), None)
    return source if found is None and is_hub_id(source) else str((found or paths[0]).resolve())
