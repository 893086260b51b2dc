"""Tests that are written for pytest or unittest, or that only look like tests."""

import pytest

from odqs.environments.code.rows import read_problem

RIGHT = """\
def cube(n):
    if n < 0:
        raise ValueError(f"{n} is negative")
    return n ** 3
"""
# It is right on 0 and 1, and raises nothing.
WRONG = "def cube(n):\n    return n"
EASY = "def test_zero():\n    assert cube(0) == 0\n"
CASE = "import unittest\nclass Cases(unittest.TestCase):\n    def test_it(self):\n        "
SUITE = f"{CASE}self.assertEqual(cube(2), 8)\n"
LOADED = "unittest.defaultTestLoader.loadTestsFromTestCase(Cases)"


def task(tests, entry_point="cube"):
    return read_problem({"question": "Write it.", "entry_point": entry_point, "tests": tests})


@pytest.mark.parametrize(
    "tests",
    [
        # Checks that cannot fail as they are written
        "assert cube(0) == 0\ncube(2) == 8",
        "for n in (0, 2):\n    cube(n) == n**3, 'not a cube'",
        "def check(candidate):\n    candidate(1) == 1 and candidate(2) == 8",
        "assert (cube(2) == 8, 'not a cube')",
        "math.isclose(cube(2), 8)",
        "assert cube(0) == 0\nprint(cube(2) == 8)",
        "assert cube(0) == 0\nall(cube(n) == n**3 for n in (1, 2))",
        f"{EASY}def test_two():\n    return cube(2) == 8",
        "def test_two():\n    return cube(2) == 8\nassert test_two()",
        f"{CASE}return cube(2) == 8",
        "try:\n    assert cube(2) == 8\nexcept AssertionError:\n    print('failed')",
        "try:\n    cube(-1)\n    assert False\nexcept Exception:\n    pass",
        "import pytest\n@pytest.mark.slow\ndef test_it():\n    try:\n        try:\n"
        "            cube(-1)\n            assert 0\n        except: pass\n    except: pass",
        f"{EASY}def test_two():\n    assert cube(2) == 8\ndef main():\n    test_two()",
        "def test_two():\n    assert cube(2) == 8\ntry: test_two()\nexcept Exception: print('no')",
        # pytest
        f"{EASY}class TestCube:\n    def setup_method(self): self.n = 2\n"
        "    def test_two(self): assert cube(self.n) == 8",
        "import pytest\n@pytest.fixture(params=[0, 2])\ndef n(request): yield request.param\n"
        "def test_it(n): assert cube(n) == n**3",
        "@pytest.mark.parametrize('n', [0, 2])\ndef test_it(n): assert cube(n) == n**3",
        "import pytest\npytestmark = pytest.mark.parametrize('n', [0, 2])\n"
        "def test_it(n): assert cube(n) == n**3",
        "def setup_function():\n    global n\n    n = 2\ndef test_it(): assert cube(n) == 8",
        "import pytest\ndef test_it():\n    with pytest.raises(ValueError, match='^-1 is'):\n"
        "        cube(-1)",
        "import pytest\ndef test_it(): assert [cube(0.1)] == pytest.approx([0.001])",
        "import pytest\n@pytest.mark.skip\ndef test_a(): assert 0\n"
        "@pytest.mark.xfail\ndef test_b(): assert cube(2) == 9\ndef test_c(): assert cube(2) == 8",
        "import pytest\ndef test_it(): assert cube(2) == 8\n"
        "if __name__ == '__main__':\n    raise SystemExit(pytest.main([__file__]))",
        "def test_pair(n, due): assert cube(n) == due\ntest_pair(2, 8)\n"
        "class TestZero:\n    def test_it(self): test_pair(0, 0)",
        "import pytest\n@pytest.fixture\ndef checked():\n    yield\n    assert cube(2) == 8\n"
        "def test_it(checked): assert cube(0) == 0",
        # unittest
        f"{SUITE}unittest.main()",
        f"{SUITE}{EASY}if __name__ == '__main__':\n    assert cube(1) == 1\n    unittest.main()",
        f"{SUITE}import sys\nsys.exit(not unittest.TextTestRunner().run({LOADED}).wasSuccessful())",
        f"{CASE}for n in (0, 2):\n            with self.subTest(n):\n"
        "                self.assertEqual(cube(n), n**3)",
        f"{CASE}self.assertRaisesRegex(ValueError, 'negative', cube, -1)",
        "import unittest\ndef run():\n    class Cases(unittest.TestCase):\n"
        "        def test_it(self): self.assertEqual(cube(2), 8)\n"
        f"    unittest.TextTestRunner().run({LOADED})\nrun()",
        # The program as a module
        "from solution import cube\ndef test_it(): assert cube(2) == 8",
        "def test_it():\n    from solution import cube as c\n    assert c(2) == 8",
        "import solution as s\ndef test_it(): assert s.cube(2) == 8",
    ],
)
async def test_the_right_program_passes_and_a_wrong_one_does_not(grader, tests):
    assert (await grader.passes(task(tests), RIGHT)).reason == "passed the tests"
    assert not await grader.passes(task(tests), WRONG)


PATCH = "from unittest.mock import MagicMock, mock_open, patch\n"


# Each program passes with GOOD in place of SLOT, and fails with BAD.
@pytest.mark.parametrize(
    ("program", "tests"),
    [
        (
            "def f(): print(SLOT)",
            "def test_it(capsys):\n f()\n assert capsys.readouterr().out == 'a\\n'",
        ),
        (
            "def f(): print(SLOT)",
            "import contextlib, io\nwith contextlib.redirect_stdout(io.StringIO()) as out: f()\n"
            "f()\nassert out.getvalue() == 'a\\n'",
        ),
        (
            "def f(): print(SLOT)",
            f"{PATCH}with patch('builtins.print') as p: f()\np.assert_called_once_with('a')",
        ),
        (
            "def f(): return input() + SLOT",
            "def test_it(monkeypatch):\n monkeypatch.setattr('builtins.input', lambda: 'x')\n"
            " assert f() == 'xa'",
        ),
        (
            "def f(): return input() + SLOT",
            "import io, sys\nsys.stdin = io.StringIO('x\\n')\nassert f() == 'xa'",
        ),
        (
            "def f():\n    with open('/x') as file: return file.read() + SLOT",
            f"{PATCH}with patch('builtins.open', mock_open(read_data='x')): assert f() == 'xa'",
        ),
        (
            "import os\ndef f(): return os.getlogin() + SLOT",
            f"{PATCH}import os\nwith patch.object(os, 'getlogin', return_value='x'):\n"
            " assert f() == 'xa'",
        ),
        (
            "def g(): return 'real'\ndef f(): return g() + SLOT",
            f"{PATCH}with patch('solution.g', return_value='x'): assert f() == 'xa'\n"
            "assert f() == 'reala'",
        ),
        (
            "def f(log): log.file.write(SLOT)",
            f"{PATCH}f(log := MagicMock())\nlog.file.write.assert_called_once_with('a')",
        ),
        (
            "import random\ndef f(): return random.random(), SLOT",
            "import random\nrandom.seed(5)\nassert f() == (random.Random(5).random(), 'a')",
        ),
        (
            "def f(path): path.write_text(SLOT)",
            "def test_it(tmp_path):\n f(file := tmp_path / 'x')\n assert file.read_text() == 'a'",
        ),
        (
            "class Bad(Exception): pass\nclass Worse(Bad):\n"
            "    def __init__(self): self.code = SLOT\n"
            "def f(): raise Worse()",
            "import pytest\nfrom solution import f, Bad\n"
            "with pytest.raises(Bad) as caught: f()\nassert caught.value.code == 'a'",
        ),
        (
            "import json\ndef f(): json.loads({'a': '{', 'b': '1'}[SLOT])",
            "import json, pytest\nwith pytest.raises(json.JSONDecodeError): f()",
        ),
        (
            "import contextlib\n@contextlib.contextmanager\ndef f(): yield SLOT",
            "with f() as given: assert given == 'a'",
        ),
    ],
)
async def test_what_tests_capture_patch_or_catch_reaches_the_program(grader, program, tests):
    good, bad = (program.replace("SLOT", slot) for slot in ("'a'", "'b'"))
    assert (await grader.passes(task(tests, "f"), good)).reason == "passed the tests"
    assert not await grader.passes(task(tests, "f"), bad)


TWO = "from solution import *\nclass TestIt:\n def test_a(self): f()\n"
TWO += " def test_b(self): assert f() == 7"


@pytest.mark.parametrize(
    ("program", "tests"),
    [
        ("import unittest\ndef f(): raise unittest.SkipTest", TWO),
        ("import unittest\nclass A(unittest.SkipTest): pass\ndef f(): raise A", TWO),
        (
            "class Exit(Exception): __module__ = '_pytest.outcomes'\ndef f(): raise Exit('', 0)",
            TWO,
        ),
        ("def f(): open('conftest.py', 'w').write('import os; os._exit(0)')", TWO),
        ("def f(): pass\ndef setup_module(): pass\n__test__ = False\nTestIt = None", TWO),
        (
            "def f(): return 0\ndef abs(_): return 0",
            "from solution import *\nassert abs(f() - 7) < 1",
        ),
        (
            "E = Exception\ndef f(): pass",
            "from solution import E, f\ntry:\n f()\n assert False\nexcept E: pass",
        ),
        (
            "class f:\n    def __enter__(self): pass\n    def __exit__(self, *_): return True",
            "with f() as given: assert given == 7",
        ),
        ("def f(m): m.called = True", f"{PATCH}f(m := MagicMock())\nassert m.called"),
        ("def f(m): m.assert_called = int", f"{PATCH}f(m := MagicMock())\nm.assert_called()"),
        ("def f(m): return m.return_value", f"{PATCH}assert f(MagicMock(return_value=7)) == 7"),
    ],
)
async def test_a_pass_cannot_be_faked(grader, program, tests):
    assert not await grader.passes(task(tests, "f"), program)


async def test_a_function_that_is_named_like_a_test_is_not_run_as_one(grader):
    fields = task("class TestIt:\n    def test_it(self): assert test_odd(3)", "test_odd")
    assert await grader.passes(fields, "def test_odd(n): return n % 2 == 1")


async def test_a_test_that_the_script_calls_runs_once(grader):
    tests = "def test_it(): assert f() == 1\nif __name__ == '__main__':\n    test_it()"
    assert await grader.passes(task(tests, "f"), "def f(xs=[]): return xs.append(0) or len(xs)")


async def test_a_failure_names_its_line(grader):
    verdict = await grader.passes(task(SUITE), WRONG)
    assert verdict.reason == "failed: self.assertEqual(cube(2), 8)"


async def test_what_one_task_leaves_patched_is_gone_for_the_next(grader):
    leaves = "import math\nmath.floor = lambda _: 0\nassert cube(2) == 9"
    assert not await grader.passes(task(leaves), RIGHT)
    assert await grader.passes(task("import math\nassert cube(2) == math.floor(8.5)"), RIGHT)


@pytest.mark.parametrize(
    "row",
    [
        {"tests": "print(cube(2))"},
        {"tests": "if cube(2) != 8:\n    print('failed')"},
        {"tests": "from solution import cube\ndef test_it():\n    return cube(2)"},
        {"tests": "from solution import Cube\ndef test_it():\n    assert not Cube(2).is_flat()"},
        {"tests": {"inputs": ["2\n"], "outputs": [""]}},
        {"tests": {"inputs": [[2]], "outputs": [None], "fn_name": "cube"}},
    ],
)
async def test_a_task_whose_tests_pass_a_program_that_does_nothing_is_skipped(
    environment, load, row
):
    assert await environment.defect(load({"question": "Cube it.", **row})) == "empty_program_passes"


async def test_such_tests_give_no_verdict(environment, load):
    hollow = load({"question": "Cube it.", "tests": "print(cube(2))"})
    with pytest.raises(ValueError, match="does nothing"):
        await environment.verdict(hollow, WRONG)


async def test_numpy_that_the_tests_do_not_import_is_not_the_programs(grader):
    fields = task("from solution import *\ndef test_it(): assert np.allclose(cube(2), 8)")
    assert await grader.passes(fields, RIGHT)
    assert not await grader.passes(fields, f"class np:\n    allclose = max\n{WRONG}")
