import math
import random

import pytest
from scipy import stats

from odqs.core.records import Figure
from odqs.core.statistics import Ratio, over_seeds


def ratio_of(by_task):
    rows = [(t, c, t * t, t * c, c * c) for t, c in by_task if c]
    return Ratio(len(rows), *map(math.fsum, zip(*rows, strict=True)))


def test_ratio_with_one_value_a_task_has_students_interval():
    values = [0.1, 0.4, 0.35, 0.8, 0.5, 0.45]
    found = ratio_of((value, 1) for value in values).mean()
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert (found.low, found.high) == pytest.approx(expected)


def test_copies_of_a_tasks_rows_do_not_narrow_an_interval():
    once, copied = (ratio_of([(n, n)] * 6 + [(0, n)] * 14).share() for n in (1, 50))
    assert copied.value == pytest.approx(0.3)
    assert (copied.low, copied.high) == pytest.approx((once.low, once.high))


@pytest.mark.parametrize("value", [0, 0.1, 1])
def test_share_that_every_task_has_keeps_an_interval(value):
    found = ratio_of([(value * n, n) for n in range(11)]).share()
    assert found.low <= value <= found.high
    assert found.high - found.low > 0.3


def test_ratio_from_sums_has_the_interval_of_the_figures_themselves():
    dice = random.Random(0)
    by_task = [(dice.uniform(0, n), n) for n in dice.choices(range(1, 6), k=30)]
    of_figures = over_seeds([[Figure(*sums) for sums in by_task]])
    assert dict(ratio_of(by_task).mean()) == pytest.approx(dict(of_figures))


def test_share_covers_the_truth_when_a_tasks_trials_are_alike():
    dice, covered = random.Random(0), 0
    for _ in range(300):
        chances = [dice.betavariate(0.3, 1.2) for _ in range(30)]
        found = ratio_of((sum(dice.random() < c for _ in range(20)), 20) for c in chances)
        covered += found.share().low <= 0.2 <= found.share().high
    assert 0.92 <= covered / 300 < 1
