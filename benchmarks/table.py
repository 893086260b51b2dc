"""A benchmark's figures, each beside what it is compared with and its target."""

import math
from collections.abc import Iterable
from typing import NamedTuple


class Figure(NamedTuple):
    """The target is on `ours / beside`, or on `ours` itself unless `ratio`."""

    name: str
    ours: float
    beside: float
    at_least: float | None = None
    at_most: float | None = None
    ratio: bool = True

    def row(self) -> str:
        value = (self.ours / self.beside if self.beside else math.nan) if self.ratio else self.ours
        target = ""
        if self.at_least is not None:
            target = f"≥ {self.at_least:g}: {'met' if value >= self.at_least else 'MISSED'}"
        if self.at_most is not None:
            target = f"≤ {self.at_most:g}: {'met' if value <= self.at_most else 'MISSED'}"
        ratio = f"{value:.2f}" if self.ratio else ""
        return f"| {self.name} | {self.ours:.4g} | {self.beside:.4g} | {ratio} | {target} |"


def show(figures: Iterable[Figure]) -> None:
    print("| Measure | ODQS | Beside | Ratio | Target |\n|---|---|---|---|---|", flush=True)
    for figure in figures:
        print(figure.row(), flush=True)
