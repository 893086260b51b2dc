import pytest

from benchmarks import math_grading


@pytest.mark.parametrize(
    ("measure", "floor"),
    [
        (math_grading.published_verdicts, 0.995),
        (math_grading.own_answers, 0.99),
        (math_grading.other_answers, 0.995),
        (math_grading.solutions_leak, 0.99),
    ],
)
async def test_verdicts_agree_with_public_data(measure, floor, shared_data):
    agreed = [expected async for expected, _ in measure(shared_data)]
    assert sum(agreed) / len(agreed) >= floor
