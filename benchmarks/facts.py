"""Look-ahead on a simulated student: two of four facts are needed, and neither helps alone."""

import asyncio
import random
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from benchmarks.judge import reading
from benchmarks.table import Figure, show
from odqs.core.engine import Completion, Request
from odqs.core.records import Episode, Usage
from odqs.core.short_answer import ShortAnswer
from odqs.environments.math import MathEnvironment
from odqs.loading import load_recipe
from odqs.method.agents import Agents
from odqs.method.context import EpisodeContext
from odqs.method.episode import play_episode
from odqs.scoring.pairs import Pairing
from odqs.tasks import Fact, Task

DIALS = ("red", "green", "blue", "white")
_OTHER_DIALS = ("pink", "grey")
_WORDINGS = ("What does the {} dial show?", "Which letter is on the {} dial?")
_PAPER = {
    "reply.matcher": "none",
    "score.method": "fixed",
    "dialogue.may_answer": False,
    "dialogue.stop_when_solved": False,
}


def lock(n: int) -> dict[str, Any]:
    """A task's row."""
    facts = [f"The {dial} dial shows Q." for dial in DIALS]
    return {"question": f"Lock {n}. What is its code?", "answer": str(7_000 + n), "facts": facts}


def needed(n: int) -> list[str]:
    return random.Random(f"needed {n}").sample(DIALS, 2)


def by_dial(question: str, facts: list[str]) -> int | None:
    return next((i for i, fact in enumerate(facts) if fact.split()[1] in question), None)


@dataclass(frozen=True)
class LockEngine:
    """Plays every role. An attempt is right at `high` with the needed facts, and else at `low`.

    A task `needs` one or two facts. They help only in the `solvable` share of the tasks.
    """

    low: float = 0.02
    high: float = 0.8
    needs: int = 2
    solvable: float = 1.0

    def needed(self, n: int) -> list[str]:
        return needed(n)[: self.needs]

    def is_solvable(self, n: int) -> bool:
        return random.Random(f"solvable {n}").random() < self.solvable

    async def sample(self, request: Request) -> tuple[list[Completion], Usage]:
        dice = random.Random(request.seed)
        said = [Completion(self._say(request, dice)) for _ in range(request.n)]
        prompt = sum(len(message["content"]) for message in request.messages)
        return said, Usage(1, prompt // 4, 0, sum(len(s.text) for s in said) // 4, request.n)

    async def answer_probability(
        self, request: Request, answer: ShortAnswer
    ) -> tuple[float, Usage]:
        return self._rate(request)[1], Usage(1)

    def _say(self, request: Request, dice: random.Random) -> str:
        last = request.messages[-1]["content"]
        if read := reading(request.messages, by_dial):
            return read
        if request.lead == "Answer:":
            n, rate = self._rate(request)
            return f"Answer: {7_000 + n if dice.random() < rate else 0}"
        if "one short question" in last:
            return dice.choice(_WORDINGS).format(dice.choice(DIALS + _OTHER_DIALS))
        dial = re.findall(r"the (\w+) dial", last)[-1]
        return f"The {dial} dial shows Q." if dial in DIALS else "I don't know."

    def _rate(self, request: Request) -> tuple[int, float]:
        text = "\n".join(message["content"] for message in request.messages)
        n = int(re.findall(r"Lock (\d+)", text)[0])
        knows = all(f"The {dial} dial shows" in text for dial in self.needed(n))
        return n, self.high if knows and self.is_solvable(n) else self.low


@dataclass(frozen=True)
class Outcome:
    """Means over tasks. A pair is right if its chosen side alone asks for a needed fact."""

    right: float
    pairs: float
    attempts: float


async def simulate(engine: LockEngine, tasks: int, keys: Mapping[str, Any] = {}) -> Outcome:
    """Play two turns through the real loop, scorer and pair rules. Pairs are the first turn's."""
    models = {"student": {"model": "simulated"}, "teacher": {"model": "simulated"}}
    source = {"tasks": {"kind": "math", "source": "none.jsonl"}, "select": None}
    given = {"reply.matcher": "teacher", "dialogue.may_answer": True, "score.method": "adaptive"}
    recipe = load_recipe(source | models, given | {"dialogue.turns": 2} | dict(keys))
    agents = Agents(recipe, MathEnvironment, dict.fromkeys(recipe.roles, engine))
    rights, attempts = [], []
    for n in range(tasks):
        row = lock(n)
        facts = row.pop("facts")
        task = Task(
            str(n), str(n), row | {"notes": "\n".join(facts)}, facts=tuple(map(Fact, facts))
        )
        episode = await play_episode(EpisodeContext(task), agents)
        rights.append(list(_verdicts(episode, Pairing(recipe.pairs), needed(n))))
        attempts.append(episode.usage["attempt"].samples)
    return Outcome(fmean(map(sum, rights)), fmean(map(len, rights)), fmean(attempts))


def _verdicts(episode: Episode, pairing: Pairing, dials: list[str]) -> Iterator[bool]:
    for pair in (pair for pair in pairing.pairs(episode) if pair.turn == 0):
        good, bad = (any(d in c.question for d in dials) for c in (pair.chosen, pair.rejected))
        yield good and not bad


def measure(tasks: int = 250) -> Iterator[Figure]:
    for low, high in [(0.02, 0.8), (0.1, 0.6)]:
        engine, rates = LockEngine(low, high), f"rates {low} and {high}"
        ours = asyncio.run(simulate(engine, tasks))
        asking = asyncio.run(simulate(engine, tasks, {"dialogue.may_answer": False}))
        free = asyncio.run(simulate(engine, tasks, _PAPER))
        for name, outcome in [(rates, ours), (f"{rates}, always asking", asking)]:
            right, beside = (100 * o.right / (o.pairs or 1) for o in (outcome, free))
            label = f"Right pairs a task at the first turn, {name}"
            yield Figure(label, outcome.right, free.right, at_least=1.5, ratio=False)
            yield Figure(f"% of those pairs right, {name}", right, beside, at_least=99, ratio=False)
            yield Figure(
                f"Attempts a task in two turns, {name}", outcome.attempts, 275, at_most=1 / 3
            )


if __name__ == "__main__":
    show(measure())
