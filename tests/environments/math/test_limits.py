"""Hostile text, concurrency, and the life of the math-verify subprocess."""

import asyncio
import contextlib
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from odqs.environments.math import comparison, states_answer
from odqs.environments.math.comparison import EquivalenceError
from odqs.environments.math.gold import gold_answer
from odqs.environments.math.grader import grade

FLOODS = ["7", " ", "{", r"\boxed{", "1,", ",000", "1 ", "$", "*", " *a", "(", "answer is ", "one ",
          "a", "\\", "<think>", "1.", "⟦", "²", "9^", "####", " or 1", "- ",
          "some say ", "(1+", "1+1, ", "sixth "]  # fmt: skip


def verifier_processes():
    parent = psutil.Process(comparison._verifier(os.getpid()).process.pid)
    return [parent, *parent.children()]


def root(number):
    """A right attempt and its gold, which only math-verify can tell are equal."""
    return rf"\boxed{{\sqrt{{{2 * number**2}}}}}", rf"{number}\sqrt{{2}}"


@pytest.mark.parametrize("piece", FLOODS)
async def test_flood_of_text_hides_neither_the_final_answer_nor_a_leak(piece):
    # Long enough that a quadratic pattern would hang the suite.
    flood = piece * (100_000 // len(piece))
    text = f"{flood}</think>.\nSo. The answer is 42."
    assert await grade(text, "42")
    assert not await grade(f"Answer: {flood}\nAnswer: {flood}", "42")
    assert states_answer(text, "42", "How many?")
    assert not await grade(flood, r"\sqrt{42}")
    with pytest.raises(ValueError, match="the answer"):
        gold_answer(flood)


@pytest.mark.parametrize("formula", ["10^{10^{10}}", "2^{2^{33}}", "(" * 400 + "1" + ")" * 400])
async def test_costly_formula_is_wrong_and_the_next_one_is_graded(formula):
    assert not await grade(rf"\boxed{{{formula}}}", r"\sqrt{2}")
    assert await grade(*root(1000 + sum(map(ord, formula))))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits the address space")
async def test_worker_memory_is_capped():
    assert await grade(*root(500))
    assert verifier_processes()[-1].rlimit(psutil.RLIMIT_AS)[1] == 512 * 2**20


async def test_cancelled_calls_do_not_shift_the_replies_of_others():
    calls = [asyncio.create_task(grade(root(n + n % 2)[0], root(n)[1])) for n in range(2, 202)]
    await asyncio.sleep(0)
    for call in calls[::3]:
        call.cancel()
    kept = [(index, call) for index, call in enumerate(calls) if index % 3]
    assert [(await call).holds for _, call in kept] == [index % 2 == 0 for index, _ in kept]


def test_grades_on_several_threads_and_successive_loops():
    with ThreadPoolExecutor(3) as threads:
        assert all(threads.map(lambda n: asyncio.run(grade(*root(n))), range(300, 309)))


async def test_worker_killed_from_outside_is_replaced_and_costs_no_verdict():
    assert await grade(*root(400))
    verifier_processes()[-1].kill()
    assert await grade(*root(401))


@pytest.mark.parametrize("fault", ["missing program", "broken install"])
async def test_broken_verifier_raises(fault, monkeypatch, tmp_path):
    monkeypatch.setattr(comparison, "_verifier", lambda pid: comparison._Verifier())
    if fault == "missing program":
        monkeypatch.setattr(comparison, "_COMMAND", [str(tmp_path / "math_verify")])
    else:
        (tmp_path / "math_verify.py").write_text("raise ImportError('math_verify is broken')")
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(EquivalenceError, match="math_verify"):
        await grade(*root(600))


def test_plain_numbers_need_neither_sympy_nor_a_subprocess():
    program = """if True:
        import asyncio, sys, psutil
        from odqs.environments.math.grader import grade
        verdicts = [asyncio.run(grade(f"Answer: {n}", "18")).holds for n in ("18", "17", "1/2")]
        print(verdicts, "sympy" in sys.modules, psutil.Process().children())
    """
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed == "[True, False, False] False []\n"


def test_subprocess_ends_when_its_parent_is_killed():
    program = """if True:
        import asyncio
        from odqs.environments.math.grader import grade
        print(asyncio.run(grade("Answer: 2^3", "8")).holds, flush=True)
        input()
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], text=True, **pipes) as parent:
        assert parent.stdout.readline() == "True\n"
        children = psutil.Process(parent.pid).children(recursive=True)
        parent.kill()
    assert len(children) == 2
    for child in children:
        # Where nothing reaps orphans, an ended process stays a zombie.
        with contextlib.suppress(psutil.NoSuchProcess):
            for _ in range(300):
                if child.status() == psutil.STATUS_ZOMBIE:
                    break
                psutil.wait_procs([child], timeout=0.1)
            assert child.status() == psutil.STATUS_ZOMBIE
