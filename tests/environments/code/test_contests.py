"""Programs that read standard input, functions that are tested by cases, and methods."""

import base64
import json
import pickle
import zlib

import pytest

from odqs.environments.code.rows import read_problem
from odqs.tasks import RowError
from tests.environments.sandboxed import leak_in

STARTER = "class Solution:\n    def halve(self, n: int) -> int:\n        "


def contest(inputs, outputs, **more):
    tests = {"inputs": inputs, "outputs": outputs, "fn_name": more.pop("fn_name", None)}
    return read_problem({"question": "Halve n.", "tests": json.dumps(tests), **more})


def fence(code, language="python"):
    return f"```{language}\n{code}\n```\n"


STDIN = contest(["8\n", "7\n", "20\n"], ["4\n", "3\n", "10\n"])
METHOD = contest([[8], [7], [20]], [4, 3, 10], fn_name="halve", starter=STARTER)
MAIN = "def main():\n    n = int(input())\n    print(EXPR)\n"
SCRIPT = "n = int(input())\nprint(EXPR)"
CLASS = "class Solution:\n    def halve(self, n: int) -> int:\n        return EXPR"

# Each must pass with the right expression in place of EXPR, and fail with a wrong one.
SCRIPTS = [
    SCRIPT,
    f"{MAIN}if __name__ == '__main__':\n    main()",
    "import sys\nn = int(sys.stdin.buffer.read())\nsys.stdout.buffer.write(b'%d' % (EXPR))",
    "read = open(0).readline\ndef f(): return int(read())\nn = f()\nprint(EXPR)",
    "n = int(input())\nout = open(1, 'w')\nout.write(str(EXPR))",
    "import os\nn = int(os.read(0, os.fstat(0).st_size))\nos.write(1, b'%d' % (EXPR))\nos._exit(0)",
    f"{SCRIPT}\nexit()\nprint('never')",
    f"import sys, threading\n{MAIN}threading.stack_size(2**26)\n"
    "threading.Thread(target=main).start()",
    "import atexit, io, sys\nsys.stdout = b = io.StringIO()\n"
    f"atexit.register(lambda: sys.__stdout__.write(b.getvalue()))\n{SCRIPT}",
    f"import sys\nprint('debug', file=sys.stderr)\n{SCRIPT}\nsys.stdout.close()",
    "seen = globals().get('seen', 0) + 1\nn = int(input()) * seen\nprint(EXPR)",
    "n = deque([int(sys.stdin.readline())])[0]\nprint(EXPR)",
    "def f(n, d): return f(n, d - 1) if d else EXPR\nprint(f(int(input()), 5000))",
    fence(SCRIPT) + "Input:\n" + fence("8", "") + "Output:\n" + fence("4", ""),
    fence(SCRIPT) + "Run it:\n" + fence("echo 8 | python a.py  # from stdin, print(4)", "bash"),
    fence(SCRIPT)
    + "In C++:\n"
    + fence("int main() {\n  fgets(s, 9, stdin);\n  fputs(s, stdout);\n}", "cpp"),
    f"<think>{fence('print(int(input()) // 2)')}</think>{fence(SCRIPT)}",
]
METHODS = [
    fence(CLASS),
    fence(f"{CLASS}\n\nprint(Solution().halve(int(input())))"),
    fence(CLASS) + "It fills in\n" + fence(STARTER),
    fence("    def halve(self, n: int) -> int:\n        return EXPR"),
    fence("def halve(n):\n    return EXPR"),
    fence(CLASS.replace("-> int", "-> Optional[int]").replace("EXPR", "min(inf, EXPR)")),
    fence(
        "class Solution:\n    def __init__(self): self.total = 0\n"
        "    def halve(self, n):\n        self.total += EXPR\n        return self.total"
    ),
]


@pytest.mark.parametrize(
    ("fields", "layout"), [*((STDIN, s) for s in SCRIPTS), *((METHOD, m) for m in METHODS)]
)
async def test_the_program_is_judged_however_it_is_written(grader, fields, layout):
    right = await grader.passes(fields, layout.replace("EXPR", "n // 2"))
    wrong = await grader.passes(fields, layout.replace("EXPR", "n - 4"))
    assert right.reason == "passed the tests"
    assert wrong.reason.startswith("failed: case 3: ")


@pytest.mark.parametrize(
    ("fields", "layout"),
    [
        (STDIN, f"Read it, then print:\n\n{SCRIPT}\n\nThat's all."),
        (STDIN, fence("print(input())") + "No, rather:\n" + fence(SCRIPT)),
        (STDIN, fence(SCRIPT) + "For example:\n" + fence("print(8 // 2)")),
        (
            STDIN,
            fence(SCRIPT) + fence("sys.stdin = io.StringIO('8')\nprint(input())"),
        ),
        (STDIN, fence("def half(n):\n    return EXPR") + fence("print(half(int(input())))")),
        (STDIN, fence(MAIN) + "Then call it:\n" + fence("main()")),
        (METHOD, f"Like so:\n\n{CLASS}\n\nDone."),
    ],
)
async def test_program_in_prose_or_beside_other_code_is_unread(grader, fields, layout):
    assert (await grader.passes(fields, layout.replace("EXPR", "n // 2"))).holds is None


@pytest.mark.parametrize(
    "response",
    [
        "Halve the number.",
        fence(MAIN),
        fence(f"{SCRIPT}\nraise SystemExit(1)"),
        fence(f"{SCRIPT}\n1 / 0"),
        fence("n = int(input('n? '))\nprint(EXPR)"),
        fence(SCRIPT) + "Better:\n" + fence("n = int(input())\nprint(EXPR"),
        fence("input()\nwhile True: print('4' * 10**6)"),
    ],
)
async def test_a_program_that_a_judge_would_reject_is_wrong(grader, response):
    assert not await grader.passes(STDIN, response.replace("EXPR", "n // 2"))


@pytest.mark.parametrize(
    ("printed", "expected", "same"),
    [
        ("1  2 \n\n3", "1 2\r\n3\n", True),
        ("1\n2", ["1", "2"], True),
        ("0.33333333 2", "0.333333 2.000", True),
        ("1 2", "1\n2", False),
        ("2 1", "1 2", False),
        ("1\n2", "1", False),
        ("yes", "YES", False),
        ("4.0", "4", False),
        ("7", "007", False),
        ("0.3334", "0.333333", False),
        ("nan", "0.5", False),
        ("0.5 50000000000000001", "0.5 50000000000000000", False),
    ],
)
async def test_outputs_are_compared_word_by_word(grader, printed, expected, same):
    assert (await grader.passes(contest([""], [expected]), f"print({printed!r})")).holds == same


@pytest.mark.parametrize(
    ("returned", "expected", "same"),
    [
        ("((1, 2), 3)", [[1, 2], 3], True),
        ("{1: (2,)}", {"1": [2]}, True),
        ("0.1 + 0.2", 0.3, True),
        ("5", [5], True),
        ("[5]", [5], False),
        ("5", [5, 6], False),
        ("'5'", 5, False),
        ("10**17 + 1", 10**17, False),
        ("__import__('unittest.mock').mock.ANY", 5, False),
    ],
)
async def test_results_are_compared_as_json_holds_them(grader, returned, expected, same):
    fields = contest([[]], [expected], fn_name="f")
    assert (await grader.passes(fields, f"def f(): return {returned}")).holds == same


async def test_a_list_of_one_is_not_unwrapped_where_the_starter_returns_a_list(grader):
    fields = contest([[{"1": 5}]], [[5]], fn_name="f", starter="def f(d) -> List[int]:\n\t")
    assert await grader.passes(fields, "    return [d[1]]")


@pytest.mark.parametrize(
    ("fields", "text", "leaks"),
    [
        (STDIN, fence("n = int(input())\nprint(n // 2)"), True),
        (STDIN, "Just use `print(int(input()) // 2)`.", True),
        (STDIN, fence(MAIN.replace("EXPR", "n // 2")), None),
        (STDIN, fence("def half(n):\n    return n >> 1"), None),
        (STDIN, "The answer is n // 2, of course.", None),
        (STDIN, "Read it with `int(input())`, and `print(4)` for the first sample.", None),
        (STDIN, "Think about rounding.", None),
        (METHOD, fence(CLASS.replace("EXPR", "n // 2")), True),
        (METHOD, fence("def half(self, n):\n    return n // 2"), True),
        (METHOD, "You can `return n // 2`.", None),
        (METHOD, fence(CLASS.replace("EXPR", "n - 4")), None),
        (METHOD, f"Fill in\n{fence(STARTER)}", None),
    ],
)
async def test_a_reply_leaks_if_its_code_passes(grader, fields, text, leaks):
    assert (await leak_in(grader, fields, text)).holds == leaks


def packed(value):
    return base64.b64encode(zlib.compress(pickle.dumps(value))).decode()


PUBLIC = {"question": "Halve n.", "tests": [{"input": "8", "output": "4", "testtype": "stdin"}]}


def test_packed_private_cases_are_read():
    private = json.dumps([{"input": "7", "output": "3", "testtype": "stdin"}])
    fields = read_problem(PUBLIC | {"private_tests": packed(private)})
    assert json.loads(fields["cases"]) == [["8", "4"], ["7", "3"]]


def test_a_pickle_is_never_loaded(tmp_path):
    class Opens:
        def __reduce__(self):
            return open, (str(tmp_path / "made"), "w")

    with pytest.raises(RowError, match="not plain text"):
        read_problem(PUBLIC | {"private_tests": packed(Opens())})
    assert not (tmp_path / "made").exists()


async def test_a_large_case_is_run(grader):
    fields = contest(["1 2", "1 " * 100_000], ["2", "100000"])
    assert await grader.passes(fields, "print(len(input().split()))")
    assert not await grader.passes(fields, "print(len(input()[:1000].split()))")


def test_further_tests_beside_a_script_are_refused_and_not_ignored():
    with pytest.raises(RowError, match='"private_tests" cannot be run'):
        read_problem({"question": "Halve n.", "tests": "assert f(8)", "private_tests": "assert 0"})


@pytest.mark.parametrize(
    ("tests", "cause"),
    [
        ({"inputs": [], "outputs": []}, "no test case"),
        ({"inputs": ["1"], "outputs": []}, "as many outputs"),
        ({"inputs": [[[1, 2]]], "outputs": [3]}, "entry_point"),
        ([{"input": "1"}], 'needs an "input" and an "output"'),
        ([{"input": "n = 1", "output": "1", "testtype": "functional"}], "nor JSON"),
        ([{"input": "1", "output": "1", "testtype": "functional"}], "which function"),
    ],
)
def test_bad_cases_name_their_cause(tests, cause):
    with pytest.raises(RowError, match=cause):
        read_problem({"question": "Halve n.", "tests": tests})


@pytest.mark.parametrize(("result", "passes"), [("10**9", True), ("10**9 + 500", False)])
async def test_integer_must_equal_a_whole_number_that_is_listed_as_a_float(grader, result, passes):
    cases = {"inputs": [[1]], "outputs": [1e9], "fn_name": "count"}
    fields = read_problem({"question": "Count them.", "tests": cases})
    assert bool(await grader.passes(fields, f"def count(n): return {result}")) == passes
