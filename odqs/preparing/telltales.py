"""Whether words alone tell the vague tasks from the complete ones.

If they do, a student learns to ask at the sight of a phrase, and not when something is missing.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import sqrt
from typing import Any

import numpy as np
from scipy import optimize, sparse, special

# The area under the classifier's ROC curve that is still "hardly": 0.5 is chance.
MOST_AUC = 0.65
_FOLDS = 5
_FEWEST_A_SIDE = 10
_DROPPED_A_ROUND, _ROUNDS = 0.05, 10


@dataclass(frozen=True)
class Separation:
    """`auc` is cross-validated on the tasks that are left, and None if they are too few.

    `dropped` indexes the vague tasks that the classifier was surest of, and `phrases` told it most.
    """

    auc: float | None = None
    dropped: frozenset[int] = frozenset()
    phrases: tuple[str, ...] = ()


def separation(requests: Sequence[str], is_vague: Sequence[bool]) -> Separation:
    """Drop the most obviously vague tasks, up to half, while a classifier clearly beats chance."""
    labels, kept = np.array(is_vague, dtype=bool), np.arange(len(requests))
    if min(labels.sum(), (~labels).sum()) < _FEWEST_A_SIDE:
        return Separation()
    features, phrases = _bags(requests)
    telling = np.argsort(-_fit(features, labels)[:-1])[:3]
    for left in range(_ROUNDS, -1, -1):
        scores, vague = _cross_validated(features[kept], labels[kept]), labels[kept]
        ones, zeros = int(vague.sum()), int((~vague).sum())
        auc = _auc(scores[vague], scores[~vague])
        by_chance = 0.5 + 2 * sqrt((ones + zeros + 1) / (12 * ones * zeros))
        if auc <= max(MOST_AUC, by_chance) or not left:
            break
        surest = np.argsort(-np.where(vague, scores, -np.inf))
        kept = np.delete(kept, surest[: max(1, int(_DROPPED_A_ROUND * labels.sum()))][: ones - 1])
    dropped = frozenset(range(len(requests))) - set(kept.tolist())
    return Separation(auc, dropped, tuple(phrases[i] for i in telling) if dropped else ())


def _auc(higher: Any, lower: Any) -> float:
    """The chance that one of `higher` outscores one of `lower`, with a tie as half."""
    beaten = (np.searchsorted(np.sort(lower), higher, side) for side in ("left", "right"))
    return float(np.mean(list(beaten))) / len(lower)


def _bags(texts: Sequence[str]) -> tuple[Any, list[str]]:
    """Which words and pairs of words each text has."""
    columns: dict[str, int] = {}
    rows, places = [], []
    for row, text in enumerate(texts):
        words = re.findall(r"\w+", text.casefold())
        for phrase in dict.fromkeys([*words, *map(" ".join, pairwise(words))]):
            rows.append(row)
            places.append(columns.setdefault(phrase, len(columns)))
    shape = (len(texts), len(columns))
    return sparse.csr_array((np.ones(len(rows)), (rows, places)), shape=shape), list(columns)


def _cross_validated(features: Any, labels: Any) -> Any:
    folds, scores = np.empty(len(labels), dtype=int), np.empty(len(labels))
    folds[np.argsort(labels, kind="stable")] = np.arange(len(labels)) % _FOLDS
    for fold in range(_FOLDS):
        weights = _fit(features[folds != fold], labels[folds != fold])
        scores[folds == fold] = features[folds == fold] @ weights[:-1] + weights[-1]
    return scores


def _fit(features: Any, labels: Any) -> Any:
    """Logistic regression with an L2 penalty. The last weight is the intercept."""

    def loss(weights: Any) -> tuple[float, Any]:
        slopes, logits = weights[:-1], features @ weights[:-1] + weights[-1]
        errors = special.expit(logits) - labels
        value = (np.logaddexp(0, logits) - labels * logits).sum() + slopes @ slopes / 2
        return value, np.append(features.T @ errors + slopes, errors.sum())

    start = np.zeros(features.shape[1] + 1)
    return optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 60}).x
