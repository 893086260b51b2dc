"""What a turn's replies say about its questions, where the teacher writes freely.

A question is worth the mean rate over all the replies that it could get. On the logit, questions
scatter around the turn's level, and a question's replies scatter around the question. Neither
spread is known, so a gap between two questions is weighed against the gaps between replies to one.

A teacher may also repeat itself. A question's replies are taken to come from a Dirichlet process,
so the more of them are identical, the more the ones that were seen stand for all the others. Where
several questions get the same texts, it may be drawing stock replies whatever is asked.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from odqs.scoring.adaptive import SETTLED
from odqs.scoring.posterior import Array, Count, belief_of

_LEVEL_SD = 4.0
_SPREADS = np.array([0, 0.5, 1, 1.5, 2, 3, 4.5, 7])
_LOG_SPREAD_PRIOR = np.log([1, 1, 2, 2, 2, 2, 1, 1])
# The process's concentration, from a teacher who always repeats itself to one who never does.
_VARIETIES = np.array([1e-9, 0.25, 1, 4, 16, 1e9])
_LOG_VARIETY_PRIOR = np.log([0.2, 0.1, 0.1, 0.1, 0.1, 0.4])
# The prior odds of a teacher who gives every question the same stock of replies.
_STOCK_ODDS = 0.25
_STEP = 0.5
# An exact rate weighs as much as this many attempts.
_EXACT = 1000
_DRAWS = 1000
# Two rates that differ by less are the same, and a lead below the second is not worth a round.
_TIE, _SLIGHT = 1e-4, 0.01
# The teacher counts as steady once a further reply is this unlikely to be a new one.
_STEADY = 0.1


class _Stopping(NamedTuple):
    """A comparison goes on until it has `confidence`, while it has a `chance` to be settled.

    It is not settled before each side has so many `replies`.
    """

    confidence: float
    chance: float
    replies: int


# Two or three replies often agree by luck, so a comparison goes on for longer where they differ.
# Neither stops right at the confidence that a pair needs, which equal questions often touch once.
_VARIED_REPLIES, _STEADY_REPLIES = _Stopping(0.99, 0.05, 3), _Stopping(0.97, 0.3, 1)


class Seen(NamedTuple):
    """A reply that came `times` times. `samples` is None if its rate is exact."""

    text: str
    rate: float
    samples: int | None
    times: int = 1


class Question(NamedTuple):
    """A candidate's distinct replies. One that is `fixed` can get no others."""

    replies: Sequence[Seen]
    cost: float = 0.0
    fixed: bool = False

    @property
    def came(self) -> int:
        return sum(seen.times for seen in self.replies)


class _Grid(NamedTuple):
    centres: Array  # [centre], the logits that a question's replies may scatter around
    rates: Array  # [rate]
    levels: Array  # [level], the prior
    questions: Array  # [spread, level, centre]
    replies: Array  # [spread, centre, rate]


@cache
def _grid() -> _Grid:
    def cells(points: Array, centres: Array, sd: float) -> Array:
        """The normal mass nearest to each point. The outer points take the tails."""
        edges = (points[:-1] + _STEP / 2 - centres[:, None]) / max(sd, 1e-9)
        return np.diff(np.vectorize(NormalDist().cdf)(edges), prepend=0, append=1)

    centres, logits = (np.arange(-b, b + _STEP, _STEP, dtype=np.float64) for b in (12, 8))
    levels = centres[::2]
    return _Grid(
        centres=centres,
        rates=_rate(logits),
        levels=np.exp(-0.5 * (levels / _LEVEL_SD) ** 2),
        questions=np.array([cells(centres, levels, sd) for sd in _SPREADS]),
        replies=np.array([cells(logits, centres, sd) for sd in _SPREADS]),
    )


class ReplyPosterior:
    """Draws of each question's mean rate. The same replies give the same draws.

    A draw first picks the turn's level and its two spreads, then each question's centre, and then
    the weights and rates of that question's replies, seen and unseen.
    """

    def __init__(self, questions: Sequence[Question]) -> None:
        self._questions, self._random = questions, np.random.default_rng(0)
        grid, fits = _grid(), [_likelihoods(question.replies) for question in questions]
        # [question, reply's spread, centre]
        logs = np.array([np.log(grid.replies @ fit + 1e-300).sum(axis=-1) for fit in fits])
        evidence = np.exp(logs - logs.max(axis=(1, 2), keepdims=True))
        # [question's spread, level, reply's spread]
        joint = np.log(np.tensordot(grid.questions, evidence, (2, 2)) + 1e-300).sum(axis=2)
        joint += np.log(grid.levels)[:, None] + _LOG_SPREAD_PRIOR[:, None, None] + _LOG_SPREAD_PRIOR
        among, level, self._within = np.unravel_index(self._choose(joint), joint.shape)
        self._variety = _VARIETIES[self._choose(_log_varieties(questions))]

        scatter = grid.questions[among, level]
        self._centres = [self._choose_each(scatter * own[self._within]) for own in evidence]
        self._rounding = list(map(self._lost_to_the_grid, questions, fits))
        self._mixtures = list(map(self._mixture, questions, fits, self._centres, self._rounding))
        self._means = np.array([(weights * rates).sum(axis=1) for weights, rates in self._mixtures])
        # Questions that differ, but by less than a step of the grid, are in either order.
        self._means += (among > 0) * self._random.normal(0, 10 * _TIE, self._means.shape)
        self._stock = _chance_of_stock(questions)
        if replied := [i for i, question in enumerate(questions) if not question.fixed]:
            alike = self._means[replied, : round(self._stock * _DRAWS)]
            self._means[replied, : alike.shape[1]] = alike.mean(axis=0)
        self._means -= np.array([[question.cost] for question in questions])

    @property
    def leader(self) -> int:
        """The question with the highest expected rate, net of costs."""
        return int(self._means.mean(axis=1).argmax())

    def beats(self, leader: int) -> list[float]:
        """For each question, the chance that the leader is truly better. It is never 0 or 1."""
        wins = (self._means[leader] - self._means > _TIE).sum(axis=1)
        return list(map(float, (wins + 0.5) / (_DRAWS + 1)))

    def unsettled(self, spent: Sequence[float]) -> list[int]:
        """The questions worth another round, given the share of its budget that each has spent."""
        best, normal, wanted = self.leader, NormalDist(), set()
        leads = (self._means[best] - self._means).mean(axis=1)
        for i, confidence in enumerate(self.beats(best)):
            known = (spent[best] + spent[i]) / 2
            rule = (
                _STEADY_REPLIES if self.is_steady(best) and self.is_steady(i) else _VARIED_REPLIES
            )
            sides = [self._questions[side] for side in (best, i)]
            is_early = any(not q.fixed and q.came < rule.replies for q in sides)
            if (confidence >= rule.confidence and not is_early) or leads[i] < _SLIGHT or known >= 1:
                continue
            # The predictive power of a sequential trial, with `known` as its information fraction.
            short = normal.inv_cdf(confidence) - normal.inv_cdf(SETTLED) * known**0.5
            if normal.cdf(short / (1 - known) ** 0.5) >= rule.chance:
                wanted |= {best, i}
        return sorted(i for i in wanted if spent[i] < 1)

    def is_steady(self, question: int) -> bool:
        """Whether a further reply would most likely repeat one that was seen."""
        weights, _ = self._mixtures[question]
        may_be_stock = self._stock > 1 - _VARIED_REPLIES.confidence
        return self._questions[question].fixed or (
            not may_be_stock and bool(weights[:, -1].mean() < _STEADY)
        )

    def typical(self, question: int) -> int:
        """The reply of the median rate, or the lower of the two in the middle."""
        replies = self._questions[question].replies
        rates = self._mixtures[question][1].mean(axis=0)
        came = [j for j, seen in enumerate(replies) for _ in range(seen.times)]
        return sorted(came, key=lambda j: (replies[j].rate, rates[j]))[(len(came) - 1) // 2]

    def belief(self, question: int, reply: int | None = None) -> tuple[float, ...]:
        """The rate after that reply, or else after a fresh one."""
        weights, rates = self._mixtures[question]
        if reply is not None:
            return belief_of(rates[:, reply])
        # Every question gets the same luck here, so that little of it is left in a margin.
        luck = np.random.default_rng(1).normal(size=(_DRAWS, 4)) * _SPREADS[self._within, None]
        unseen = _rate(_grid().centres[self._centres[question], None] + np.hstack([luck, -luck]))
        unseen = np.clip(unseen + self._rounding[question], 0, 1)
        shares = weights[:, -1:].repeat(unseen.shape[1], axis=1) / unseen.shape[1]
        return belief_of(np.hstack([rates[:, :-1], unseen]), np.hstack([weights[:, :-1], shares]))

    def _lost_to_the_grid(self, question: Question, fits: Array) -> Array:
        """By draw, how far the exact rates lie from their cells. Some of that may be luck."""
        if not (exact := [j for j, seen in enumerate(question.replies) if seen.samples is None]):
            return np.zeros((_DRAWS, 1))
        grid, seen = _grid(), np.array([question.replies[j].rate for j in exact])
        cells = grid.rates[fits[:, exact].argmax(axis=0)]
        luck = _STEP / 2 * np.mean(seen * (1 - seen)) / len(exact) ** 0.5
        return self._random.normal(np.mean(seen - cells), luck, (_DRAWS, 1))

    def _mixture(
        self, question: Question, fits: Array, centre: Any, rounding: Array
    ) -> tuple[Array, Array]:
        """By draw, the weight and rate of each reply, and last those of all the unseen ones."""
        grid, variety = _grid(), _VARIETIES[0] if question.fixed else self._variety
        scatter = grid.replies[self._within, centre]
        fits = np.column_stack([fits, np.ones(len(fits))])
        total, first, second = (scatter @ (fits * grid.rates[:, None] ** n) for n in range(3))
        mean = np.clip(first / (total + 1e-300), 1e-9, 1 - 1e-9)
        variance = np.maximum(second / (total + 1e-300) - mean**2, 0)
        variance[:, -1] /= 1 + variety
        size = np.maximum(mean * (1 - mean) / (variance + 1e-15) - 1, 0.01)
        rates = self._random.beta(mean * size, (1 - mean) * size)
        rates[:, -1:] = np.clip(rates[:, -1:] + rounding, 0, 1)
        shapes = np.empty_like(rates)
        shapes[:, -1] = variety
        for j, seen in enumerate(question.replies):
            shapes[:, j] = seen.times
            if seen.samples is None:
                rates[:, j] = seen.rate
        weights = self._random.gamma(shapes)
        return weights / weights.sum(axis=1, keepdims=True), rates

    def _choose(self, logs: Array) -> Any:
        weights = np.exp(logs - logs.max()).ravel()
        return self._random.choice(len(weights), _DRAWS, p=weights / weights.sum())

    def _choose_each(self, weights: Array) -> Any:
        bounds = weights.cumsum(axis=1)
        return (bounds[:, :-1] < self._random.random((_DRAWS, 1)) * bounds[:, -1:]).sum(axis=1)


def _likelihoods(replies: Sequence[Seen]) -> Array:
    """By rate and reply."""
    counts = [Count(seen.rate * (n := seen.samples or _EXACT), n) for seen in replies]
    (earned, samples, _), rates = np.array(counts).T, _grid().rates[:, None]
    logs = earned * np.log(rates) + (samples - earned) * np.log1p(-rates)
    return np.asarray(np.exp(logs - logs.max(axis=0)))


def _log_varieties(questions: Sequence[Question]) -> Array:
    """By variety: its prior, and the chance of each question's repeats."""
    repeats = ([seen.times for seen in q.replies] for q in questions if not q.fixed)
    return np.asarray(_LOG_VARIETY_PRIOR + sum(map(_ewens, repeats)))


def _chance_of_stock(questions: Sequence[Question]) -> float:
    """Whether all replies come from one process, against one for each question."""
    seen = [reply for question in questions if not question.fixed for reply in question.replies]
    came = Counter(reply.text for reply in seen for _ in range(reply.times))
    shared = Counter(reply.text for reply in seen)
    if len(shared) == len(seen):
        return 0.0
    total = np.logaddexp.reduce
    stock = total(_LOG_VARIETY_PRIOR + _ewens(came.values())) + math.log(_STOCK_ODDS)
    own = total(_LOG_VARIETY_PRIOR + _ewens(shared.values())) + total(_log_varieties(questions))
    return float(np.exp(stock - np.logaddexp(stock, own)))


def _ewens(repeats: Iterable[int]) -> Array:
    """By variety, the log of the chance that texts come so many times each."""
    counts = list(repeats)
    logs = len(counts) * np.log(_VARIETIES) + sum(map(math.lgamma, counts))
    return np.asarray(logs - np.log(_VARIETIES[:, None] + np.arange(sum(counts))).sum(axis=1))


def _rate(logits: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-logits)))
