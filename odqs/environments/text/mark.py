"""What a grader that may give partial credit concludes."""

from typing import NamedTuple


class Mark(NamedTuple):
    """`grade` is in [0, 1], and only 1 is correct."""

    grade: float
    reason: str
