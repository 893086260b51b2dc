"""Adding up what was counted in each part of a run."""

from typing import Any, Self

from odqs.core.records import Usage


class Mergeable:
    """Counts over episodes. Merging gives what one pass over both sides' episodes would."""

    def merge(self, other: Self) -> None:
        merged(vars(self), vars(other))


def merged(ours: Any, theirs: Any) -> Any:
    """Their sum, for which `ours` may be changed. Any other type is a setting that both share."""
    match ours:
        case int() | float() | Usage():
            return ours + theirs
        case list() | tuple():
            return type(ours)(merged(*both) for both in zip(ours, theirs, strict=True))
        case set():
            ours |= theirs
        case dict():
            for key, value in theirs.items():
                ours[key] = merged(ours[key], value) if key in ours else value
        case Mergeable():
            ours.merge(theirs)
    return ours
