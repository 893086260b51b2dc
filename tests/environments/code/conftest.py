import json

import pytest

from odqs.environments.code import CodeEnvironment
from odqs.tasks import TaskReader, load_tasks
from tests.environments.sandboxed import sandboxed
from tests.stage import recipe_with


@pytest.fixture(scope="package")
def grader():
    grader = sandboxed("code")
    yield grader
    grader.close()


@pytest.fixture
def environment():
    environment = CodeEnvironment(recipe_with({"tasks.kind": "code", "reply.matcher": "none"}))
    yield environment
    environment.close()


@pytest.fixture
def load(tmp_path):
    """A row as a task, by way of a file."""

    def load(row, **columns):
        (file := tmp_path / "tasks.jsonl").write_text(json.dumps(row))
        keys = {"tasks.kind": "code", "tasks.source": str(file), "tasks.columns": columns}
        recipe = recipe_with({**keys, "reply.matcher": "none"})
        (task,) = load_tasks(TaskReader(CodeEnvironment(recipe)), limit=None)
        return task

    return load
