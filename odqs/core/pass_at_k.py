"""The unbiased estimate of Pass@k (Chen et al. 2021)."""

from math import comb

# The Pass@k at which a task counts as solved.
SOLVED = 0.95


def pass_at_k(samples: int, correct: int, k: int) -> float:
    """The chance that at least one of k attempts is right, if `correct` of `samples` were."""
    if not 1 <= k <= samples:
        raise ValueError(f"Pass@{k} needs k between 1 and the number of samples, {samples}.")
    if not 0 <= correct <= samples:
        raise ValueError(f"{correct} of {samples} samples cannot be correct.")
    return 1 - comb(samples - correct, k) / comb(samples, k)
