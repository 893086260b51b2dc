"""How many pairs a rule writes, and how many are right, on a simulated student and teacher."""

import asyncio
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from benchmarks.simulated import SimulatedEngine, World, puzzle, simulated_recipe
from benchmarks.table import Figure, show
from odqs.core.records import Candidate, Episode
from odqs.environments.math import MathEnvironment
from odqs.loading import load_recipe
from odqs.method.agents import Agents
from odqs.method.context import EpisodeContext
from odqs.method.episode import play_episode
from odqs.recipe import PairRules
from odqs.scoring.pairs import Pairing
from odqs.tasks import Task
from odqs_workers.engines import Setup

ADAPTIVE = {"score.method": "adaptive"}
ONE_REPLY = {"reply.samples": 1, "reply.temperature": 0.8}
PAPER = ONE_REPLY | {"score.method": "fixed"}
EXACT = {"score.method": "exact"}
# The worlds in which all questions are equally good, each with the keys that it is played under.
EQUAL_QUESTIONS: dict[str, tuple[dict[str, Any], dict[str, float]]] = {
    "steady teacher, adaptive": (ADAPTIVE, {}),
    "noisy teacher, adaptive": (ADAPTIVE, {"luck": 3}),
    "noisy teacher, exact": (EXACT, {"luck": 3}),
    "half of the replies help, adaptive": (ADAPTIVE, {"luck": 3, "helpful": 0.5}),
    "half of the replies help, exact": (EXACT, {"luck": 3, "helpful": 0.5}),
    "steady teacher, fixed": ({"score.method": "fixed"}, {}),
}
MOST_BY_LUCK = 0.05
_BANDS = (0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 1.01)
# A band with fewer comparisons cannot be measured to within 5 points.
_ENOUGH = 100


class Judged(NamedTuple):
    """A pair beside the truth: `gap` is in Pass@5 over all replies, and the rest is as written."""

    right: bool
    gap: float
    margin: float
    expected_margin: float | None = None
    confidence: float = 1.0


@dataclass
class Turns:
    """Single turns, played through the real loop and scorer."""

    world: World
    episodes: list[Episode] = field(default_factory=list)

    def pairs(self, **rules: Any) -> list[Judged]:
        return [
            self._judged(episode, p.chosen, p.rejected)._replace(
                expected_margin=p.expected_margin, confidence=p.confidence
            )
            for episode in self.episodes
            for p in Pairing(PairRules(**rules)).pairs(episode)
        ]

    def paper_pairs(self) -> list[Judged]:
        return [self._judged(e, *sides) for e in self.episodes for sides in paper_pairs(e)]

    @property
    def attempts(self) -> float:
        return self._a_turn(c.score.samples or 0 for c in self._candidates() if c.score)

    @property
    def replies(self) -> float:
        return self._a_turn(len(c.replies) for c in self._candidates())

    @property
    def tokens(self) -> float:
        return self._a_turn(used.tokens for e in self.episodes for used in e.usage.values())

    def _a_turn(self, amounts: Iterator[int]) -> float:
        return sum(amounts) / len(self.episodes)

    def _candidates(self) -> Iterator[Candidate]:
        return (c for episode in self.episodes for c in episode.turns[0].candidates)

    def _judged(self, episode: Episode, chosen: Candidate, rejected: Candidate) -> Judged:
        assert chosen.score
        assert rejected.score
        n, hints = int(episode.task_id), [[c.question.split()[3]] for c in (chosen, rejected)]
        ours, theirs = (self.world.mean_pass_at(5, n, hint) for hint in hints)
        right = self.world.chance(n, hints[0]) > self.world.chance(n, hints[1])
        return Judged(right, ours - theirs, chosen.score.value - rejected.score.value)


def paper_pairs(episode: Episode) -> Iterator[tuple[Candidate, Candidate]]:
    """The best against each strictly lower one, by Pass@5 rounded to two places."""
    for turn in episode.turns:
        scored = [(round(c.score.value, 2), c) for c in turn.candidates if c.score]
        top, best = max(scored, key=lambda item: item[0])
        yield from ((best, candidate) for value, candidate in scored if value < top)


async def simulate(count: int, keys: Mapping[str, Any], **world: float) -> Turns:
    """The same `world` gives the same questions, whatever the keys."""
    one_turn = {"select": None, "dialogue.turns": 1}
    recipe = load_recipe(simulated_recipe(Path("none.jsonl"), **world), one_turn | dict(keys))
    engine = SimulatedEngine(Setup("both", recipe.student, 1))
    agents = Agents(recipe, MathEnvironment, dict.fromkeys(recipe.roles, engine))
    tasks = (Task(str(n), str(n), puzzle(n)) for n in range(count))
    return Turns(engine.world, [await play_episode(EpisodeContext(t), agents) for t in tasks])


def wrong(pairs: list[Judged]) -> float:
    """In percent."""
    return 100 * sum(not pair.right for pair in pairs) / max(1, len(pairs))


def wide(pairs: list[Judged]) -> int:
    return sum(pair.gap >= 0.1 for pair in pairs)


def bands(turns: Turns) -> Iterator[tuple[float, int, float, float]]:
    """By band of confidence: its start, its size, and in percent what is claimed and is right."""
    pairs = turns.pairs(min_confidence=0.5, min_margin=0, must_beat_baseline=False)
    for low, high in pairwise(_BANDS):
        if band := [pair for pair in pairs if low <= pair.confidence < high]:
            yield low, len(band), 100 * fmean(p.confidence for p in band), 100 - wrong(band)


def measure_noise(count: int = 800) -> Iterator[Figure]:
    """All questions are equally good, so every pair is luck."""
    for name, (keys, world) in EQUAL_QUESTIONS.items():
        ours = asyncio.run(simulate(count, keys, spread=0, **world))
        # The paper's rule writes so many that a few turns show how many.
        paper = asyncio.run(simulate(count // 8, PAPER, spread=0, **world))
        rates = len(ours.pairs()) / count, len(paper.paper_pairs()) / len(paper.episodes)
        yield Figure(f"Pairs a turn, {name}", *rates, at_most=MOST_BY_LUCK, ratio=False)


def measure(count: int = 500) -> Iterator[Figure]:
    """A steady teacher."""
    for spread in (1, 3):
        ours, paper = (asyncio.run(simulate(count, k, spread=spread)) for k in (ADAPTIVE, PAPER))
        pairs, theirs, far = ours.pairs(), paper.paper_pairs(), spread == 3
        name = f"Pairs a turn with a true gap of 0.1, σ = {spread}"
        yield Figure(name, wide(pairs) / count, wide(theirs) / count, 0.6 if far else None)
        name = f"% of pairs not truly better, σ = {spread}"
        yield Figure(name, wrong(pairs), wrong(theirs), at_most=2, ratio=False)
        if far:
            once = asyncio.run(simulate(count, ADAPTIVE | ONE_REPLY, spread=spread))
            name = "Attempts a turn on candidates, σ = 3"
            yield Figure(name, ours.attempts, paper.attempts, at_most=0.5)
            yield Figure("Replies a turn, beside reply.samples 1", ours.replies, once.replies)
            yield Figure("Tokens a turn, beside reply.samples 1", ours.tokens, once.tokens)


def measure_luck(count: int = 300) -> Iterator[Figure]:
    """A teacher whose replies differ. Spreads are of the question and of the reply."""
    for spread, luck in [(2, 2), (1, 2), (3, 0)]:
        # With next to no luck the replies still differ in wording, and are not seen to be steady.
        world = {"spread": spread, "luck": luck or 1e-9}
        paper = asyncio.run(simulate(count, PAPER, **world))
        for method in ("adaptive", "exact"):
            ours = asyncio.run(simulate(count, {"score.method": method}, **world))
            for figure in _against_the_paper(ours, paper, (spread, luck)):
                yield figure._replace(name=f"({spread}, {luck}), {method}: {figure.name}")


def _against_the_paper(ours: Turns, paper: Turns, spreads: tuple[int, int]) -> Iterator[Figure]:
    pairs, theirs, count = ours.pairs(), paper.paper_pairs(), len(ours.episodes)
    least = 0.8 if spreads == (2, 2) else None
    yield Figure("pairs a turn", len(pairs) / count, len(theirs) / count, least, ratio=False)
    yield Figure("replies a turn", ours.replies, paper.replies, None, least and 25, ratio=False)
    yield Figure("tokens a turn", ours.tokens, paper.tokens)
    yield Figure("% in the wrong order", wrong(pairs), wrong(theirs), None, least and 2, False)
    true = sum(pair.gap for pair in pairs)
    held = 100 * sum(pair.gap for pair in theirs) / sum(pair.margin for pair in theirs)
    written, expected = sum(p.margin for p in pairs), sum(p.expected_margin or 0 for p in pairs)
    yield Figure("% of the scores' margin that is true", 100 * true / written, held, ratio=False)
    yield Figure("% of expected_margin that is true", 100 * true / expected, held, ratio=False)
    for low, size, claimed, right in bands(ours):
        name = f"% right of {size} from confidence {low}, beside the claim"
        yield Figure(
            name, right, claimed, round(claimed - 5, 1) if size >= _ENOUGH else None, None, False
        )


if __name__ == "__main__":
    show([*measure_noise(), *measure(), *measure_luck()])
