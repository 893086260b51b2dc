"""`make bench`. `make bench ARGS="luck speed --model NAME"` runs a part of it."""

import argparse
import itertools
from functools import partial

from benchmarks import cost, faults, scale, speed, trust
from benchmarks.table import show

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts",
        nargs="*",
        help="noise, luck, cost, speed, scale or faults",
    )
    parser.add_argument("--model", help="for speed; by default one that suits the machine")
    arguments = parser.parse_args()
    parts = {
        "noise": trust.measure_noise,
        "luck": trust.measure_luck,
        "cost": cost.measure,
        "speed": partial(speed.measure, speed.Settings(arguments.model or speed.MODEL)),
        "scale": scale.measure,
        "faults": faults.measure,
    }
    if unknown := set(arguments.parts) - parts.keys():
        parser.error(f"no such part: {', '.join(unknown)}")
    chosen = arguments.parts or ["noise", "luck", "cost", "speed"]
    show(itertools.chain.from_iterable(parts[name]() for name in chosen))  # type: ignore[operator]
