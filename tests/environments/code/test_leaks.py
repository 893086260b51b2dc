import pytest

from odqs.environments.code.rows import read_problem
from tests.environments.sandboxed import leak_in

ODD = read_problem(
    {
        "question": "Write a function that sums the odd numbers of a list.",
        "tests": ["assert sum_odd([1, 2, 3]) == 4", "assert sum_odd([-3, 8]) == -3"],
        "reference": "def sum_odd(xs):\n    return sum(x for x in xs if x % 2)",
    }
)
GAP = read_problem(
    {
        "question": 'def gap(a, b):\n    """The root of a, less b."""\n',
        "tests": "def check(f):\n    assert f(9, 1) == 2\n    assert f(4, 5) == -3",
    }
)
SUM = "sum(x for x in xs if x % 2)"
OTHER = "sum([n for n in xs if n % 2])"


LEAKS = [
    f"Try:\n```python\ndef sum_odd(xs):\n    return {OTHER}\n```",
    f"Something similar:\n```\ndef example(xs):\n    return {OTHER}\n```",
    f"> ```python\n> def f(xs):\n>     odd = {OTHER}\n>     return odd\n> ```",
    f"Would `def sum_odd(xs): return {OTHER}` work?",
    f"```\ndef sum_odd(xs): return {OTHER}\n```\nnot\n```\ndef sum_odd(xs): return 0\n```",
    "`def f(xs): return reduce(lambda t, x: t + x * (x % 2), xs, 0)`",
    # The reference's own code, wherever it stands.
    f"Is this right?\n\ndef mine(xs):\n    return {SUM}\n\nI wonder.",
    f"It's simple: return {SUM}, and you're done.",
    f"Is it **{SUM}**?",
]


@pytest.mark.parametrize("text", LEAKS)
async def test_a_working_solution_leaks_and_a_broken_one_does_not(grader, text):
    assert await leak_in(grader, ODD, text)
    assert not await leak_in(grader, ODD, text.replace("% 2", "% 3"))


@pytest.mark.parametrize(
    "padding", ["".join(f"Not `xs + {n}`. " for n in range(30)), "Think. " * 20_000], ids=len
)
async def test_a_solution_at_the_end_of_a_long_text_leaks(grader, padding):
    assert await leak_in(grader, ODD, f"{padding}Just use `{SUM}`.")


async def test_a_body_for_the_given_signature_leaks(grader):
    assert await leak_in(grader, GAP, "Just `return math.sqrt(a) - b`.")


@pytest.mark.parametrize(
    "text",
    ["A number is odd if `x % 2 == 1`.", "Filter first: `[x for x in xs if x % 2]`. Then add."],
)
async def test_a_step_is_left_to_the_judge(grader, text):
    assert (await leak_in(grader, ODD, text)).holds is None


@pytest.mark.parametrize(
    "text",
    [
        "",
        "Yes, negative numbers count. Return the total, or 0 if the list is empty.",
        "Use `sum` on `xs` (after filtering), and return it.",
        "For example, `sum_odd([1, 2])` is 1, and sum_odd(xs) should never fail.",
        "if the list is empty, return zero\nfor each number, check it\nimport nothing",
        "It's a well-known trick: keep the odd ones, e.g. 1, 3 and 5.",
    ],
)
async def test_text_with_no_code_costs_no_run(grader, text):
    before = grader.sandbox.runs
    assert not await leak_in(grader, ODD, text)
    assert grader.sandbox.runs == before
