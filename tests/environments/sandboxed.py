"""Kinds that run programs, with limits of a test's own."""

import sys

from odqs import Exchange, Task
from odqs.environments import find_environment
from tests.stage import recipe_with


def sandboxed(kind, **options):
    keys = {"tasks.kind": kind, "tasks.options": {"sandbox": sys.platform == "linux", **options}}
    recipe = recipe_with(keys)
    return find_environment(recipe.tasks)(recipe)


def task_with(fields):
    return Task("task", "0", fields)


async def leak_in(environment, fields, reply):
    return await environment.leaks(task_with(fields), (), Exchange("Which?", reply))
