"""Draws of the questions' true rates, from the attempts that followed their replies.

A question is worth its mean rate over all the replies that it could get. On the logit, questions
scatter around the turn's level, and a question's replies scatter around the question. Neither
spread is known, so a gap between two questions is weighed against the gaps between replies to one,
and against the chance that all the questions are equally good. That discounts the winner's luck.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, logit, ndtr

from odqs.scoring.posterior import DRAWS, Array, belief_of

_STEP = 0.25
_LOGITS = np.arange(-11, 11 + _STEP, _STEP)
_RATES = expit(_LOGITS)
_LEVEL_SD = 4.0
_SPREADS = (0, 0.5, 1, 1.5, 2, 3, 4.5, 7)
_SPREAD_WEIGHTS = np.array([1.0, 1, 2, 2, 2, 2, 1, 1])
# Where replies vary, the prior weight of no spread among questions, in place of the first above.
# It decides how often luck alone gives a pair, so it is set by the benchmarks.
_EQUAL_IF_VARIED = 2.0
# The prior chance that answering at once has a rate that owes nothing to the questions' level.
_APART = 0.2
# The grid resolves no more than this many attempts, and an exact rate counts as so many.
_MOST_SAMPLES = 500
# Stretched logits get this spread. Logits that spread less than the second differ by rounding.
_STRETCHED_SD, _ROUNDING_SD = 1.5, 0.002
_TINY = 1e-300


class Observation(NamedTuple):
    """The rate after a reply. `samples` is None if the rate is exact."""

    rate: float
    samples: float | None


class Question(NamedTuple):
    """A candidate's replies. One that `answers` at once has one rate, and no reply."""

    replies: Sequence[Observation]
    answers: bool = False


class _Scale(NamedTuple):
    """A linear map of logits. The default leaves a rate as it is."""

    centre: float = 0.0
    factor: float = 1.0

    @classmethod
    def stretching(cls, values: Sequence[float]) -> "_Scale":
        logits = logit(np.clip(values, 1e-12, 1 - 1e-12))
        return cls(logits.mean(), _STRETCHED_SD / max(logits.std(), _ROUNDING_SD))

    def to(self, value: float) -> float:
        return float(expit((logit(value) - self.centre) * self.factor))

    @property
    def values(self) -> Array:
        """The value that each point of the grid stands for."""
        return np.asarray(expit(_LOGITS / self.factor + self.centre))


class ReplyModel:
    """`draws` has each question's mean rate, by question and draw. They are seeded.

    Without `reply_luck`, a question is worth the rate after the one reply that it has.
    `stretch` is for likelihoods. A long reference moves little by any reply, so those are first
    spread as widely as rates are, which the prior is made for.
    """

    def __init__(
        self, questions: Sequence[Question], *, reply_luck: bool, stretch: bool = False
    ) -> None:
        rates = [reply.rate for question in questions for reply in question.replies]
        self._scale = _Scale.stretching(rates) if stretch else _Scale()
        random, scatter = np.random.default_rng(0), _scatter()
        lucks = len(_SPREADS) if reply_luck else 1

        # By question, spread among replies, and the question's centre.
        evidence = np.array([self._evidence(question, lucks) for question in questions])
        priors = [_prior_of_centres(question.answers) for question in questions]
        # By spread among questions, level, and spread among replies.
        logs = sum(np.log(p @ e.T + _TINY) for p, e in zip(priors, evidence, strict=True))
        logs += np.log(_prior_of_spreads()[:, None, :lucks] * _levels()[:, None])
        # Evenly spaced quantiles give each hypothesis its share of the draws with no noise.
        bounds = np.exp(logs - logs.max()).cumsum()
        drawn = bounds.searchsorted((np.arange(DRAWS) + 0.5) / DRAWS * bounds[-1])
        hypotheses, of_draw = np.unique(drawn, return_inverse=True)
        among, level, luck = np.unravel_index(hypotheses, logs.shape)

        self._lucks, self._centres = [], []
        for question, prior, own in zip(questions, priors, evidence, strict=True):
            self._centres.append(_draw_from(prior[among, level] * own[luck], of_draw, random))
            self._lucks.append(np.zeros(DRAWS, int) if question.answers else luck[of_draw])
        self.draws: Array = (scatter @ self._scale.values)[self._lucks, self._centres]
        # Questions that differ, but by less than a step of the grid, are in either order.
        self.draws += np.where(among[of_draw] > 0, random.normal(0, 1e-9, self.draws.shape), 0)

    def belief(self, question: int, reply: Observation | None = None) -> tuple[float, ...]:
        """The rate after one of the question's replies, or else after a fresh reply."""
        weights = _scatter()[self._lucks[question], self._centres[question]]
        if reply is not None:
            weights = weights * self._likelihood(reply) + _TINY
            weights /= weights.sum(axis=1, keepdims=True)
        return belief_of(self._scale.values, weights.sum(axis=0))

    def _evidence(self, question: Question, lucks: int) -> Array:
        """The likelihood of a question's replies, by their spread and by its centre."""
        scatter = _scatter()[np.zeros(lucks, int) if question.answers else slice(lucks)]
        logs = sum(np.log(scatter @ self._likelihood(reply) + _TINY) for reply in question.replies)
        return np.asarray(np.exp(logs - np.max(logs)))

    def _likelihood(self, reply: Observation) -> Array:
        rate, samples = self._scale.to(reply.rate), min(reply.samples or np.inf, _MOST_SAMPLES)
        logs = samples * (rate * np.log(_RATES) + (1 - rate) * np.log1p(-_RATES))
        return np.asarray(np.exp(logs - logs.max()))


def _draw_from(weights: Array, rows: Any, random: np.random.Generator) -> Any:
    """For each of `rows`, a column drawn by that row's weights. One search serves all the rows."""
    bounds = (weights / weights.sum(axis=1, keepdims=True)).cumsum()
    return bounds.searchsorted(rows + random.random(len(rows))) - rows * weights.shape[1]


@cache
def _scatter() -> Array:
    """By spread, centre and point: the chance that a normal draw is nearest to that point."""
    gaps = _LOGITS[:-1] + _STEP / 2 - _LOGITS[:, None]
    below = ndtr(gaps / np.maximum(_SPREADS, 1e-9)[:, None, None])
    chances = np.diff(below, prepend=0, append=1)
    # Arithmetic on denormal numbers is slow.
    return np.where(chances < 1e-100, 0, chances)


@cache
def _levels() -> Array:
    density = np.exp(-0.5 * (_LOGITS / _LEVEL_SD) ** 2)
    return np.asarray(density / density.sum())


def _prior_of_spreads() -> Array:
    """By spread among questions and spread among replies."""
    among = np.tile(_SPREAD_WEIGHTS[:, None], len(_SPREADS))
    among[0, 1:] = _EQUAL_IF_VARIED
    return np.asarray(among / among.sum(axis=0) * _SPREAD_WEIGHTS)


@cache
def _prior_of_centres(answers: bool) -> Array:
    """By spread among questions, level and centre."""
    return (1 - _APART) * _scatter() + _APART * _levels() if answers else _scatter()
