"""The one loop that samples a turn's candidates in rounds, until their order is settled.

Where replies are facts, the attempts follow states, which candidates share. Otherwise they follow
each candidate's own replies. An attempt that cannot be read spends its part of the budget, and
counts as neither right nor wrong.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

import numpy as np

from odqs.core.concurrency import together
from odqs.core.records import Candidate, Dialogue, Exchange
from odqs.core.scores import Belief, Method, Score
from odqs.method.agents import Agents
from odqs.method.context import EpisodeContext
from odqs.method.facts import recall_worth, state_of
from odqs.recipe.keys import AUTO, LIKELIHOOD, RECALL, ROUND
from odqs.scoring.posterior import SETTLED, Array, Posterior, belief_of, may_settle
from odqs.scoring.replies import Observation, Question, ReplyModel
from odqs.scoring.states import Move, State, draw_rates, most_telling

# Sampling goes past the confidence that a pair needs, which equal questions often touch once.
_SURE = 0.97
# A promising question may get this many times its budget, out of what hopeless turns leave unspent.
_OVERDRAFT = 2
# A few replies often agree by luck, so a comparison is not settled before each side has this many.
_FEWEST_REPLIES = 4
# A teacher counts as steady once it has repeated a reply this often.
_STEADY_REPEATS = 3
# A smaller lead in score is not worth another round, and nor is a lower confidence between states.
_SLIGHT, _HOPELESS = 0.03, 0.4
_ROUNDING = 1e-12


@dataclass
class Attempts:
    """The attempts `after` a state or a dialogue. Of those `drawn`, the read ones have `grades`."""

    context: EpisodeContext
    agents: Agents
    method: Method
    after: Dialogue | State
    seed: tuple[object, ...] = ()
    grades: list[float] = field(default_factory=list)
    drawn: int = 0
    answers: bool = False

    async def add(self, n: int) -> None:
        """Draw `n` more. An exact rate is computed once, and is the one grade."""
        if self.grades and self.method == "exact":
            return
        seed, scorer = (*self.seed, self.drawn), self.agents.scorer
        self.drawn += n
        if self.agents.recipe.score.is_the_kinds_own and isinstance(self.after, tuple):
            self.grades.append(await self._worth(self.after))
        else:
            self.grades += await scorer.grades(self.context, self.method, self.after, n, seed)

    async def _worth(self, after: Dialogue) -> float:
        environment, task = self.agents.environment, self.context.task
        if self.agents.recipe.score.measure != RECALL:
            return await environment.worth(task, after)
        facts = environment.known_facts(task) or ()
        if self.answers:
            return recall_worth(facts, after, None)
        return recall_worth(facts, after[:-1], after[-1])

    async def add_round(self) -> None:
        """Draw the method's next round, and more while none is read and the budget lasts."""
        while left := self.left:
            size = max(ROUND, self.agents.recipe.k - self.drawn)
            await self.add(min(left, size) if self.method == "adaptive" else left)
            if self.grades:
                return

    @property
    def left(self) -> int:
        return self.agents.recipe.score.samples - self.drawn

    @property
    def score(self) -> Score:
        return Score.of(self.method, self.grades, self.agents.recipe.k)

    @property
    def least(self) -> float:
        """The score that the whole budget gives if every further attempt is wrong."""
        grades = self.grades + [0.0] * self.left
        return Score.of(self.method, grades, self.agents.recipe.k).value

    @property
    def hides_margin(self) -> bool:
        """With fewer than k misses Pass@k reads 1, however far behind the rate is."""
        return 0 < len(self.grades) - sum(self.grades) < self.agents.recipe.k


@dataclass(eq=False)
class Entrant:
    """A candidate that is being sampled, with its `place` in the turn.

    Its own `attempts` are keyed by the exchange that they follow: None for answering at once.
    """

    place: int
    candidate: Candidate
    cost: float
    rounds: int = 0
    attempts: dict[Exchange | None, Attempts] = field(default_factory=dict)

    @property
    def exchanges(self) -> Sequence[Exchange | None]:
        return self.candidate.exchanges or (None,)

    @property
    def read(self) -> list[Exchange | None]:
        """Its exchanges after which an attempt was read, each as often as it came."""
        return [exchange for exchange in self.exchanges if self.attempts[exchange].grades]


@dataclass
class Race(ABC):
    """The loop. A subclass says what gets a round, and what the attempts tell."""

    context: EpisodeContext
    agents: Agents
    method: Method
    dialogue: Dialogue
    entrants: list[Entrant]

    async def run(self) -> Posterior | None:
        """Sample until no comparison is open. An entrant with nothing to read drops out."""
        self.entrants = await self._first_round()
        while self.entrants:
            posterior = self._update()
            if not await self._next_round(posterior):
                return posterior
        return None

    def baseline(self) -> Score | None:
        """The score before the turn, if sampling has measured it."""
        return None

    @abstractmethod
    def result(self, i: int) -> tuple[Candidate, Score | None]:
        """An entrant's candidate with its score, and what to carry as the next baseline."""

    @abstractmethod
    async def _first_round(self) -> list[Entrant]:
        """Sample for every entrant, and return those whose attempts could be read."""

    @abstractmethod
    def _update(self) -> Posterior: ...

    @abstractmethod
    async def _next_round(self, posterior: Posterior) -> bool:
        """Sample for the open comparisons, and return whether there were any."""


@dataclass
class StateRace(Race):
    """A round gives attempts to a state, and so to every candidate whose worth rests on it."""

    attempts: dict[State, Attempts] = field(default_factory=dict)
    draws: dict[State, Array] = field(default_factory=dict)

    def baseline(self) -> Score | None:
        return self.attempts[state_of(self.dialogue)].score if self.entrants else None

    def result(self, i: int) -> tuple[Candidate, Score | None]:
        """The look-ahead's credit ranks a question, but is no part of the next baseline."""
        entrant, k = self.entrants[i], self.agents.recipe.k
        move = self._move(entrant)
        score = reached = self.attempts[move.after].score
        if abs((worth := self._worth(move)) - reached.rate) > _ROUNDING:
            score = Score.of_rate(worth, k)
        belief = None if self.method == "exact" else Belief(belief_of(move.worth(self.draws)), k)
        score = replace(score, cost=entrant.cost, belief=belief)
        return replace(entrant.candidate, score=score), reached

    async def _first_round(self) -> list[Entrant]:
        states = sorted({s for e in self.entrants for s in self._move(e).states}, key=sorted)
        self.attempts = {s: Attempts(self.context, self.agents, self.method, s) for s in states}
        await together(attempts.add_round() for attempts in self.attempts.values())
        read = {state for state in states if self.attempts[state].grades}
        return [entrant for entrant in self.entrants if self._move(entrant).states <= read]

    def _update(self) -> Posterior:
        grades = {state: each.grades for state, each in self.attempts.items() if each.grades}
        if self.method == "exact":
            self.draws = {state: np.array(rate) for state, rate in grades.items()}
        else:
            self.draws = draw_rates(grades)
        moves, costs = list(map(self._move, self.entrants)), [e.cost for e in self.entrants]
        draws = np.array([move.worth(self.draws) for move in moves])
        return Posterior.of(list(map(self._worth, moves)), draws, costs, range(len(moves)))

    async def _next_round(self, posterior: Posterior) -> bool:
        """Each open comparison gets a round for the state whose doubt weighs most on it."""
        if self.method != "adaptive":
            return False
        moves, best, due = list(map(self._move, self.entrants)), posterior.leader, set()
        net = [self._worth(move) - e.cost for move, e in zip(moves, self.entrants, strict=True)]
        for i, move in enumerate(moves):
            left = {s for s in move.states | moves[best].states if self.attempts[s].left}
            if left and _HOPELESS <= posterior.confidence(i) < SETTLED:
                due.add(most_telling(left, self.draws, posterior.lead(i)))
            is_behind = net[i] < net[best] - _ROUNDING
            if is_behind and move.after in left and self.attempts[move.after].hides_margin:
                due.add(move.after)
        await together(self.attempts[state].add_round() for state in sorted(due, key=sorted))
        return bool(due)

    def _move(self, entrant: Entrant) -> Move:
        facts, now = self.agents.environment.known_facts(self.context.task), state_of(self.dialogue)
        told = state_of(entrant.candidate.exchanges[:1])
        return Move(now, now | told, frozenset(range(len(facts or ()))))

    def _worth(self, move: Move) -> float:
        return float(move.worth({s: fmean(self.attempts[s].grades) for s in move.states}))


@dataclass
class ReplyRace(Race):
    """A round gives a candidate a fresh reply, if the teacher writes freely, and attempts after it.

    Identical replies share their attempts, or their exact rate. A teacher that is seen to repeat
    itself `is_steady`, and is asked no more. There is no `model` where nothing is in doubt.
    """

    is_steady: bool = False
    model: ReplyModel | None = None

    def result(self, i: int) -> tuple[Candidate, Score | None]:
        """The median reply comes first, as the one that the dialogue may follow."""
        entrant, recipe = self.entrants[i], self.agents.recipe
        candidate, attempts = entrant.candidate, entrant.attempts
        by_rate = sorted(entrant.read, key=lambda exchange: attempts[exchange].score.rate)
        median = by_rate[(len(by_rate) - 1) // 2]
        score = followed = attempts[median].score
        if self._has_luck:
            read, text = {e.reply for e in by_rate if e}, median and median.reply
            replies = (replace(r, scored=r.scored and r.text in read) for r in candidate.replies)
            first = sorted(replies, key=lambda reply: not (reply.scored and reply.text == text))
            candidate = replace(candidate, replies=tuple(first))
            each = tuple(attempts[e].score for e in candidate.exchanges or (None,))
            pooled = Score.of(self.method, [g for a in attempts.values() for g in a.grades], 1)
            means = fmean(s.value for s in each), fmean(s.rate for s in each)
            score = Score(*means, pooled.samples, pooled.correct, by_reply=each)
        belief = Belief(self.model.belief(i), recipe.k) if self.model else None
        scored = replace(candidate, score=replace(score, cost=entrant.cost, belief=belief))
        return scored, self._carried(i, followed)

    def _carried(self, i: int, followed: Score) -> Score | None:
        """The winner's count is lucky on average, so it is no baseline as it stands.

        `fixed` promises no bias, and samples again unless there was nothing to win. `adaptive`
        carries the posterior's estimate.
        """
        recipe = self.agents.recipe
        # A kind's own worth may be an expectation over replies, and not the real reply's score.
        if recipe.score.is_the_kinds_own:
            return None
        if self.method == "exact" or not self.model:
            return followed
        if self.method == "fixed":
            return followed if len(self.entrants) == 1 and not self._has_luck else None
        rates = self.model.belief(i, Observation(followed.rate, followed.samples))
        return Score.of_value(Belief(rates, recipe.k).pass_at(), recipe.k)

    async def _first_round(self) -> list[Entrant]:
        await together(self._sample(entrant) for entrant in self.entrants if not entrant.attempts)
        return [entrant for entrant in self.entrants if entrant.read]

    async def _sample(self, entrant: Entrant) -> None:
        """The first round scores the replies that the candidate came with. `fixed` plays on."""
        if not self._has_luck:
            await self._attempts(entrant, entrant.exchanges[0]).add_round()
            return
        most = self.agents.recipe.rounds[0]
        await self._play(entrant, 1 if entrant.rounds else len(entrant.exchanges))
        if self.method == "fixed" and entrant.rounds < most:
            await self._play(entrant, most - entrant.rounds)
        while not entrant.read and entrant.rounds < most:
            await self._play(entrant, 1)

    async def _play(self, entrant: Entrant, rounds: int) -> None:
        """Play on fresh replies, or else on those that it has, in turn."""
        had, played = entrant.exchanges, entrant.rounds
        entrant.rounds += rounds
        if played and self._gets_replies(entrant):
            entrant.candidate = await self.agents.teacher.reply_again(
                self.context, self.dialogue, entrant.candidate, rounds, (entrant.place, played)
            )
            due = entrant.exchanges[len(had) :]
        else:
            due = [had[n % len(had)] for n in range(played, entrant.rounds)]
        size = self.agents.recipe.rounds[1]
        await together(self._attempts(entrant, e).add(n * size) for e, n in Counter(due).items())

    def _attempts(self, entrant: Entrant, exchange: Exchange | None) -> Attempts:
        after = (*self.dialogue, exchange) if exchange else self.dialogue
        seed = (entrant.place, entrant.exchanges.index(exchange))
        new = Attempts(self.context, self.agents, self.method, after, seed, answers=not exchange)
        return entrant.attempts.setdefault(exchange, new)

    def _update(self) -> Posterior:
        entrants = self.entrants
        questions = list(map(_question, entrants))
        rates = [fmean(reply.rate for reply in question.replies) for question in questions]
        self.is_steady = self.is_steady or _repeats_itself(entrants)
        if self._has_luck or self.method != "exact":
            self.model = ReplyModel(
                questions,
                reply_luck=self._has_luck and not self.is_steady,
                stretch=self.agents.recipe.score.measure == LIKELIHOOD,
            )
        draws = self.model.draws if self.model else np.array(rates)[:, None]
        # A tie goes to answering at once, and else to the question that was sampled most.
        precedence = [(e.candidate.answers, self._spent(e)) for e in entrants]
        order = sorted(range(len(entrants)), key=precedence.__getitem__, reverse=True)
        return Posterior.of(rates, draws, [e.cost for e in entrants], order)

    async def _next_round(self, posterior: Posterior) -> bool:
        """Both sides of an open comparison get a round, if it is likely enough to end in a pair."""
        if not self.model:
            return False
        recipe, best, due = self.agents.recipe, self.entrants[posterior.leader], set()
        slight = 0 if recipe.score.measure == LIKELIHOOD else _SLIGHT
        scores = (1 - (1 - self.model.draws) ** recipe.k).mean(axis=1)
        for i, rival in enumerate(self.entrants):
            if (scores[posterior.leader] - best.cost) - (scores[i] - rival.cost) <= slight:
                continue
            fresh = list(filter(self._gets_replies, (best, rival)))
            is_early = any(len(side.read) < _FEWEST_REPLIES for side in fresh)
            confidence = posterior.confidence(i)
            is_open = is_early or confidence < _SURE
            if is_open and may_settle(confidence, fmean(map(self._spent, fresh or (best, rival)))):
                due |= {best, rival}
            elif not self._has_luck and rival.attempts[rival.exchanges[0]].hides_margin:
                due.add(rival)
        sampled = [e for e in self.entrants if e in due and self._spent(e) < 1]
        await together(map(self._sample, sampled))
        return bool(sampled)

    @property
    def _has_luck(self) -> bool:
        return self.agents.teacher.samples_replies(self.context.task)

    def _gets_replies(self, entrant: Entrant) -> bool:
        is_raced = self._has_luck and self.agents.recipe.reply.samples == AUTO
        return is_raced and not (self.is_steady or entrant.candidate.answers)

    def _spent(self, entrant: Entrant) -> float:
        """The share of its budget that a candidate has used."""
        if self.method != "fixed" and self._gets_replies(entrant):
            return entrant.rounds / (_OVERDRAFT * self.agents.recipe.rounds[0])
        if self.method == "exact":
            return 1.0
        if self._has_luck:
            return entrant.rounds / self.agents.recipe.rounds[0]
        return entrant.attempts[entrant.exchanges[0]].drawn / self.agents.recipe.score.samples


def _question(entrant: Entrant) -> Question:
    """A reply that came several times counts each time, with its share of the attempts."""
    replies = []
    for exchange, times in Counter(entrant.read).items():
        score = entrant.attempts[exchange].score
        replies += [Observation(score.rate, score.samples and score.samples / times)] * times
    return Question(replies, entrant.candidate.answers)


def _repeats_itself(entrants: Sequence[Entrant]) -> bool:
    """Whether the teacher has repeated itself several times, and varied to no question.

    A text that two questions share may be a stock reply, which repeats by chance.
    """
    asked = [[e.reply for e in each.candidate.exchanges] for each in entrants]
    texts = [text for replies in asked for text in set(replies)]
    repeats = sum(len(replies) - 1 for replies in asked if replies)
    is_uniform = len(set(texts)) == len(texts) == sum(map(bool, asked))
    return is_uniform and repeats >= _STEADY_REPEATS
