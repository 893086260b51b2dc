"""`make bench`. `make bench ARGS="luck cost"` runs a part of it."""

import argparse
import itertools

from benchmarks import cost, faults, scale, trust
from benchmarks.table import show

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts",
        nargs="*",
        help="noise, luck, cost, scale or faults",
    )
    arguments = parser.parse_args()
    parts = {
        "noise": trust.measure_noise,
        "luck": trust.measure_luck,
        "cost": cost.measure,
        "scale": scale.measure,
        "faults": faults.measure,
    }
    if unknown := set(arguments.parts) - parts.keys():
        parser.error(f"no such part: {', '.join(unknown)}")
    chosen = arguments.parts or ["noise", "luck", "cost"]
    show(itertools.chain.from_iterable(parts[name]() for name in chosen))
