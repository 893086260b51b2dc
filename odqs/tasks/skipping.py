"""Rows that give no task. They are counted by cause, and too many bad ones stop the reading."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from odqs.core.errors import InputError

MAX_BAD_SHARE = 0.1
# Of answers that count from 1, one in 26 or more is past the last option.
_MAX_TELLING_SHARE = 0.01
# So many bad rows with no good one leave no doubt, however long the source is.
_HOPELESS = 1_000
# `tasks.limit` may end the reading after too few rows to tell a share from.
_FEWEST_ROWS = 100
_PLACES_SHOWN = 3
_CAUSES_SHOWN = 10
# Where messages about one cause differ. A quoted name at the start is a column's, and stays.
_PARTICULARS = re.compile(r'(?<=.)"[^"]*"(?=\W|$)|\d[\d,]*|\b[A-Z]\b')


class BadRow(InputError):
    """A row cannot become a task, though the rows after it may. The message starts at its place."""


class PassedRow(BadRow):
    """A row is sound, but is no task of this kind: a proof has no answer to grade."""


class TellingRow(BadRow):
    """A row's fault suggests that the others are misread. `max_bad_share` does not excuse it."""


class SkippedRows:
    def __init__(self, max_bad_share: float = MAX_BAD_SHARE) -> None:
        self._max_share = max_bad_share
        self._good = 0
        self._bad: Counter[str] = Counter()
        self._counts: Counter[str] = Counter()
        self._places: defaultdict[str, list[str]] = defaultdict(list)
        self._first: dict[str, BadRow] = {}

    @property
    def count(self) -> int:
        return self._counts.total()

    def add_good(self) -> None:
        self._good += 1

    def add(self, place: str, error: BadRow) -> None:
        cause = _PARTICULARS.sub("", str(error).removeprefix(f"{place}: "))
        self._first.setdefault(cause, error)
        self._counts[cause] += 1
        if len(self._places[cause]) < _PLACES_SHOWN:
            self._places[cause].append(place)
        if not isinstance(error, PassedRow):
            self._bad[cause] += 1
            if not self._max_share or (not self._good and self._bad.total() >= _HOPELESS):
                self.check()

    def check(self, *, read_all: bool = True) -> None:
        """Raise the first error of the commonest cause, if too many rows are bad."""
        bad, read = self._bad.total(), self._bad.total() + self._good
        among = read if read_all else max(read, _FEWEST_ROWS)
        for cause, count in self._bad.items():
            if isinstance(self._first[cause], TellingRow) and count > _MAX_TELLING_SHARE * among:
                raise self._first[cause]
        if bad <= self._max_share * among:
            return
        error = self._first[self._bad.most_common(1)[0][0]]
        if self._good and self._max_share:
            error.args = (
                f"{str(error).removesuffix('.')}. {bad:,} of {read:,} rows are bad, and at most "
                f"{self._max_share * 100:g}% may be. Check the columns or, to skip these rows, "
                "raise tasks.max_bad_share.",
            )
        raise error

    def lines(self) -> Iterator[str]:
        """A line for each cause, commonest first, with its count and its first few rows."""
        for cause, count in self._counts.most_common(_CAUSES_SHOWN):
            others = self._places[cause][1:] + ["..."] * (count > _PLACES_SHOWN)
            also = f" (also {'; '.join(others)})" * bool(others)
            first = str(self._first[cause]).removesuffix(".")
            yield f"{count:,} row(s) skipped, such as {first}{also}"
        if rest := self._counts.most_common()[_CAUSES_SHOWN:]:
            yield f"{sum(count for _, count in rest):,} row(s) skipped for other causes"
