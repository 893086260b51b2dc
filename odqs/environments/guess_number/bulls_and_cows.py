"""Bulls and cows with four distinct digits: a guess's feedback, and its information gain."""

import math
from collections.abc import Iterable
from functools import lru_cache
from itertools import permutations

import numpy as np
from numpy.typing import NDArray

LENGTH = 4
SECRETS = tuple(map("".join, permutations("0123456789", LENGTH)))
BITS = math.log2(len(SECRETS))

_PLACES = {secret: place for place, secret in enumerate(SECRETS)}
_DIGITS = np.array(list(permutations(range(10), LENGTH)), dtype=np.uint8)
_BASE = LENGTH + 1


def is_valid(number: str) -> bool:
    return number in _PLACES


def feedback(secret: str, guess: str) -> tuple[int, int]:
    """The counts of exact and of misplaced digits."""
    return divmod(int(_feedbacks(guess)[_PLACES[secret]]), _BASE)


def bits_gained(secret: str, guesses: Iterable[str]) -> float:
    return math.log2(len(SECRETS) / int(_remaining(secret, guesses).sum()))


def bits_expected(secret: str, earlier: Iterable[str], guess: str) -> float:
    """The entropy of a guess's feedback, over the secrets that the earlier guesses left."""
    counts = np.bincount(_feedbacks(guess)[_remaining(secret, earlier)])
    # Sorted, so that guesses which are equally good tie to the last bit.
    shares = np.sort(counts[counts > 0]) / counts.sum()
    return float((shares * np.log2(1 / shares)).sum())


def _remaining(secret: str, guesses: Iterable[str]) -> NDArray[np.bool_]:
    possible = np.ones(len(SECRETS), dtype=np.bool_)
    for feedbacks in map(_feedbacks, guesses):
        possible &= feedbacks == feedbacks[_PLACES[secret]]
    return possible


@lru_cache(maxsize=len(SECRETS))  # 5 kB each
def _feedbacks(guess: str) -> NDArray[np.uint8]:
    """The feedback that each secret would give, with both counts in one number."""
    digits = _DIGITS[_PLACES[guess]]
    exact = np.equal(_DIGITS, digits).sum(axis=1)
    shared = np.isin(_DIGITS, digits).sum(axis=1)
    return np.asarray(exact * _BASE + shared - exact, dtype=np.uint8)
