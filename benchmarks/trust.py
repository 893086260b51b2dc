"""How many pairs a rule writes, and how many are right, on a simulated student and teacher."""

import asyncio
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from statistics import stdev
from typing import Any, NamedTuple

from benchmarks.simulated import SimulatedEngine, World, puzzle, simulated_recipe
from benchmarks.table import Figure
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
# No constant was tuned on the tasks from this one on.
_UNSEEN = 10_000


class Judged(NamedTuple):
    """A pair beside the truth: `gap` is in Pass@5 over all replies, and the rest is as written."""

    right: bool
    gap: float
    margin: float
    expected_margin: float | None = None


@dataclass
class Turns:
    """Single turns, played through the real loop and scorer."""

    world: World
    episodes: list[Episode] = field(default_factory=list)

    def pairs(self, **rules: Any) -> list[Judged]:
        return [
            self._judged(episode, p.chosen, p.rejected)._replace(expected_margin=p.expected_margin)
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


async def simulate(count: int, keys: Mapping[str, Any], first: int = 0, **world: float) -> Turns:
    """The same `world` gives the same questions, whatever the keys."""
    one_turn = {"select": None, "dialogue.turns": 1}
    recipe = load_recipe(simulated_recipe(Path("none.jsonl"), **world), one_turn | dict(keys))
    engine = SimulatedEngine(Setup("both", recipe.student, 1))
    agents = Agents(recipe, MathEnvironment, dict.fromkeys(recipe.roles, engine))
    tasks = (Task(str(n), str(n), puzzle(n)) for n in range(first, first + count))
    return Turns(engine.world, [await play_episode(EpisodeContext(t), agents) for t in tasks])


def wrong(pairs: list[Judged]) -> float:
    """In percent."""
    return 100 * sum(not pair.right for pair in pairs) / max(1, len(pairs))


def wide(pairs: list[Judged]) -> int:
    return sum(pair.gap >= 0.1 for pair in pairs)


def _with_interval(name: str, turns: Turns) -> str:
    """The turns are independent, and the pairs of one turn are not."""
    counts = [len(Pairing(PairRules()).pairs(episode)) for episode in turns.episodes]
    return f"{name} (± {1.96 * stdev(counts) / len(counts) ** 0.5:.3f})"


def measure_noise(count: int = 500) -> Iterator[Figure]:
    """All questions are equally good, so every pair is luck."""
    for name, (keys, world) in EQUAL_QUESTIONS.items():
        ours = asyncio.run(simulate(count, keys, _UNSEEN, spread=0, **world))
        # The paper's rule writes so many that a few turns show how many.
        paper = asyncio.run(simulate(count // 12, PAPER, _UNSEEN, spread=0, **world))
        rates = len(ours.pairs()) / count, len(paper.paper_pairs()) / len(paper.episodes)
        label = _with_interval(f"Pairs a turn, {name}", ours)
        yield Figure(label, *rates, at_most=MOST_BY_LUCK, ratio=False)


def measure_luck(count: int = 400) -> Iterator[Figure]:
    """A teacher whose replies differ. Spreads are of the question and of the reply."""
    for spread, luck in [(2, 2), (1, 2)]:
        paper = asyncio.run(simulate(count // 4, PAPER, _UNSEEN, spread=spread, luck=luck))
        for method, keys in [("adaptive", ADAPTIVE), ("exact", EXACT)]:
            ours = asyncio.run(simulate(count, keys, _UNSEEN, spread=spread, luck=luck))
            for figure in _against_the_paper(ours, paper):
                yield figure._replace(name=f"({spread}, {luck}), {method}: {figure.name}")


def _against_the_paper(ours: Turns, paper: Turns) -> Iterator[Figure]:
    pairs, theirs = ours.pairs(), paper.paper_pairs()
    rates = len(pairs) / len(ours.episodes), len(theirs) / len(paper.episodes)
    yield Figure(_with_interval("pairs a turn", ours), *rates, ratio=False)
    yield Figure(f"% of {len(pairs)} in the wrong order", wrong(pairs), wrong(theirs), ratio=False)
    held = 100 * sum(pair.gap for pair in theirs) / sum(pair.margin for pair in theirs)
    true, expected = sum(p.gap for p in pairs), sum(p.expected_margin or 0 for p in pairs)
    yield Figure("% of expected_margin that is true", 100 * true / expected, held, ratio=False)
