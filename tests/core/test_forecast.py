"""Forecasts beside totals that are known, in seeded simulations."""

import heapq

import numpy as np
import pytest

from odqs.core.forecast import Amounts, Forecaster

WHOLE = 1000
POPULATIONS = {
    "pairs of most tasks": lambda dice: dice.binomial(8, dice.beta(1, 2, WHOLE)),
    "pairs of one task in ten": lambda dice: (
        dice.integers(1, 9, WHOLE) * (dice.random(WHOLE) < 0.1)
    ),
    "pairs of one in fifty": lambda dice: dice.integers(1, 5, WHOLE) * (dice.random(WHOLE) < 0.02),
    "steady cost": lambda dice: dice.normal(10, 1, WHOLE),
    "skewed cost": lambda dice: dice.lognormal(0, 1, WHOLE),
    "cost where most are skipped": lambda dice: 1 + 50 * (dice.random(WHOLE) < 0.3),
}


def amounts_of(values):
    amounts = Amounts()
    for value in values:
        amounts.add(float(value))
    return amounts


@pytest.mark.parametrize("size", [20, 40, 200])
@pytest.mark.parametrize("name", POPULATIONS)
def test_interval_holds_nine_times_in_ten_and_is_no_wider_than_it_needs(name, size):
    dice, held, widths, errors = np.random.default_rng(0), [], [], []
    for _ in range(500):
        whole = POPULATIONS[name](dice)
        found = amounts_of(whole[:size]).total_of(WHOLE, possible=4 * name.startswith("pairs"))
        held.append(found.low <= whole.sum() <= found.high)
        widths.append(found.high - found.low)
        errors.append(found.value - whole.sum())
    assert np.mean(held) >= 0.9
    assert np.mean(widths) < 2.5 * 3.3 * np.std(errors)


def test_sample_of_everything_leaves_no_doubt():
    found = amounts_of([0, 3, 1]).total_of(3, possible=4)
    assert (found.low, found.value, found.high) == (4, 4, 4)


def forecaster(stop_pairs=None):
    return Forecaster(2, stop_pairs, *(amounts_of([each] * 10) for each in (2, 100, 0.5)))


def timed(tokens, slots, pace):
    """The seconds that episodes take, and their busy seconds. Those in flight share `pace(n)`."""
    waiting, ends, served, seconds, busy = list(tokens), [], 0.0, 0.0, 0.0
    while waiting or ends:
        while waiting and len(ends) < slots:
            heapq.heappush(ends, served + waiting.pop())
        n, end = len(ends), heapq.heappop(ends)
        step, served = (end - served) * n / pace(n), end
        seconds, busy = seconds + step, busy + step * n / slots
    return seconds, busy


PACES = {"an API": lambda n: n, "a GPU": lambda n: n / (n + 30), "a CPU": lambda n: 1}


@pytest.mark.parametrize("slots", [8, 256])
@pytest.mark.parametrize("engine", PACES)
@pytest.mark.parametrize("name", [name for name in POPULATIONS if "cost" in name])
def test_range_of_time_holds_nine_times_in_ten(name, engine, slots):
    dice, held = np.random.default_rng(0), []
    for _ in range(100):
        whole = POPULATIONS[name](dice).tolist()
        (seconds, busy), (rest, _) = (
            timed(t, slots, PACES[engine]) for t in (whole[:40], whole[40:])
        )
        sample = amounts_of(whole[:40])
        found = Forecaster(1, None, *[sample] * 3).forecast(WHOLE, seconds, busy, sample.total)
        held.append(found.seconds.low <= seconds + rest <= found.seconds.high)
    assert np.mean(held) >= 0.9


def test_time_lies_between_that_of_full_slots_and_that_of_the_samples_pace():
    seconds = forecaster().forecast(100, seconds=40, busy_seconds=10, tokens=1000).seconds
    assert (seconds.low, seconds.value, seconds.high) == pytest.approx((100, 200, 400))


def test_run_that_ends_at_stop_pairs_costs_only_its_share():
    found = forecaster(stop_pairs=50).forecast(100, seconds=10, busy_seconds=10, tokens=1000)
    assert (found.pairs.value, found.usd.value, found.seconds.value) == (50, 12.5, 25)
