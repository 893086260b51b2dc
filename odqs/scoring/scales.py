"""Puts likelihoods on the scale of rates, for which the prior over replies is made.

A long reference moves little by any reply, so a turn's likelihoods may all lie within a hair of
each other. Only how far apart its questions are, beside their own replies, says anything.
"""

import math
from collections.abc import Sequence
from statistics import fmean, pstdev
from typing import NamedTuple

# The spread that a turn's logits are given.
_SPREAD = 1.5
# Logits that spread less than this differ by the model's rounding.
_ROUNDING = 0.002
_EDGE = 1e-12


class Scale(NamedTuple):
    """A linear map of logits. The default leaves a rate as it is."""

    centre: float = 0.0
    factor: float = 1.0

    def to(self, value: float) -> float:
        return _expit((_logit(value) - self.centre) * self.factor)

    def back(self, rate: float) -> float:
        return _expit(_logit(rate) / self.factor + self.centre)

    def rise(self, value: float, step: float) -> float:
        """What a step up from that value comes to. Any part of it above 1 counts as it is."""
        return self.to(value + step) - self.to(value) + max(0.0, value + step - 1)


def stretched(values: Sequence[float]) -> Scale:
    logits = list(map(_logit, values))
    return Scale(fmean(logits), _SPREAD / max(pstdev(logits), _ROUNDING))


def _logit(value: float) -> float:
    return math.log(max(value, _EDGE) / max(1 - value, _EDGE))


def _expit(logit: float) -> float:
    return (1 + math.tanh(logit / 2)) / 2
