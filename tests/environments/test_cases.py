"""The graders and leak rules on the model-labelled cases, and the judge's part in grading."""

from contextlib import suppress

import pytest

from benchmarks.graders import KINDS, outcomes
from odqs.core.engine import Completion
from odqs.environments import find_environment
from odqs.environments.code.extraction import programs_in
from odqs.environments.sandboxed import NoProgram
from odqs.environments.sql.statements import queries_in, schema_of
from odqs.judging.judge import Judge
from odqs.tasks import Task
from tests.stage import Scripted, recipe_with


async def test_rules_give_no_wrong_verdict_and_read_four_in_five_ordinary_cases():
    results = [result for file in KINDS async for result in outcomes(file)]
    assert [result for result in results if result["verdict"] is (not result["label"])] == []
    read = [r["verdict"] is not None for r in results if not r["file"].startswith("hard/")]
    assert sum(read) >= 0.8 * len(read)


CREW = "CREATE TABLE crew (name, age); INSERT INTO crew VALUES ('Zoe', 40), ('Abe', 31);"
QUERY = "SELECT name FROM crew WHERE age > %s"
# By kind: a row, a secret of its gold, an answer's pattern, and a right and a wrong fill.
DOMAINS = {
    "math": ({"question": "How many pears?", "answer": "1800"}, "1800", "%s", "1,800", "1,700"),
    "code": (
        {"question": "Double it.", "tests": "assert double(321) == 642", "entry_point": "double"},
        "642",
        "def double(x): return %s * x",
        "2",
        "3",
    ),
    "sql": (
        {"question": "Who is senior?", "database": CREW, "reference": QUERY % 35},
        "35",
        QUERY,
        "33",
        "20",
    ),
}


@pytest.fixture(scope="module", params=DOMAINS)
def domain(request):
    """Grades an attempt, with a judge that says the given things in turn, or with none."""
    row, secret, pattern, right, wrong = DOMAINS[request.param]
    recipe, said = recipe_with({"tasks.kind": request.param}), []
    engine = Scripted(lambda *_: said.pop(0))
    kind = find_environment(recipe.tasks)
    alone, judged = kind(recipe), kind(recipe, Judge(engine, recipe.judging))
    task = Task("t", "t", alone.read(row))

    async def grade(attempt, *replies):
        said[:], engine.requests[:] = replies, []
        grade = await (judged if replies else alone).grade(task, attempt)
        assert not any(secret in str(request.messages) for request in engine.requests)
        return grade

    yield grade, pattern % right, pattern % wrong
    alone.close()
    judged.close()


def in_prose(answer):
    return f"Meine Antwort lautet {answer} und mehr weiß ich nicht.\nDanke."


async def test_answer_in_prose_is_unread_with_no_model(domain):
    grade, right, wrong = domain
    assert [await grade(in_prose(right)), await grade(in_prose(wrong))] == [None, None]


async def test_judge_copies_the_answer_without_the_gold_and_the_grader_decides(domain):
    grade, right, wrong = domain
    form = "```\n%s\n```" if " " in right else "%s"
    assert [await grade(in_prose(answer), form % answer) for answer in (right, wrong)] == [1, 0]
    # Code with no fence may hold stray words, so it can pass, but cannot fail.
    assert await grade(in_prose(right), right) == 1
    assert await grade(in_prose(wrong), wrong) == (None if " " in wrong else 0)


async def test_answer_in_the_asked_form_costs_no_request(domain):
    grade, right, _ = domain
    assert await grade(right, "NONE") == 1


@pytest.mark.parametrize(
    ("said", "expected"), [("NONE", 0), ("Several.", 0), (Completion("1", cut_off=True), None)]
)
async def test_no_answer_or_several_is_wrong_and_no_copy_is_unread(domain, said, expected):
    grade, right, _ = domain
    assert await grade(in_prose(right), said) == expected


async def test_judge_that_solves_the_task_itself_passes_nothing(domain):
    grade, right, wrong = domain
    assert await grade(in_prose(wrong), right, "Verdict: no") is None


async def test_benchmark_gives_a_judge_the_unread_cases_that_are_not_done():
    judge = Scripted(lambda *_: "NONE")
    done = {("hard/math", "math-foreign_check-1")}
    results = {result["id"]: result async for result in outcomes("hard/math", judge, done)}
    assert "math-foreign_check-1" not in results
    assert results["math-foreign_hedge-1"]["verdict"] is False


FLOODS = [
    "`",
    "```\n",
    "> ",
    "- ",
    " ",
    "(",
    "'",
    "[",
    "/*",
    "x = 1\n",
    "def double(x): 1\n",
    "select ",
    "```\ndef double(x): return 1\n```\n",
]


@pytest.mark.parametrize("piece", FLOODS)
def test_flood_of_text_is_read_as_one_answer_at_most(piece):
    # Long enough that a quadratic rule would hang the suite.
    flood = piece * (100_000 // len(piece))
    with suppress(NoProgram):
        assert len(programs_in(flood, {"entry_point": "double", "stub": "def double(x):"})) <= 1
    assert len(queries_in(flood)) <= 1
    assert schema_of(flood) == ""
