"""The manual's example environment, from a folder outside the package."""

import json
import re
import shutil
import uuid

import pyarrow.parquet as pq
import pytest

from benchmarks.simulated import SimulatedEngine
from odqs import InputError
from odqs.core.engine import Completion
from odqs.core.records import Usage
from odqs_pipelines import generate, plan
from tests.jobs import ROOT

EXAMPLE = ROOT / "examples/cupboard.py"


class AsksAboutBoth(SimulatedEngine):
    """A student that asks about each thing in turn, and answers with the count that it was told."""

    async def sample(self, request):
        things = re.search(r"has (\w+) and (\w+)", request.messages[-1]["content"]).groups()
        return [Completion(f"How many {thing}?") for thing in things[: request.n]], Usage(1)

    async def answer_probability(self, request, answer):
        return float(f" {answer.value} " in request.messages[-1]["content"]), Usage(1)


def test_manual_shows_the_example_whole():
    assert EXAMPLE.read_text() in (ROOT / "docs/environments.md").read_text()


@pytest.mark.parametrize(
    ("right", "slip", "message"),
    [
        ("async def verdict", "def verdict", "write `verdict` with `async def`"),
        ("def verdict", "def verdic", "defines no `verdict`"),
        ('Column("notes")', '"notes"', "write `columns` as"),
        ("return ()", 'return ("judge")', "Return a tuple"),
        ("yield Row(", "yield (", r"Row\(place, values\)"),
        ("import re\n", "import rre\n", "fails as it is imported: No module named 'rre'"),
    ],
)
def test_slip_in_the_class_is_named_by_a_dry_run(tmp_path, right, slip, message):
    module = f"slip_{uuid.uuid4().hex}"
    (tmp_path / f"{module}.py").write_text(EXAMPLE.read_text().replace(right, slip))
    recipe = {"tasks": {"kind": f"{module}:Cupboard"}, "student": {"model": "none"}}
    (tmp_path / "job.yaml").write_text(json.dumps(recipe))
    with pytest.raises(InputError, match=message):
        plan(tmp_path / "job.yaml")


@pytest.mark.ray
def test_example_beside_its_recipe_prefers_the_question_that_is_needed(tmp_path, embedded_ray):
    shutil.copy(EXAMPLE, tmp_path)
    recipe = {
        "tasks": {"kind": "cupboard:Cupboard", "limit": 6},
        "student": {
            "model": "none",
            "engine": "tests.environments.test_own_environment:AsksAboutBoth",
        },
        "ask": {"candidates": 2},
        "dialogue": {"turns": 1},
    }
    (tmp_path / "job.yaml").write_text(json.dumps(recipe))
    assert generate(tmp_path / "job.yaml", out=tmp_path / "out").complete
    pairs = pq.read_table(tmp_path / "out/dpo").to_pylist()
    assert len(pairs) == 6
    for pair in pairs:
        needed = re.search(r"each of her (\w+)", pair["prompt"][-1]["content"])[1]
        assert pair["chosen"][0]["content"] == f"How many {needed}?"
    assert "Questions that got a count" in (tmp_path / "out/report.html").read_text()
