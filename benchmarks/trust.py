"""How many pairs a rule writes, and how many are right, on a simulated student."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks.simulated import SimulatedEngine, puzzle, simulated_recipe
from benchmarks.table import Figure, show
from odqs.core.records import Candidate, Episode
from odqs.environments.math.environment import MathEnvironment
from odqs.loading import load_recipe
from odqs.method.agents import Agents
from odqs.method.context import EpisodeContext
from odqs.method.episode import play_episode
from odqs.method.pairs import Pairing
from odqs.tasks import Task
from odqs_workers.engines import Setup


@dataclass
class Tally:
    """`wide` pairs have a true Pass@5 gap of 0.1 or more. In `wrong` ones, chosen is no better."""

    attempts: int = 0
    pairs: int = 0
    wide: int = 0
    wrong: int = 0


@dataclass(frozen=True)
class Outcome:
    ours: Tally
    paper: Tally


def paper_pairs(episode: Episode) -> Iterator[tuple[Candidate, Candidate]]:
    """The best against each strictly lower one, by Pass@5 rounded to two places."""
    for turn in episode.turns:
        scored = [(round(c.score.value, 2), c) for c in turn.candidates if c.score]
        top, best = max(scored, key=lambda item: item[0])
        yield from ((best, candidate) for value, candidate in scored if value < top)


async def simulate(*, spread: float, turns: int) -> Outcome:
    """Play single turns through the real loop, scorer and pair rules: the same turns for both."""
    outcome = Outcome(Tally(), Tally())
    for method, tally in [("adaptive", outcome.ours), ("fixed", outcome.paper)]:
        keys = {"score.method": method, "select": None, "dialogue.turns": 1}
        recipe = load_recipe(simulated_recipe(Path("none.jsonl"), spread=spread), keys)
        engine = SimulatedEngine(Setup("both", recipe.student, 1))
        agents = Agents(recipe, MathEnvironment, dict.fromkeys(recipe.roles, engine))
        for n in range(turns):
            episode = await play_episode(EpisodeContext(Task(str(n), str(n), puzzle(n))), agents)
            scores = [c.score for c in episode.turns[0].candidates if c.score]
            tally.attempts += sum(score.samples or 0 for score in scores)
            ours = ((p.chosen, p.rejected) for p in Pairing(recipe.pairs).pairs(episode))
            for sides in ours if method == "adaptive" else paper_pairs(episode):
                better, worse = (engine.world.chance(n, [c.question.split()[3]]) for c in sides)
                tally.pairs += 1
                tally.wide += (1 - worse) ** 5 - (1 - better) ** 5 >= 0.1
                tally.wrong += better <= worse
    return outcome


def measure(turns: int = 2000) -> Iterator[Figure]:
    alike, near, far = (asyncio.run(simulate(spread=s, turns=turns)) for s in (0, 1, 3))
    yield Figure(
        "Attempts a turn on candidates, σ = 3",
        far.ours.attempts / turns,
        far.paper.attempts / turns,
        at_most=0.5,
    )
    yield Figure(
        "Pairs a turn with a true gap of 0.1, σ = 3",
        far.ours.wide / turns,
        far.paper.wide / turns,
        at_least=0.6,
    )
    yield Figure(
        "Pairs a turn with a true gap of 0.1, σ = 1",
        near.ours.wide / turns,
        near.paper.wide / turns,
    )
    for spread, outcome in [(1, near), (3, far)]:
        ours, paper = (100 * t.wrong / t.pairs for t in (outcome.ours, outcome.paper))
        yield Figure(
            f"% of pairs not truly better, σ = {spread}", ours, paper, at_most=2, ratio=False
        )
    yield Figure(
        "Pairs a turn when all are equally good, σ = 0",
        alike.ours.pairs / turns,
        alike.paper.pairs / turns,
        at_most=0.2,
        ratio=False,
    )


if __name__ == "__main__":
    show(measure())
