"""Rows in the layouts of public sets. The rows themselves are model-written."""

import base64
import json
import pickle
import zlib

import pytest

from odqs.core.errors import InputError
from odqs_pipelines import grade
from tests.environments.sandboxed import leak_in, task_with

ASK = "Halve n, rounding down."
FUNCTION = "def halve(n):\n    return n // 2\n"
SCRIPT = "n = int(input())\nprint(n // 2)\n"
STARTER = "class Solution:\n    def halve(self, n: int) -> int:\n        "
METHOD = f"{STARTER}return n // 2\n"
STDIN = "reads standard input"


def listed(kind, *pairs):
    return json.dumps([{"input": i, "output": o, "testtype": kind} for i, o in pairs])


KODCODE = {
    "question": ASK,
    "solution": FUNCTION,
    "test": "from solution import halve\n\ndef test_odd():\n    assert halve(7) == 3\n",
}
BIGCODEBENCH = {
    "complete_prompt": f'import math\ndef halve(n):\n    """{ASK}"""\n',
    "instruct_prompt": f"{ASK} Start with:\n```\nimport math\ndef halve(n):\n```",
    "code_prompt": "import math\ndef halve(n):\n",
    "canonical_solution": "    return math.floor(n // 2)\n",
    "test": "import unittest\nclass TestCases(unittest.TestCase):\n"
    "    def test_odd(self):\n        self.assertEqual(halve(7), math.floor(3.5))\n",
    "entry_point": "halve",
}
APPS = {
    "question": ASK,
    "solutions": json.dumps(["print int(raw_input()) / 2", SCRIPT]),
    "input_output": json.dumps({"inputs": ["8\n", "7\n"], "outputs": ["4\n", "3\n"]}),
    "starter_code": "",
}
APPS_CALLS = APPS | {
    "solutions": json.dumps([FUNCTION]),
    "input_output": json.dumps({"fn_name": "halve", "inputs": [[8], [7]], "outputs": [[4], [3]]}),
    "starter_code": "def halve(n):\n\t",
}
CODECONTESTS = {
    "description": ASK,
    "public_tests": {"input": [], "output": []},
    "private_tests": {"input": ["8\n"], "output": ["4\n"]},
    "generated_tests": {"input": ["7\n"], "output": ["3\n"]},
    "incorrect_solutions": {"language": [3], "solution": ["print(0)"]},
    "solutions": {"language": [1, 3], "solution": ["print(input() / 2)", SCRIPT]},
}
LIVECODEBENCH = {
    "question_content": ASK,
    "starter_code": STARTER,
    "public_test_cases": listed("functional", ("8", "4")),
    "private_test_cases": listed("functional", ("7", "3")),
    "metadata": '{"func_name": "halve"}',
}
LIVECODEBENCH_STDIN = LIVECODEBENCH | {
    "starter_code": "",
    "public_test_cases": listed("stdin", ("8", "4")),
    "private_test_cases": listed("stdin", ("7", "3")),
}
LEETCODE = {
    "problem_description": ASK,
    "starter_code": STARTER,
    "prompt": "from typing import *\nfrom math import *\n",
    "query": f"You are an expert. {ASK}",
    "completion": METHOD,
    "entry_point": "Solution().halve",
    "test": "def check(candidate):\n    assert candidate(n = 7) == floor(3.5)\n",
}
INSTRUCT_COLUMNS = {"question": "instruct_prompt", "complete": ""}
SETS = {
    "KodCode": (KODCODE, {}, "def halve(n):", FUNCTION),
    "BigCodeBench": (BIGCODEBENCH, {}, "def halve(n):", FUNCTION),
    "BigCodeBench instruct": (BIGCODEBENCH, INSTRUCT_COLUMNS, "Start", FUNCTION),
    "APPS": (APPS, {}, STDIN, SCRIPT),
    "APPS calls": (APPS_CALLS, {}, "def halve(n):", FUNCTION),
    "CodeContests": (CODECONTESTS, {}, STDIN, SCRIPT),
    "LiveCodeBench": (LIVECODEBENCH, {}, STARTER.rstrip(), METHOD),
    "LiveCodeBench stdin": (LIVECODEBENCH_STDIN, {}, STDIN, SCRIPT),
    "LeetCodeDataset": (LEETCODE, {}, STARTER.rstrip(), METHOD),
}


@pytest.mark.parametrize(("row", "columns", "told", "right"), SETS.values(), ids=SETS)
async def test_a_set_loads_as_it_is_and_is_graded(grader, load, caplog, row, columns, told, right):
    fields = load(row, **columns).fields
    assert not [record for record in caplog.records if record.levelname == "WARNING"]
    assert ASK in fields["question"]
    assert fields["question"].count(told) == 1
    assert "//" not in fields["question"]
    assert bool(fields["reference"]) == ("metadata" not in row)
    assert await grader.defect(task_with(fields)) is None
    assert await grader.passes(fields, right)
    # It is right on the public case.
    assert not await grader.passes(fields, right.replace("n // 2", "(n + 1) // 2"))
    assert await leak_in(grader, fields, f"Try this:\n```python\n{right}```")


HUGE = "9" * 300_000
QUOTED = json.dumps(HUGE)


@pytest.mark.parametrize(
    ("row", "more"),
    [
        (APPS, {"input_output": {"inputs": ["8\n", HUGE, "7\n"], "outputs": ["4\n", "", "3\n"]}}),
        (
            APPS_CALLS,
            {
                "input_output": {
                    "fn_name": "halve",
                    "inputs": [[8], [7], [HUGE]],
                    "outputs": [[4], [3], [0]],
                }
            },
        ),
        (CODECONTESTS, {"public_tests": {"input": [HUGE], "output": [""]}}),
        (
            LIVECODEBENCH,
            {"private_test_cases": listed("functional", (QUOTED, "0"), ("7", "3"))},
        ),
    ],
)
def test_a_row_whose_cases_do_not_fit_is_skipped_and_counted(load, row, more):
    with pytest.raises(InputError, match=r"1 row.s. skipped.*test cases have 300,\d+ characters"):
        load(row | more)


@pytest.mark.parametrize(
    ("row", "more"),
    [
        (APPS, {"solutions": json.dumps([SCRIPT] * 10_000)}),
        (CODECONTESTS, {"solutions": {"language": [2, 3], "solution": [HUGE, SCRIPT]}}),
    ],
)
def test_spare_solutions_do_not_count_towards_the_size_of_a_task(load, row, more):
    assert load(row | more).fields == load(row).fields


async def test_packed_private_cases_of_a_sharded_row_are_run(grader, load):
    private = pickle.dumps(listed("functional", ("7", "3")))
    row = LIVECODEBENCH | {
        "shards": [{"shard": "Halve n."}, {"shard": "Round down."}],
        "private_test_cases": base64.b64encode(zlib.compress(private)).decode(),
    }
    fields = load(row).fields
    assert await grader.passes(fields, FUNCTION)
    assert not await grader.passes(fields, FUNCTION.replace("n // 2", "(n + 1) // 2"))


def test_odqs_grade_reads_them(tmp_path):
    rows = [APPS | {"response": SCRIPT}, LIVECODEBENCH | {"response": SCRIPT}]
    (file := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert [row["correct"] for row in grade("code", file)] == [True, False]


def test_a_question_may_quote_a_function_that_is_not_the_one_to_write(load):
    row = KODCODE | {"question": "def double(n): return 2 * n  # Write its inverse."}
    assert load(row).fields["entry_point"] == "halve"


@pytest.mark.parametrize(
    "change",
    [
        {"entry_point": "halve"},
        {"entry_point": "", "completion": ""},
        {"starter_code": ""},
        {"entry_point": "halve", "starter_code": "", "test": "assert Solution().halve(7) == 3"},
    ],
)
async def test_a_method_is_found_however_the_row_names_it(grader, load, change):
    columns = {"question": "query", "setup": "prompt", "reference": "completion"}
    fields = load(LEETCODE | change, **columns).fields
    assert "def halve(self, n: int)" in fields["question"]
    assert await grader.passes(fields, METHOD)
    assert not await grader.passes(fields, METHOD.replace("//", "%"))


async def test_linked_nodes_pass_between_tests_and_program(grader, load):
    row = LEETCODE | {
        "prompt": "class Node:\n    def __init__(self, val, next=None):\n"
        "        self.val, self.next = val, next",
        "completion": f"{STARTER}return Node(n.val // 2, n)",
        "test": "def check(candidate):\n    head = candidate(tail := Node(7))\n"
        "    assert head.val == 3 and head.next is tail",
    }
    fields = load(row).fields
    assert await grader.passes(fields, fields["reference"])


def test_the_student_is_asked_for_a_program_where_input_is_read(environment, load):
    for row, asked in ((APPS, "complete program"), (APPS_CALLS, "complete function")):
        assert asked in environment.attempt_prompt(load(row), ())[-1]["content"]
        assert asked in environment.solve_prompt(load(row))[-1]["content"]


STACK = {
    "question": "Keep a stack.",
    "solution": "class Stack:\n    def __init__(self, cap=17): self.items = []\n"
    "    def push(self, x): self._add(x)\n    def _add(self, x): self.items.append(x)\n"
    "def depth(stack): return len(stack.items)",
    "test": "def test_it():\n    (s := Stack()).push(1)\n    assert depth(s) == 1",
}
IMPORTS = "from solution import Stack, depth\n"


def test_the_student_is_given_the_signatures_that_the_tests_import(load):
    question = load(STACK | {"test": IMPORTS + STACK["test"]}).fields["question"]
    for line in ("class Stack:", "(self, cap=17):", "def push(self, x):", "def depth(stack):"):
        assert line in question
    assert "_add" not in question
    assert "items" not in question


def test_a_default_value_is_not_shown_where_it_may_be_a_fact(load):
    task = load(STACK | {"test": IMPORTS + STACK["test"], "facts": ["It holds 17."]})
    assert "(self, cap):" in task.fields["question"]


@pytest.mark.parametrize("imports", ["", IMPORTS])
def test_with_no_reference_the_student_is_still_told_every_name(environment, load, imports):
    task = load({"question": STACK["question"], "test": imports + STACK["test"]})
    prompt = str(environment.attempt_prompt(task, ()))
    assert "Stack" in prompt
    assert "depth" in prompt
