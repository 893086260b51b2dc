"""What the report measured. It is stored in summary.json, and holds no model text."""

from typing import Literal, TypeAlias

from pydantic import BaseModel

from odqs.intervals import Estimate

Finding: TypeAlias = Literal["warning", "unclear", "fine", "too_few"]
Unit: TypeAlias = Literal["share", "score", "change"]

_FORMATS: dict[Unit, str] = {"share": ".0%", "score": ".2f", "change": "+z.2f"}


def number(value: float, unit: Unit) -> str:
    return format(value, _FORMATS[unit])


def interval(estimate: Estimate, unit: Unit) -> str:
    return f"{number(estimate.low, unit)} to {number(estimate.high, unit)}"


def told(estimate: Estimate, unit: Unit) -> str:
    return f"{number(estimate.value, unit)} (95% interval {interval(estimate, unit)})"


class Sign(BaseModel, frozen=True):
    """A sign of bad data, measured over `count` things. With none, it has no `estimate`."""

    label: str
    unit: Unit
    estimate: Estimate | None
    count: int
    finding: Finding


class Point(BaseModel, frozen=True):
    """Pass@k after `turn` turns, on the followed path and for that turn's average candidate."""

    turn: int
    followed: Estimate
    average: Estimate


class Quality(BaseModel, frozen=True):
    """`curve` is over `curve_episodes`: those with fixed or exact scores.

    `measure` is what the scores are called, and `outcomes` are the environment's own figures.
    """

    k: int
    measure: str = "Pass@k"
    outcomes: dict[str, Estimate] = {}
    curve: list[Point]
    curve_episodes: int
    signs: dict[str, Sign]
    warnings: list[str]

    def figures(self) -> list[tuple[str, str]]:
        """Labels and formatted values, for the card."""
        found = []
        if self.curve:
            first, last = self.curve[0], self.curve[-1]
            found += [
                (f"{self.measure} with no dialogue", told(first.followed, "score")),
                (
                    f"{self.measure} after turn {last.turn}, as followed",
                    told(last.followed, "score"),
                ),
            ]
        found += [(f"{label}, as followed", told(e, "score")) for label, e in self.outcomes.items()]
        # Stopping when solved inflates a change over turns, so out of context it would flatter.
        signs = [s for s in self.signs.values() if s.unit != "change" or s.finding == "warning"]
        return found + [(s.label, told(s.estimate, s.unit)) for s in signs if s.estimate]
