"""Draws of the states' true rates, and the worth of a question. A state is a set of facts told.

A question is credited with the larger of what its facts add now, and what their absence costs once
all the others are known. The second is the look-ahead, which finds facts that help only together.
A question that asks for several facts loses a little for each one that makes no difference.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from odqs.scoring.posterior import DRAWS, Array

State: TypeAlias = frozenset[int]

# The prior: a task has a low and a high rate, and a state has either or, less often, its own.
# States can therefore be exactly equal, as they are when a fact makes no difference.
_SHARED, _OWN = 0.4, 0.2
# The share of its credit that a question keeps if the gain comes only after a further question.
ANOTHER_TURN = 0.8
# The cost of each further thing that a question asks for and does not need.
WASTED_ASK = 0.1
# A fact is idle if its absence costs less than this share of what the question's facts are worth.
_IDLE = 0.25


class Move(NamedTuple):
    """A candidate, as the states before and after it. `every` is the state with all the facts."""

    before: State
    after: State
    every: State

    @property
    def states(self) -> set[State]:
        """The states whose rates its worth rests on."""
        if self.after == self.before:
            return {self.before}
        without_each = (self.every - {fact} for fact in self._new)
        return {self.before, self.after, self.every, self.every - self._new, *without_each}

    def worth(self, rates: Mapping[State, Any]) -> Any:
        """The rate before it, plus its credit. Rates may be numbers or arrays of draws."""
        if self.after == self.before:
            return rates[self.before]
        missed = rates[self.every] - rates[self.every - self._new]
        promised = np.minimum(1.0, rates[self.before] + ANOTHER_TURN * missed)
        costs = (rates[self.every] - rates[self.every - {fact}] for fact in self._new)
        idle = sum(1 * (cost < _IDLE * missed) for cost in costs)
        wasted = WASTED_ASK * missed * np.minimum(idle, len(self._new) - 1)
        return np.maximum(rates[self.after], promised) - np.maximum(wasted, 0)

    @property
    def _new(self) -> State:
        return self.after - self.before


def draw_rates(grades: Mapping[State, Sequence[float]]) -> dict[State, Array]:
    """Seeded draws of each state's true rate, given the grades of the attempts after it."""
    states = sorted(grades, key=sorted)
    earned, samples = np.array([(sum(grades[s]), len(grades[s])) for s in states]).T[:, :, None]
    rates, low, high = _grid(max(32, 4 * int(np.sqrt(samples.max()))))
    log = earned * np.log(rates) + (samples - earned) * np.log1p(-rates)
    likelihood = np.exp(log - log.max(axis=1, keepdims=True))  # [state, rate]
    own = np.broadcast_to(_OWN * likelihood.mean(axis=1)[:, None], (len(states), len(low)))
    ways = np.stack([_SHARED * likelihood[:, low], _SHARED * likelihood[:, high], own])
    evidence = np.log(ways.sum(axis=0)).sum(axis=0)  # [pair of shared rates]

    random, weights = np.random.default_rng(0), np.exp(evidence - evidence.max())
    pair = random.choice(len(low), DRAWS, p=weights / weights.sum())
    draws = {}
    for i, state in enumerate(states):
        bounds = ways[:, i, pair].cumsum(axis=0)
        way = (random.random(DRAWS) * bounds[-1] > bounds[:2]).sum(axis=0)
        alone = random.choice(len(rates), DRAWS, p=likelihood[i] / likelihood[i].sum())
        draws[state] = rates[np.choose(way, [low[pair], high[pair], alone])]
    return draws


def most_telling(states: Iterable[State], draws: Mapping[State, Array], lead: Array) -> State:
    """The state whose rate explains most of the variance of a lead."""

    def explained(state: State) -> float:
        return float(np.cov(lead, draws[state])[0, 1] ** 2 / (draws[state].var() + 1e-9))

    return max(sorted(states, key=sorted), key=explained)


@cache
def _grid(points: int) -> tuple[Array, Any, Any]:
    """Rates that are equally likely under Jeffreys' prior, and every pair of their indices."""
    rates = np.sin((np.arange(points) + 0.5) / points * np.pi / 2) ** 2
    return rates, *np.triu_indices(points)
