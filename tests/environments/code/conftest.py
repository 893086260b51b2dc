import json
import sys

import pytest

from odqs.environments.code.environment import CodeEnvironment
from odqs.environments.code.grader import CodeGrader
from odqs.method.columns import TaskReader
from odqs.tasks import load_tasks
from tests.stage import recipe_with


@pytest.fixture(scope="package")
def grader():
    grader = CodeGrader(sandbox=sys.platform == "linux", workers=1)
    yield grader
    grader.close()


@pytest.fixture
def environment():
    environment = CodeEnvironment(recipe_with({"tasks.kind": "code", "reply.matcher": "none"}))
    yield environment
    environment._parts.grader.close()


@pytest.fixture
def load(environment, tmp_path):
    """A row as a task, by way of a file."""

    def load(row, **columns):
        (file := tmp_path / "tasks.jsonl").write_text(json.dumps(row))
        (task,) = load_tasks(str(file), TaskReader(environment), columns=columns)
        return task

    return load
