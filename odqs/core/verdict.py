"""What a grader or a leak check concludes."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Verdict:
    """True when the attempt is correct, or when the text leaks. `reason` says why, either way."""

    holds: bool
    reason: str

    def __bool__(self) -> bool:
        return self.holds
