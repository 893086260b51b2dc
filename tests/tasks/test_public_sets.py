import asyncio
import json
import re

import pytest
import yaml

from odqs.core.errors import InputError
from odqs.tasks import Fact
from odqs_pipelines import generate, pilot, prepare, prompts
from odqs_pipelines.inputs import SHIPPED, read_inputs
from tests.stage import recipe_with

WHOLE, VAGUE = "Al has 3 bags. A bag holds 4 figs. How many figs?", "Al has 3 bags. How many figs?"
MIP = {"question": WHOLE, "answer": "#### 12", "insufficient_question": VAGUE}
QUESTBENCH = {
    "ori_question": VAGUE,
    "expected_answer": "12",
    "degraded_info": "F = 4 [Figs in a bag]",
    "required_points": ["Figs in a bag"],
}
ASKBENCH = QUESTBENCH | {
    "ori_question": f'{WHOLE}\nFormat your response as follows: "It is".',
    "degraded_question": VAGUE,
    "degraded_info": "The 4 was removed, so 12 cannot be found.",
}
SHARDS = [{"shard_id": 2, "shard": "A bag holds 4 figs."}, {"shard_id": 1, "shard_text": VAGUE}]
SHARDED = {"task": "math", "question": WHOLE, "answer": "#### 12", "shards": SHARDS}


@pytest.fixture
def inputs_of(write):
    def inputs_of(kind, *rows, **keys):
        source = write("tasks.jsonl", "\n".join(map(json.dumps, rows)))
        return read_inputs(
            recipe_with({"tasks.kind": kind, "tasks.source": source, **keys}), for_evaluation=True
        )

    return inputs_of


@pytest.mark.parametrize("kind", ["math", "premise"])
@pytest.mark.parametrize(
    ("row", "fact"),
    [
        (QUESTBENCH, Fact("Figs in a bag: 4.")),
        (ASKBENCH, Fact("A bag holds 4 figs.", "Figs in a bag")),
        (MIP, Fact("A bag holds 4 figs.")),
        (SHARDED, Fact("A bag holds 4 figs.")),
    ],
)
def test_row_is_a_vague_request_with_a_fact(inputs_of, kind, row, fact):
    inputs = inputs_of(kind, row)
    *complete, vague = inputs.tasks

    assert (vague.fields["question"], vague.fields["answer"]) == (VAGUE, "12")
    assert inputs.environment.known_facts(vague) == (fact,)
    assert inputs.recipe.dialogue.may_answer
    assert ["4" in task.fields["question"] for task in complete] == [True] * (kind == "premise")
    assert not any(map(inputs.environment.known_facts, complete))


@pytest.mark.parametrize("kind", ["math", "premise"])
def test_questbenchs_variants_of_a_problem_are_one_family(inputs_of, kind):
    variant = QUESTBENCH | {"ori_question": f"It rains. {VAGUE}"}
    other = QUESTBENCH | {"ori_question": VAGUE.replace("3", "5"), "expected_answer": "20"}
    tasks = inputs_of(kind, QUESTBENCH, variant, other).tasks
    assert len({task.family for task in tasks if task.fields["answer"] == "12"}) == 1
    assert len({task.family for task in tasks}) == 2


def test_row_whose_forms_are_the_same_is_complete(inputs_of):
    inputs = inputs_of("math", ASKBENCH | {"degraded_question": WHOLE})
    assert not inputs.tasks[0].needs_asking


def test_named_question_column_is_read_as_it_is(inputs_of):
    inputs = inputs_of("math", MIP, **{"tasks.columns.question": "question"})
    assert [task.fields for task in inputs.tasks] == [{"question": WHOLE, "answer": "12"}]
    assert not inputs.recipe.reply.matches


@pytest.mark.parametrize("row", [QUESTBENCH, ASKBENCH])
@pytest.mark.parametrize("job", [generate, pilot, prompts, prepare])
@pytest.mark.parametrize("columns", [{}, {"question": "ori_question", "answer": "expected_answer"}])
def test_benchmark_makes_no_training_data(write, tmp_path, row, job, columns):
    keys = {"tasks.source": write("tasks.jsonl", json.dumps(row)), "tasks.columns": columns}
    with pytest.raises(InputError, match=r"line 1: this is a row of (Quest|Ask)Bench, a benchmark"):
        job(recipe_with(keys).model_dump(), out=tmp_path / "out")


def test_no_shipped_recipe_reads_a_test_split():
    for path in SHIPPED.glob("*.yaml"):
        assert yaml.safe_load(path.read_text())["tasks"].get("split", "train") == "train", path


def test_sharded_code_is_graded_and_other_tasks_are_counted(inputs_of, caplog):
    row = {
        "task": "code",
        "prompt": "def both(a, b):\n    'The full request.'",
        "shards": [{"shard": "Combine two numbers"}, {"shard": "Give their sum and product"}],
        "metadata": {"func_name": "both"},
        "public_test_cases": json.dumps([{"input": "2\n3", "output": "[5, 6]"}] * 2),
    }
    inputs = inputs_of("code", SHARDED, row, SHARDED)
    (task,) = inputs.tasks

    assert task.fields["question"] == "Combine two numbers\n\nName it `both`."
    assert re.search(r'2 row.s. skipped, .* line 1: it is a row of the task "math"', caplog.text)
    assert asyncio.run(inputs.environment.defect(task)) is None
    for result, correct in [("a + b, a * b", True), ("a + b", False)]:
        attempt = f"def both(a, b):\n    return {result}"
        assert asyncio.run(inputs.environment.verdict(task, attempt)).holds is correct


def test_bad_shards_are_named_with_their_line(inputs_of):
    with pytest.raises(InputError, match='line 1: "shards" is not a list of shards'):
        inputs_of("math", SHARDED | {"shards": "one; two"})


@pytest.mark.parametrize(
    ("file", "tasks", "vague"),
    [
        ("askbench/questbench.jsonl", 147, 147),
        ("askbench/math500.jsonl", 367, 289),
        ("mip/gsm8k.json", 582, 573),
    ],
)
def test_public_set_loads_whole(shared_data, file, tasks, vague):
    inputs = read_inputs(
        recipe_with({"tasks.source": str(shared_data / file)}), for_evaluation=True
    )
    asking = sum(task.needs_asking for task in inputs.tasks)
    assert (len(inputs.tasks), asking) == (tasks, vague)
