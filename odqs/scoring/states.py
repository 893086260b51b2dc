"""The worth of a fact, from the scores of states. A state is the set of facts told so far.

A fact is credited with the larger of what it adds now, and what its absence costs once all the
others are known. The second is the look-ahead: it finds a fact that helps only with another.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from odqs.scoring.adaptive import SETTLED
from odqs.scoring.posterior import Array, Count, belief_of

State: TypeAlias = frozenset[int]

# The prior: a task has a low and a high rate, and a state has either or, less often, its own.
# States can therefore be exactly equal, as they are when a fact makes no difference.
_SHARED, _OWN = 0.4, 0.2
_DRAWS = 2_000
# A comparison with less confidence than this is taken for a tie, and gets no more attempts.
_PROMISING = 0.4
_ROUNDING = 1e-9


class Move(NamedTuple):
    """A candidate, as the state that it starts from and the fact that it adds, if any."""

    before: State
    fact: int | None
    every: State
    cost: float = 0.0

    @property
    def after(self) -> State:
        return self.before if self.fact is None else self.before | {self.fact}

    @property
    def states(self) -> set[State]:
        """Those whose rates its worth rests on."""
        if self.after == self.before:
            return {self.before}
        return {self.before, self.after, self.every, self.every - {self.fact}}

    def worth(self, rates: Mapping[State, Any]) -> Any:
        """The rate before it, plus the fact's credit. Rates may be numbers or arrays of draws."""
        if self.after == self.before:
            return rates[self.before]
        missed = rates[self.every] - rates[self.every - {self.fact}]
        return np.maximum(rates[self.after], np.minimum(1.0, rates[self.before] + missed))


class StatePosterior:
    """Draws of the states' true rates, given their counts. The same counts give the same draws."""

    def __init__(self, counts: Mapping[State, Count]) -> None:
        states = sorted(counts, key=sorted)
        earned, samples, _ = np.array([counts[state] for state in states]).T[:, :, None]
        rates, low, high = _grid(max(32, 4 * int(np.sqrt(samples.max()))))
        log = earned * np.log(rates) + (samples - earned) * np.log1p(-rates)
        likelihood = np.exp(log - log.max(axis=1, keepdims=True))  # [state, rate]
        own = np.broadcast_to(_OWN * likelihood.mean(axis=1)[:, None], (len(states), len(low)))
        ways = np.stack([_SHARED * likelihood[:, low], _SHARED * likelihood[:, high], own])
        evidence = np.log(ways.sum(axis=0)).sum(axis=0)  # [pair of shared rates]

        random, weights = np.random.default_rng(0), np.exp(evidence - evidence.max())
        pair = random.choice(len(low), _DRAWS, p=weights / weights.sum())
        self._counts, self._draws = counts, {}
        for i, state in enumerate(states):
            bounds = ways[:, i, pair].cumsum(axis=0)
            way = (random.random(_DRAWS) * bounds[-1] > bounds[:2]).sum(axis=0)
            alone = random.choice(len(rates), _DRAWS, p=likelihood[i] / likelihood[i].sum())
            self._draws[state] = rates[np.choose(way, [low[pair], high[pair], alone])]

    def beats(self, leader: Move, rival: Move) -> float:
        """The chance that the leader is truly worth more, net of costs."""
        return float((self._lead(leader, rival) > _ROUNDING).mean())

    def belief(self, move: Move) -> tuple[float, ...]:
        return belief_of(move.worth(self._draws))

    def unsettled(self, leader: Move, rivals: Sequence[Move], budget: int) -> set[State]:
        """For each comparison that is still open, the state whose doubt weighs most on it."""
        wanted = set()
        for rival in rivals:
            if not _PROMISING <= self.beats(leader, rival) < SETTLED:
                continue
            lead = self._lead(leader, rival)
            weights = {
                state: np.cov(lead, draws)[0, 1] ** 2 / (draws.var() + _ROUNDING)
                for state, draws in self._draws.items()
                if state in leader.states | rival.states and self._counts[state].samples < budget
            }
            wanted |= {max(weights, key=weights.__getitem__)} if weights else set()
        return wanted

    def _lead(self, leader: Move, rival: Move) -> Array:
        ours, theirs = (move.worth(self._draws) - move.cost for move in (leader, rival))
        return np.asarray(ours - theirs)


@cache
def _grid(points: int) -> tuple[Array, Any, Any]:
    """Rates that are equally likely under Jeffreys' prior, and every pair of their indices."""
    rates = np.sin((np.arange(points) + 0.5) / points * np.pi / 2) ** 2
    return rates, *np.triu_indices(points)
