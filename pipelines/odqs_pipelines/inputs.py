"""A job's inputs, read and checked before anything starts."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, TypeAlias

from odqs.core.errors import InputError
from odqs.core.log import log
from odqs.environments import find_environment
from odqs.loading import load_recipe
from odqs.method.environment import Environment
from odqs.recipe import Recipe
from odqs.recipe.checks import check_consistent
from odqs.recipe.parsing import in_order, overridden, validated
from odqs.storage.adapters import trained_on
from odqs.storage.folder import Folder
from odqs.storage.migrations import carried_identities, defaults_on_resume, reads_logged_replies
from odqs.storage.run import holds_turns, is_run, read_recipe
from odqs.storage.shards import EPISODES, UNFINISHED
from odqs.tasks import Identity, Task, TaskList, TaskReader, load_tasks

Location: TypeAlias = str | os.PathLike[str]
RecipeSource: TypeAlias = Location | Mapping[str, Any]

SHIPPED = Path(__file__).with_name("recipes")


def find_recipe(
    source: RecipeSource, overrides: Mapping[str, Any] | None = None, out: Location | None = None
) -> Recipe:
    """Load a recipe from a file, a shipped recipe's name, or a mapping of its keys.

    If `out` holds a run, the recipe has the defaults under which that run can go on.
    """
    found = source if isinstance(source, Mapping) else find_file(source, SHIPPED, "recipes")
    overrides = overrides or {}
    if isinstance(found, Path) and found.parent == SHIPPED and "tasks.source" in overrides:
        # The recipe's licence is that of its own tasks, and must not vouch for the user's.
        overrides = {"tasks.license": None, **overrides}
    if isinstance(found, Path) and found.name == "recipe.yaml" and is_run(Folder(found.parent)):
        # A run's own recipe is stored data, which is brought up to date as it is read.
        found = read_recipe(Folder(found.parent)).model_dump()
    if not (out and holds_turns(folder := Folder(out))):
        return load_recipe(found, overrides)
    begun_in = min(shards.first_format(folder) for shards in (EPISODES, UNFINISHED))
    defaults = defaults_on_resume(read_recipe(folder).model_dump(), begun_in)
    if isinstance(found, Path) and found.parent == SHIPPED:
        overrides = in_order(defaults, overrides)  # What a shipped recipe sets is a default too.
    recipe = load_recipe(found, overrides, defaults)
    if reads_logged_replies(begun_in) or not TaskReader(environment_of(recipe)).takes_logs:
        return recipe
    log.info("This run was begun before logged replies were played, and goes on without any.")
    return with_overrides(recipe, {"tasks.columns.logged_reply": ""})


def find_file(source: Location, folder: Path, what: str) -> Path:
    shipped = {path.stem: path for path in sorted(folder.glob("*.yaml"))}
    if (path := Path(source).expanduser()).is_file():
        return path
    if (name := os.fspath(source).removesuffix(".yaml")) not in shipped:
        raise InputError(f"{source}: no such file. The shipped {what} are {', '.join(shipped)}.")
    return shipped[name]


def with_overrides(recipe: Recipe, overrides: Mapping[str, Any], place: str = "--set") -> Recipe:
    changed = validated(Recipe, overridden(recipe.model_dump(), overrides), place)
    check_consistent(changed, place)
    return changed


def environment_of(recipe: Recipe) -> Environment:
    return find_environment(recipe.tasks)(recipe)


@dataclass(frozen=True)
class Inputs:
    """`known` has the identities that tasks carry over from earlier work."""

    recipe: Recipe
    environment: Environment
    tasks: TaskList | Sequence[Task]
    rows_skipped: int = 0
    known: Mapping[str, Identity] = field(default_factory=dict)


def read_inputs(
    recipe: Recipe,
    played_in: Sequence[Folder] = (),
    *,
    prepared: Collection[str] = (),
    for_evaluation: bool = False,
    reader_class: type[TaskReader] = TaskReader,
) -> Inputs:
    """Read the recipe's tasks. A benchmark's are accepted only `for_evaluation`.

    Tasks keep the identities that they have in the folders that they were `played_in`, among the
    hashes of the `prepared` tasks, or in the student's adapter.
    """
    environment = environment_of(recipe)
    stores = [(folder, shards) for folder in played_in for shards in (EPISODES, UNFINISHED)]
    hashes = [h for folder, shards in stores for h in islice(shards.column(folder, "task_hash"), 1)]
    stored = (episode.as_task() for folder, shards in stores for episode in shards.read(folder))
    trained = trained_on(recipe.student.adapter) if recipe.student.adapter else None
    known = carried_identities(TaskReader(environment), hashes, stored, prepared or trained or ())
    reader = reader_class(environment, known)
    tasks = load_tasks(reader, recipe.tasks.limit, for_evaluation=for_evaluation)
    for warning in tasks.warnings:
        log.warning("%s.", warning)
    return Inputs(recipe, environment, tasks, tasks.rows_skipped, known)
