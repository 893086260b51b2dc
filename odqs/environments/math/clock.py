"""Times of day in flat text (see `notation`), which math-verify would read as ratios."""

import re
from typing import NamedTuple

_TIME = re.compile(
    r"(?<![\d:.])(?P<hour>[01]?\d|2[0-4])(?::(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d))?)?"
    r"(?![\d:]\d|\d)(?: ?(?P<half>[ap])m\b)?",
    re.I,
)
_ABOUT_RATIOS = re.compile(r"\b(?:ratios?|odds|proportion|scale)\b", re.I)


class Time(NamedTuple):
    """`half` is "a" or "p", or "" where the text has neither."""

    hour: int
    minute: int
    second: int
    half: str

    def equals(self, other: "Time") -> bool:
        """2:30 pm equals both 14:30 and 2:30."""
        return self[1:3] == other[1:3] and (
            self._hour_of_day == other._hour_of_day
            or (self.hour == other.hour and not (self.half and other.half))
        )

    @property
    def _hour_of_day(self) -> int:
        return self.hour % 12 + 12 * (self.half == "p") if self.half else self.hour % 24


def gold_time(formula: str, question: str) -> Time | None:
    """The time that a gold answer is. To a question about a ratio, 9:10 is none."""
    found = _TIME.fullmatch(formula)
    if found and (found["half"] or (found["minute"] and not _ABOUT_RATIOS.search(question))):
        return _time(found)
    return None


def stated_time(formula: str) -> Time | None:
    """The time that a formula ends on, which may be an hour alone."""
    found = _TIME.fullmatch(formula.rpartition("=")[2].strip().removesuffix(" o'clock"))
    return _time(found) if found else None


def _time(found: re.Match[str]) -> Time:
    hour, minute, second = (int(found[part] or 0) for part in ("hour", "minute", "second"))
    return Time(hour, minute, second, (found["half"] or "").lower())
