import asyncio
import gzip
import json

import pytest

from odqs.environments.code import CodeEnvironment
from odqs.environments.code.rows import COLUMNS, read_problem
from odqs.tasks import RowError, TaskReader, load_tasks
from odqs_pipelines import plan
from tests.stage import recipe_with

ASSERTS = ["assert double(1) == 2", "assert double(21) == 42", "assert double('a') == 'aa'"]
OPENCODER = {
    "instruction": "Double it.",
    "output": "Like so:\n```python\ndef double(x):\n    return x * 2\n```",
    "entry_point": "double",
    "testcase": ASSERTS,
}


def read(row):
    named = {}
    for column in COLUMNS:
        if found := [row[name] for name in (column.name, *column.aliases) if row.get(name)]:
            named[column.name] = found[0]
    return read_problem(named)


def test_the_question_shows_one_test_and_no_solution():
    question = read(OPENCODER)["question"]
    assert question == "Double it.\n\nYour code should pass this test:\nassert double(1) == 2"


def test_notes_reach_the_teacher_and_not_the_student(tmp_path):
    file = tmp_path / "tasks.jsonl"
    file.write_text(json.dumps({**OPENCODER, "Teacher Notes": "Text is repeated."}))
    environment = CodeEnvironment(recipe_with({"tasks.kind": "code", "tasks.source": str(file)}))
    (task,) = load_tasks(TaskReader(environment), None)
    assert "Text is repeated." in str(environment.reply_prompt(task, (), "And text?"))
    for prompt in (environment.ask_prompt, environment.attempt_prompt):
        assert "Text is repeated." not in str(prompt(task, ()))


def test_an_only_test_is_not_shown():
    assert (
        read({**OPENCODER, "testcase": ASSERTS[:1]})["question"]
        == "Double it.\n\nName it `double`."
    )


@pytest.mark.parametrize(
    "cell",
    [
        json.dumps(ASSERTS),
        repr(ASSERTS),
        "[" + "\n ".join(map(repr, ASSERTS)) + "]",
        "\r\n".join(ASSERTS),
    ],
    ids=["json", "python", "numpy", "lines"],
)
def test_a_list_saved_as_text_gives_the_same_task(cell):
    assert read({**OPENCODER, "testcase": cell}) == read(OPENCODER)


@pytest.mark.parametrize(
    "tests",
    [
        "assert math.isclose(double(1), 2)\nassert set(double([1])) == {1}",
        "def check(candidate):\n    assert candidate(1) == 2\n    assert candidate(2) == 4",
        "def check(f):\n    assert f(1) == 2\ncheck(double)",
        "def test_one():\n    assert double(1) == 2",
    ],
)
async def test_tests_run_however_they_are_written(grader, tests):
    fields = read({**OPENCODER, "entry_point": "", "testcase": tests})
    assert await grader.passes(fields, fields["reference"])
    assert not await grader.passes(fields, "def double(x): return x * 3")


def test_the_function_is_found_with_no_reference():
    row = {"text": "Double it.", "test_list": ["assert sorted(double([1])) == [1, 1]"]}
    assert read(row)["entry_point"] == "double"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"testcase": ["assert double(1) =="]}, "not valid Python"),
        ({"testcase": [1, 2]}, "list of assert statements"),
        ({"testcase": "[]"}, "empty"),
        ({"testcase": "['assert double(1)"}, "list that cannot be read"),
        ({"entry_point": "twice"}, 'never use "twice"'),
        ({"entry_point": "a b"}, "name of a function"),
        ({"entry_point": "", "testcase": ["assert len([]) == 0"]}, "cannot tell which function"),
        ({"instruction": ["Double it."]}, "must be text"),
    ],
)
def test_a_bad_row_names_its_cause(change, cause):
    with pytest.raises(RowError, match=cause):
        read({**OPENCODER, **change})


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
@pytest.mark.parametrize(
    ("file", "count"),
    [
        ("humaneval/HumanEval.jsonl.gz", 164),
        ("mbpp/sanitized-mbpp.json", 427),
        ("mbpp/mbpp.jsonl", 974),
    ],
)
async def test_every_published_reference_passes(grader, shared_data, file, count):
    with (gzip.open if file.endswith(".gz") else open)(shared_data / file, "rt") as text:
        rows = json.load(text) if file.endswith(".json") else [json.loads(line) for line in text]
    verdicts = await asyncio.gather(*(grader.passes(f, f["reference"]) for f in map(read, rows)))
    assert [verdict.reason for verdict in verdicts] == ["passed the tests"] * count


def test_starter_code_that_the_question_quotes_changes_no_field():
    row = {"question": "Finish `def cube(n):`.", "tests": "assert cube(2) == 8"}
    assert read_problem(row | {"starter": "def cube(n):\n"}) == read_problem(row)


def test_dry_run_names_the_tasks_that_a_run_would_skip(tmp_path):
    task = {"question": "Write double(n).", "entry_point": "double"}
    rows = [
        {"id": "sound", "tests": "assert double(2) == 4", "reference": "def double(n): return 2*n"},
        {"id": "wrong", "tests": "assert double(3) == 6", "reference": "def double(n): return n"},
        {"id": "idle", "tests": "assert double(2) != 5"},
    ]
    (file := tmp_path / "tasks.jsonl").write_text("\n".join(json.dumps(task | r) for r in rows))
    planned = plan("code", overrides={"tasks": {"kind": "code", "source": str(file)}})
    assert planned.skipped == {"reference_fails": ["wrong"], "empty_program_passes": ["idle"]}


@pytest.mark.parametrize(
    ("parameters", "shown"),
    [("pair: Tuple[List[int], int]", "pair"), ("a, b=(1, 2), *rest: int", "a, b, *rest")],
)
def test_task_with_facts_shows_the_names_of_the_parameters_alone(environment, parameters, shown):
    row = {"question": "Write it.", "tests": "assert f(1)", "reference": f"def f({parameters}): 1"}
    task = TaskReader(environment).task_of(row | {"facts": ["It is 1."]})
    assert task.fields["question"] == f"Write it.\n\nName it `f({shown})`."


def test_user_is_told_once_that_a_check_is_read_as_an_assert(environment, caplog):
    for tests in ("assert f(1) == 1", "f(1) == 1", "f(2) == 2"):
        environment.read({"question": tests, "tests": tests, "entry_point": "f"})
    (warning,) = caplog.messages
    assert "run as asserts. The first is in the task 'f(1) == 1" in warning
