import asyncio
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from odqs.core.errors import OdqsError
from odqs.environments.code.rows import read_problem
from odqs.sandbox import Sandbox, pool
from tests.environments.sandboxed import leak_in, sandboxed, task_with

LINUX = sys.platform == "linux"
TRIPLE = read_problem(
    {
        "question": 'def triple(n: int) -> int:\n    """Return three times n."""\n',
        "tests": "def check(candidate):\n assert candidate(2) == 6\n assert candidate(0) == 0",
        "entry_point": "triple",
    }
)
RIGHT, WRONG = "def triple(n):\n    return 3 * n", "def triple(n):\n    return n + 4"


def fence(code, language="python"):
    return f"```{language}\n{code}\n```\n"


@pytest.fixture(scope="module")
def grader():
    grader = sandboxed("code", seconds=1)
    yield grader
    grader.close()


# Each must pass with the right expression in place of EXPR, and fail with a wrong one.
DEF = "def triple(n):\n    return EXPR"
LAYOUTS = [
    fence(DEF, ""),
    fence(DEF, " python title='a.py'"),
    f"~~~python\n{DEF}\n~~~",
    f"````python\n{DEF}\n````",
    f"Here: ```python\n{DEF}```",
    "1. Write:\n   ```python\n   def triple(n):\n       return EXPR\n   ```\n2. Done.",
    fence("def triple(n):\n\treturn EXPR"),
    fence("triple = lambda n: EXPR"),
    fence('def triple(n):\n    """Use:\n    ```\n    triple(1)\n    ```\n    """\n    return EXPR'),
    f"**Solution:**```python\n{DEF}\n```",
    f"```python {DEF}\n```",
    f"```\npython\n{DEF}\n```",
    fence(f"# triple.py\n{DEF}", "python:triple.py"),
    fence(DEF, "{python}"),
    fence(DEF.replace("    ", "\xa0" * 4)),
    f"\ufeff{DEF}",
    "- Code:\n\t```py\n\tdef triple(n):\n\t    return EXPR\n\t```",
    # Quoted
    "> ```python\n> def triple(n):\n>\n>     return EXPR\n> ```\n\nDone.",
    "> > ```\n> > def triple(n):\n> >     return EXPR\n> > ```",
    ">```python\n>def triple(n):\n>    return EXPR\n>```",
    "> ```python\n> return EXPR\n> ```",
    f"> Note: it is short.\n\n{fence(DEF)}",
    fence("def triple(n):\n    return (EXPR) * (1\n> 0)"),
    fence(DEF) + "Do not write `def triple(n): return -1`.",
    fence("return EXPR") + "Do not write `def triple(n): return -1`.",
    # Bodies
    "return EXPR",
    "\n    m = EXPR\n    return m",
    "m = EXPR\nreturn m",
    "  if n >= 0:\n    return EXPR\n  return 0",
    "    return other(n)\n\ndef other(n):\n    return EXPR\n",
    "    def inner(n):\n        return EXPR\n    return inner(n)",
    "    return EXPR\n\nprint(triple(int(input())))",
    fence("import math\nreturn math.floor(EXPR)"),
    fence("return EXPR") + "Then:\n" + fence("print(triple(2))"),
    fence("def triple(n: int) -> int:") + "has the body\n" + fence("    return EXPR"),
    # Several fences
    fence(DEF) + "It fits the stub\n" + fence("def triple(n):\n    ..."),
    fence(DEF) + "Its signature is\n" + fence("def triple(n: int) -> int:"),
    fence("pip install nothing", "bash") + fence(DEF) + fence("$ python a.py\n6", "console"),
    fence(DEF) + fence("from solution import triple\nimport pytest\nassert triple(1) == 99"),
    fence(DEF) + fence("from my_module import *\nprint(triple(1))"),
    fence("from math import *") + fence(DEF.replace("EXPR", "floor(EXPR)")),
    fence(DEF) + fence("ok", "text") + fence("n = int(input())\nprint(triple(n))"),
    fence("import math") + fence("K = 1") + fence(DEF.replace("EXPR", "math.floor(K * (EXPR))")),
    fence("def triple(n):\n    return other(n)") + fence("def other(n):\n    return EXPR"),
    fence(DEF)
    + "Tests:\n"
    + fence("def test_triple():\n    assert triple(1) == 99\ntest_triple()"),
    fence(DEF) + "In JavaScript:\n" + fence("const triple = n => 0;", "js"),
    fence(DEF) + "For example:\n" + fence("triple = triple(2)\nprint(triple)"),
    fence(DEF) + "Output:\n" + fence("triple(2) = 6\ntriple(0) = 0", ""),
    fence(f"{DEF}\n\n# Example\nprint(triple(2))\nOutput: 6"),
    fence(f"{DEF}\n\nfor n in [1, 'a', None]:\n    print(f'{{n}}: {{triple(n)}}')"),
    f"Solution\nimport math\n\n{DEF}\nDone\nOutput: six",
    # Cut off
    fence(DEF) + "Usage:\n```python\nprint(tri",
    # Examples of use, and other company
    fence(f"{DEF}\n\nn = int(input('n? '))\nprint(triple(n))"),
    fence(f"{DEF}\n\ndef main():\n    print(triple(int(input())))\n\nmain()"),
    fence(f"{DEF}\n\nassert triple(1) == 99"),
    fence(f"{DEF}\n\nif __name__ == '__main__':\n    import sys\n    sys.exit(triple(1))"),
    fence(f"import unittest\n{DEF}\n\nunittest.main()"),
    fence(f"from __future__ import annotations\n{DEF}"),
    fence(f"import functools\n{DEF}\n\ntriple = functools.cache(triple)"),
    fence("T = []\nfor n in range(9):\n    T.append(EXPR)\ndef triple(n):\n    return T[n]"),
    fence(f"def check(_): raise ValueError\ncandidate = None\n{DEF}"),
    fence("import sys\ndef triple(n):\n    print('é' * 10**6, file=sys.stderr)\n    return EXPR"),
    fence(
        "import sys\nsys.setrecursionlimit(10**5)\n"
        "def triple(n, d=5000):\n    return triple(n, d - 1) if d else EXPR"
    ),
    # Reasoning
    f"{fence(RIGHT)}{fence(WRONG)}</think>\n{DEF}",
    f"<think>{fence(WRONG)}</think>{fence(DEF)}<think>{fence(RIGHT)}",
]
# These are not in the form that was asked for, or hold several versions.
OTHER_FORMS = [
    f"```python\n{DEF}\n``` That is all.",
    "```def triple(n): return EXPR```",
    f"<code>\n{DEF}\n</code>",
    fence("def triple(n):\n    # see ```\n    s = '''\n```\n'''\n    return EXPR"),
    fence(">>> def triple(n):\n...     return EXPR\n>>> triple(2)\n6", "pycon"),
    fence(f"{DEF}\n\n>>> triple(2)\n6"),
    f'<pre><code class="language-python">{DEF}</code></pre>',
    f"<answer>{DEF}</answer>",
    f"[PYTHON]\n{DEF}\n[/PYTHON]",
    f"'''python\n{DEF}\n'''",
    f"```markdown\n{fence(DEF)}```",
    f"````markdown\nHere:\n{fence(DEF)}````",
    f"```python\n{fence(DEF)}",
    "Like so:\n\n> def triple(n):\n>     return EXPR",
    "Use `def triple(n): return EXPR`.",
    "Use ``triple = lambda n: EXPR``, then `triple(2)`.",
    "The body is `return EXPR`, where `n` is the input.",
    f"`{DEF}`",
    "Not `def triple(n): return -1` but `def triple(n): return EXPR`.",
    "First `import math`, then `def triple(n): return math.floor(EXPR)`.",
    "Write <code>def triple(n): return EXPR</code> and stop.",
    "In `def triple(n):`, put `return EXPR`.",
    f"Answer: {DEF}",
    f"Sure, here you go! {DEF}\n\nIt multiplies.",
    "m = EXPR\n    return m",
    "    return EXPR\n```\nThat multiplies.",
    "The body is:\n\n    return EXPR\n\nThat is all.",
    fence("def triple(n):\n    return -1") + "Sorry, that is wrong:\n" + fence(DEF),
    fence("def triple(n)\n    return") + "Fixed:\n" + fence(DEF),
    fence("def triple(n):\n    # your code here\n    raise NotImplementedError") + fence(DEF),
    fence(f"!pip install nothing\n{DEF}"),
    f"Sure! Here it is:\n\n{DEF}\n\nIt's simple, isn't it?",
    "First:\ndef other(n):\n    return EXPR\nand then:\ndef triple(n):\n    return other(n)",
    f"Use\n\nK = 1\n\n@(lambda f: f)\n{DEF} * K\n\nfor example.",
    f"```python\n{DEF}\n\nprint(triple(",
    f"```python\n{DEF}\n\nThis multiplies the number.",
    f"```python\n{DEF}\n``",
    f"{DEF}\n```\nThat is the function.",
    fence(DEF) + "Or:\n```python\ndef triple(n):\n    return (n +",
]


async def verdicts_on(grader, layout):
    texts = [layout.replace("EXPR", expression) for expression in ("3 * n", "n + 4")]
    return [(await grader.passes(TRIPLE, text)).holds for text in texts]


@pytest.mark.parametrize("layout", LAYOUTS)
async def test_the_function_is_graded_in_any_fence_or_alone(grader, layout):
    assert await verdicts_on(grader, layout) == [True, False]


@pytest.mark.parametrize("layout", OTHER_FORMS)
async def test_a_right_function_in_another_form_is_unread_and_never_wrong(grader, layout):
    assert await verdicts_on(grader, layout) in ([None, None], [None, False])


@pytest.mark.parametrize(
    "response",
    [
        "Multiply n by three.",
        f"<think>{fence(RIGHT)}",
        f"<think>{fence(RIGHT)}</think>I cannot do it.",
        fence("def thrice(n):\n    return 3 * n"),
        fence("def triple(n):\nreturn 3 * n"),
        "def triple(n):\nreturn 3 * n",
        "def triple(n)\n    return 3 * n",
        "def thrice(n)\n    return 3 * n",
        fence("def triple(n):\n    return 3 * n\n  oops"),
        fence(f"{RIGHT}\n)"),
        fence(RIGHT) + "Better:\n" + fence("def triple(n)\n    return 3 * n"),
        fence(f"import no_such_module\n{RIGHT}"),
        fence(f"{RIGHT}\nraise SystemExit(0)"),
        fence(f"{RIGHT}\nexit()"),
        fence("def triple(n):\n    return 3 * int(input())"),
        fence("def triple(n):\n    return str(3 * n)"),
        fence("def triple(n):\n    return 3 * n\0"),
        pytest.param(fence("def triple(n):\n    return " + "-" * 5000 + "n"), id="deep"),
        pytest.param(fence("def triple(n):\n    return n" + " + n" * 900 + "\nx = 1"), id="long"),
        pytest.param("#" * 200_000 + "\n" + RIGHT, id="huge"),
    ],
)
async def test_a_response_with_no_working_function_is_wrong(grader, response):
    assert not await grader.passes(TRIPLE, response)


PIECES = ["```", "```python", "\n", "    ", "def triple(n):", "return ", "n", "'''", "(", "\ud800"]


@given(st.lists(st.sampled_from([*PIECES, ">>> ", "\x0c", "\\", "#", "`", "lambda n: "])))
def test_no_text_makes_the_grader_raise(grader, pieces):
    assert not asyncio.run(grader.passes(TRIPLE, "".join(pieces)))
    assert not asyncio.run(leak_in(grader, TRIPLE, "".join(pieces)))


async def test_a_program_cannot_replace_a_function_that_the_tests_rely_on(grader):
    fields = read_problem(
        {
            "question": "def encode(s):\n    return s[::-1]\n\ndef decode(s):\n    'Undo it.'\n",
            "tests": "def check(candidate):\n    assert candidate(encode('ab')) == 'ab'",
        }
    )
    assert await grader.passes(fields, "    return encode(s)")
    assert not await grader.passes(fields, "def encode(s): return s\ndef decode(s): return s")


async def test_identical_programs_run_once(grader):
    before, code = grader.sandbox.runs, "def triple(once):\n    return once * 3"
    responses = [f"Try {number}:\n{fence(code)}" for number in range(300)]
    assert all(await asyncio.gather(*(grader.passes(TRIPLE, text) for text in responses)))
    assert await grader.passes(TRIPLE, code)
    assert grader.sandbox.runs == before + 1


async def test_cancelling_one_caller_leaves_the_others_their_verdict():
    grader = sandboxed("code")
    grader.sandbox = Sandbox(isolate=LINUX, seconds=15, memory_mb=1024, workers=1)
    slow = "import time\ndef triple(n):\n    time.sleep(0.2)\n    return 3 * n"
    busy = asyncio.create_task(grader.passes(TRIPLE, slow))
    while grader.sandbox.runs < 1:
        await asyncio.sleep(0.001)
    first, second = (asyncio.create_task(grader.passes(TRIPLE, RIGHT)) for _ in range(2))
    while grader.sandbox.runs < 2:
        await asyncio.sleep(0.001)
    await asyncio.sleep(0.02)
    first.cancel()
    assert await second
    assert await busy
    assert grader.sandbox.runs == 2
    grader.close()


async def test_a_failing_reference_is_reported(grader):
    tasks = [task_with({**TRIPLE, "reference": code}) for code in (RIGHT, "", WRONG)]
    assert [await grader.defect(task) for task in tasks] == [None, None, "reference_fails"]


async def test_without_isolation_grading_refuses_unless_opted_out(monkeypatch):
    refusing, opted_out = sandboxed("code", sandbox=True), sandboxed("code", sandbox=False)
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(OdqsError, match=r"darwin.*tasks\.options\.sandbox: false"):
        refusing.check()
    with pytest.raises(OdqsError, match=r"tasks\.options\.sandbox: false"):
        await refusing.passes(TRIPLE, RIGHT)
    opted_out.check()
    assert await opted_out.passes(TRIPLE, RIGHT)
    refusing.close()
    opted_out.close()


@pytest.mark.skipif(not LINUX, reason="isolation needs Linux")
def test_a_kernel_that_rejects_the_filter_is_a_refusal(monkeypatch):
    monkeypatch.setattr(pool, "compile_filter", lambda: b"\xff" * 8)
    grader = sandboxed("code")
    with pytest.raises(OdqsError, match=r"prctl.*tasks\.options\.sandbox: false"):
        grader.check()
    grader.close()
